"""``heap=keep`` is bounded, a setting whose memory keeps growing cannot win, and room is left."""

import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from conftest import cli, python, script

import threadbench as tb
from threadbench._machine import cgroup, memory
from threadbench._settings.catalogue import KNOBS
from threadbench._settings.knobs import heap
from threadbench._stats.growth import excess_growth

MB = 1 << 20
needs_library = pytest.mark.skipif(heap._library() is None, reason="needs the compiled library")
LIBC = """
    import ctypes, random, resource, threading, os
    from threadbench._machine import memory
    libc = ctypes.CDLL(None)
    size, pointer = ctypes.c_size_t, ctypes.c_void_p
    for name, arguments in dict(
        malloc=[size], calloc=[size, size], realloc=[pointer, size], aligned_alloc=[size, size]
    ).items():
        getattr(libc, name).argtypes, getattr(libc, name).restype = arguments, pointer
    libc.free.argtypes = [pointer]
    faults = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_minflt
"""


def kept(code):
    return python(LIBC + code, env=KNOBS["heap"].variables("keep", {})).split()


@needs_library
@pytest.mark.parametrize("size", ["48 << 20", "random.randrange(1 << 20, 96 << 20)"])
def test_a_loop_that_collects_small_results_stays_within_the_bound(size):
    (grown,) = kept(f"""
    random.seed(0)
    before = memory.resident()
    for call in range(120):
        block = libc.aligned_alloc(64, size := {size})
        ctypes.memset(block, 1, size)
        libc.aligned_alloc(64, 16000), libc.malloc(40)
        libc.free(block)
    print(memory.peak() - before)
    """)
    assert int(grown) < (1.5 * 1.25 * 96 + 128 + 8) * MB


@needs_library
def test_a_freed_block_is_used_again_without_faults_until_it_is_trimmed():
    assert kept("""
    def fill():
        before = faults()
        libc.free(ctypes.memset(libc.aligned_alloc(64, 40 << 20), 1, 40 << 20))
        return faults() - before < 10
    print(fill(), fill(), libc.malloc_trim(0), fill())
    """) == ["False", "True", "1", "False"]


@needs_library
def test_calloc_gives_zeros_and_leaves_a_sparse_block_sparse():
    assert kept("""
    libc.free(ctypes.memset(libc.malloc(1 << 20), 1, 1 << 20))
    print(not any(ctypes.string_at(libc.calloc(1, 1 << 20), 1 << 20)))
    for _ in range(3):
        libc.free(libc.calloc(1, 1 << 30))
    print(memory.peak() < 200 << 20, libc.calloc(1 << 40, 1 << 40), libc.malloc(1 << 62))
    """) == ["True", "True", "None", "None"]


@pytest.mark.slow
@needs_library
def test_blocks_keep_their_contents_among_threads_forks_and_glibcs_own_free():
    assert kept("""
    own_free = ctypes.CDLL("libc.so.6").free
    own_free.argtypes = [pointer]
    wrong = []
    def churn(seed):
        chance, held = random.Random(seed), []
        for _ in range(1500):
            size, alignment = chance.randrange(100_000, 400_000), 16 << chance.randrange(10)
            block = libc.aligned_alloc(alignment, size)
            held.append((ctypes.memset(block, mark := chance.randrange(256), size), mark))
            wrong.extend([block] * (block % alignment))
            if len(held) > 8:
                block, mark = held.pop(chance.randrange(8))
                block = libc.realloc(block, 2 * size) if chance.random() < 0.3 else block
                wrong.extend(set(ctypes.string_at(block, 100_000)) - {mark})
                chance.choice([libc.free, libc.free, own_free])(block)
    threads = [threading.Thread(target=churn, args=[seed]) for seed in range(3)]
    [each.start() for each in threads]
    ends = [os.waitpid(os.fork() or os._exit(not libc.malloc(1 << 20)), 0)[1] for _ in range(20)]
    [each.join() for each in threads]
    print(len(wrong), sum(ends))
    """) == ["0", "0"]


@needs_library
def test_the_library_loads_from_a_path_with_a_space(monkeypatch):
    Path("my env").mkdir()
    moved = Path(shutil.copy(heap._library(), "my env")).resolve()
    monkeypatch.setattr(heap, "_library", lambda: moved)
    assert kept("    print('my env/libkeep' in open('/proc/self/maps').read())") == ["True"]


def test_without_the_library_the_knob_is_refused(monkeypatch):
    monkeypatch.setattr(heap, "_library", lambda: None)
    with pytest.raises(ValueError, match="C compiler"):
        tb.sweep(["true"], heap="keep")


@pytest.mark.parametrize(
    ("sizes", "stock", "is_growing"),
    [
        (range(100, 160, 2), [100] * 30, True),
        (range(100, 400, 10), range(100, 130), True),
        ([100, 300] + [400] * 28, [100] * 30, False),  # it settles higher
        ([100] * 25 + [400] * 5, [100] * 30, False),  # it saves its results at the end
        (range(150, 450, 10), range(100, 400, 10), False),  # stock grows as fast
        ([100] * 5 + [200, 300, 400], range(100, 400, 10), False),  # the same growth, sooner
        ([100, 200, 300], [100] * 30, False),  # too short to tell
    ],
)
def test_growth_is_told_from_a_higher_level(sizes, stock, is_growing):
    assert bool(excess_growth([MB * s for s in sizes], [MB * s for s in stock])) == is_growing


LEAKING = """
    import os, clocks
    held = []

    def work():
        is_tuned = "MALLOC_ARENA_MAX" in os.environ
        held.append(b"x" * (is_tuned * 3 << 20))
        clocks.spend(0.025 if is_tuned else 0.25)

    if __name__ == "__main__":
        import torch
        clocks.spend(1)
        for step in range(24):
            work()
            torch.nn.Linear(2, 2)(torch.ones(2))
"""


@pytest.mark.slow
@needs_library
@pytest.mark.parametrize("target", [["script.py:work"], ["--", sys.executable, "script.py"]])
def test_a_faster_setting_whose_memory_keeps_growing_cannot_win(target):
    script(LEAKING)
    done = cli("tune", "--heap", "keep", "--trials", "1", "--json", *target, set_clock=True)
    assert "memory kept growing" in done.stdout, done.stderr
    assert json.loads(done.stdout)["tuning"]["settings"] == {}
    assert os.path.exists("threadbench.toml")


@pytest.mark.parametrize(
    ("total", "free", "limit", "headroom"),
    [(24, 23, None, 2.4), (1024, 900, None, 16), (512, 500, 4, 0.5), (16, 1, None, 0.5)],
)
def test_the_machine_is_left_real_headroom(total, free, limit, headroom, monkeypatch):
    sizes = SimpleNamespace(total=total << 30, available=free << 30)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: sizes)
    monkeypatch.setattr(cgroup, "memory", lambda: [(limit << 30,) * 2] if limit else [])
    assert memory.headroom() == pytest.approx(headroom * 2**30)
