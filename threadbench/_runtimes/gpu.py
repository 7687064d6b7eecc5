"""Waiting for the GPU work that a program has queued through torch."""

from __future__ import annotations

import sys


def synchronize() -> bool:
    """Wait until the GPUs that this process uses are idle. Returns whether it uses any.

    A call on a GPU returns once its work is queued, so a clock that is read without this misses it.
    """
    torch = sys.modules.get("torch")
    backends = (getattr(torch, name, None) for name in ("cuda", "xpu"))
    used = [each for each in backends if each is not None and each.is_initialized()]
    for backend in used:
        is_cuda = torch is not None and backend is torch.cuda and torch.backends.cuda.is_built()
        if is_cuda and backend.is_current_stream_capturing():
            continue  # nothing runs while a CUDA graph is recorded, and waiting would spoil it
        if backend.device_count() <= 1:
            backend.synchronize()
            continue
        # Waiting on a device that the program has not used would take memory on it.
        for device in filter(backend.memory_reserved, range(backend.device_count())):
            backend.synchronize(device)
    return bool(used)
