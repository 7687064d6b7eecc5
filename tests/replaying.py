"""Runs the compiled kernels' jobs in another process: native/replay.c, built in some other way."""

import contextlib
import ctypes
import struct
import subprocess
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from threadbench._model_knobs.stretches import arena, runner
from threadbench._model_knobs.stretches.sizes import example_of
from threadbench.kernels._native import jobs, library, operands, products, team

SOURCES = Path(__file__).parents[1] / "threadbench/kernels/_native/c"
HARNESS = Path(__file__).with_name("native")
FLAGS = {
    "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma"],
    "avx2": ["-mavx2", "-mfma", "-mf16c"],
    "neon": [],
}


def build(compiler, variant, flags, folder):
    program = folder / "replay"
    sources = [HARNESS / "replay.c", *SOURCES.glob("*.c")]
    options = [
        "-Wall",
        "-Wextra",
        "-Werror",
        "-pthread",
        "-fno-math-errno",
        f"-DVARIANT_{variant}",
        *FLAGS[variant],
    ]
    objects = [folder / f"{source.stem}.o" for source in sources]

    def run(*arguments):
        subprocess.run([compiler, *options, *flags, f"-I{SOURCES}", *arguments], check=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda source, to: run("-c", source, "-o", to), sources, objects))
    run(*objects, "-o", program)
    return program


def pointers(structure, start=0):
    """The place and value of each pointer that is set."""
    for name, kind in structure._fields_:
        place, value = start + getattr(type(structure), name).offset, getattr(structure, name)
        if isinstance(value, ctypes.Structure):
            yield from pointers(value, place)
        elif getattr(kind, "_type_", None) is jobs.Operand:
            for number, each in enumerate(value):
                yield from pointers(each, place + number * ctypes.sizeof(each))
        elif kind is ctypes.c_void_p and value:
            yield place, value


def numbers(*values):
    return struct.pack(f"{len(values)}q", *values)


class Replay:
    """Stands in for a Library. C gets just the memory that Python checked for it, and no more."""

    multiplied_types = ()

    def __init__(self, variant, process):
        self.variant = library.Variant(variant, *struct.unpack("3q", process.stdout.read(24)))
        self.process = process
        self.extents = {}

    def note(self, start, size, low=None):
        low = start if low is None else low
        self.extents.pop(start, None)
        self.extents[start] = low, low + size
        return start

    def note_tensor(self, tensor):
        span = 1 + sum(
            (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        self.note(tensor.data_ptr(), span * tensor.itemsize)
        return tensor

    def extent_of(self, address):
        return next(
            each for each in reversed(self.extents.values()) if each[0] <= address < each[1]
        )

    def packed_size(self, job):
        return self.send(0, 1, bytes(job._obj), [])

    def run_steps(self, steps, count, threads):
        data = b""
        start = steps if isinstance(steps, int) else ctypes.cast(steps, ctypes.c_void_p).value
        found = []
        for _ in range(count):
            data += ctypes.string_at(start + len(data), ctypes.sizeof(jobs.Step))
            kind = list(jobs.KERNELS)[struct.unpack("2q", data[-16:])[0]]
            job = kind.from_buffer_copy(ctypes.string_at(start + len(data), ctypes.sizeof(kind)))
            found += pointers(job, len(data))
            data += bytes(job)
        self.send(count, threads, data, found)

    def send(self, count, threads, data, found):
        extents = [self.extent_of(value) for _, value in found]
        buffers = list(dict.fromkeys(extents))
        request = [numbers(count, threads, len(data)), data, numbers(len(buffers))]
        for low, high in buffers:
            request += [numbers(high - low), ctypes.string_at(low, high - low)]
        request.append(numbers(len(found)))
        for (place, value), extent in zip(found, extents, strict=True):
            request.append(numbers(place, buffers.index(extent), value - extent[0]))
        self.process.stdin.write(b"".join(request))
        self.process.stdin.flush()
        result = self.process.stdout.read(8)
        assert result, f"a kernel ended the process with status {self.process.wait()}"
        for low, high in buffers:
            content = self.process.stdout.read(high - low)
            assert len(content) == high - low, "a kernel wrote outside its buffers"
            ctypes.memmove(low, content, high - low)
        return struct.unpack("q", result)[0]


def watch_operands(patch, replay):
    tensor_address, array_address = operands.address, products.address

    def of_tensor(tensor, sizes, span, *dtype):
        return replay.note(tensor_address(tensor, sizes, span, *dtype), span * tensor.itemsize)

    def of_array(array):
        start = array_address(array)
        reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
        low = start + sum(min(0, each) for each in reaches)
        return replay.note(start, sum(map(abs, reaches)) + array.itemsize, low)

    patch.setattr(operands, "address", of_tensor)
    patch.setattr(operands, "of_new", lambda tensor: replay.note_tensor(tensor).data_ptr())
    patch.setattr(products, "address", of_array)


def watch_stretches(patch, replay):
    """Each of a program's intermediate results gets memory of its own, at the first call's size."""
    run, empty, places = runner.GraphStretch.run, torch.empty_strided, []

    def plan(uses):
        sizes = {each: example_of(each.count) * each.dtype.itemsize for own in uses for each in own}
        starts = np.cumsum([0, *(size // 64 * 64 + 64 for size in sizes.values())]).tolist()
        places[:] = zip(starts, sizes.values(), strict=False)
        return dict(zip(sizes, starts, strict=False)), starts[-1]

    def memory_for(size):
        memory = torch.full((size + 64,), 0xFF, dtype=torch.uint8)
        for start, length in places:
            replay.note(memory.data_ptr() + start, length)
        return types.SimpleNamespace(address=memory.data_ptr(), memory=memory)

    def run_watched(stretch, known, *others):
        for node in stretch.all_input_nodes:
            if torch.is_tensor(known[node]):
                replay.note_tensor(known[node])
        run(stretch, known, *others)

    patch.setattr(arena, "plan", plan)
    patch.setattr(arena, "memory_for", memory_for)
    patch.setattr(runner.GraphStretch, "run", run_watched)
    patch.setattr(torch, "empty_strided", lambda *a, **k: replay.note_tensor(empty(*a, **k)))


@contextlib.contextmanager
def replayed(variant, command):
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        replay = Replay(variant, process)
        watch_operands(patch, replay)
        watch_stretches(patch, replay)
        patch.setattr(library, "loaded", lambda: replay)
        patch.setattr(team, "run_steps", replay.run_steps)
        yield
    assert process.returncode == 0
