"""Runs the compiled kernels' jobs in another process: native/replay.c, built in some other way."""

import contextlib
import ctypes
import struct
import subprocess
from pathlib import Path

import pytest

from threadbench.kernels._native import library, operands, products, team

SOURCES = Path(__file__).parents[1] / "threadbench/kernels/_native/c"
KERNELS = (
    "winograd", "im2col", "filter_gradient", "products", "finishing", "unpooling", "interleaving",
    "one_row", "channel_sums", "channel_scaling", "checksum", "packed_size",
)  # fmt: skip
FLAGS = {
    "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma"],
    "avx2": ["-mavx2", "-mfma"],
    "neon": [],
}


def build(compiler, variant, flags, folder):
    program = folder / "replay"
    sources = [Path(__file__).with_name("native") / "replay.c", *SOURCES.glob("*.c")]
    options = ["-Wall", "-Wextra", "-Werror", "-pthread", f"-DVARIANT_{variant}", *FLAGS[variant]]
    subprocess.run(
        [compiler, *options, *flags, f"-I{SOURCES}", *sources, "-o", program], check=True
    )
    return program


def pointers(structure, start=0):
    """The place and value of each pointer that is set."""
    for name, kind in structure._fields_:
        place, value = start + getattr(type(structure), name).offset, getattr(structure, name)
        if isinstance(value, ctypes.Structure):
            yield from pointers(value, place)
        elif kind is ctypes.c_void_p and value:
            yield place, value


def numbers(*values):
    return struct.pack(f"{len(values)}q", *values)


class Replay:
    """Stands in for a Library. C gets just the memory that Python checked for it, and no more."""

    def __init__(self, variant, process):
        self.variant = library.VARIANTS[variant]
        self.process = process
        self.extents = {}

    def kernel(self, name):
        return lambda job: self.run(team.KernelTask(name, job._obj, 1))

    def run(self, task):
        found = list(pointers(task.job))
        buffers = list(dict.fromkeys(self.extents[value] for _, value in found))
        request = [numbers(KERNELS.index(task.kernel), task.threads, ctypes.sizeof(task.job))]
        request += [bytes(task.job), numbers(len(buffers))]
        for low, high in buffers:
            request += [numbers(high - low), ctypes.string_at(low, high - low)]
        request.append(numbers(len(found)))
        for place, value in found:
            extent = self.extents[value]
            request.append(numbers(place, buffers.index(extent), value - extent[0]))
        self.process.stdin.write(b"".join(request))
        self.process.stdin.flush()
        result = self.process.stdout.read(8)
        assert result, f"{task.kernel} ended the process with status {self.process.wait()}"
        for low, high in buffers:
            content = self.process.stdout.read(high - low)
            assert len(content) == high - low, f"{task.kernel} wrote outside its buffers"
            ctypes.memmove(low, content, high - low)
        return struct.unpack("q", result)[0]


@contextlib.contextmanager
def replayed(variant, command):
    tensor_address, array_address = operands.address, products.address

    def of_tensor(tensor, sizes, span, *dtype):
        start = tensor_address(tensor, sizes, span, *dtype)
        replay.extents[start] = start, start + span * tensor.itemsize
        return start

    def of_array(array):
        start = array_address(array)
        reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
        low = start + sum(min(0, each) for each in reaches)
        replay.extents[start] = low, low + sum(map(abs, reaches)) + array.itemsize
        return start

    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        replay = Replay(variant, process)
        patch.setattr(operands, "address", of_tensor)
        patch.setattr(products, "address", of_array)
        patch.setattr(library, "loaded", lambda: replay)
        patch.setattr(team, "run", replay.run)
        yield
    assert process.returncode == 0
