"""The compiled kernels beside what a user could pick instead, all in float32.

pip install '.[peers]'
python experiments/peers [forward] [relatives] [step] [avx2] [unet] [scaling]
                         [--also FILE.py:FUNCTION]

Each contender has its own process. They take turns, and those that wait are suspended. Every output
is checked against stock's. All but stock keep their freed memory and have huge pages.
The forward part saves peers.png in the working directory.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from chart import draw
from contenders import SGEMM_SIDE
from networks import EVERYDAY, RELATIVES, VGG19_FLOPS

sys.path.append(str(Path(__file__).parents[1]))
from turns import in_turns, ratio, with_interval

import threadbench as tb
from threadbench._settings.catalogue import KNOBS

ROUNDS = int(os.environ.get("ROUNDS", "16"))
TOLERANCE = 1e-4  # of the length of stock's output
MEMORY = KNOBS["heap"].variables("keep", {}) | KNOBS["huge_pages"].variables(True, {})
AVX2 = {
    "THREADBENCH_KERNELS": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}
PEERS = ("ncnn", "openvino", "onnxruntime")
LIBRARIES = ("numpy", "torch", "onednn")
Times = dict[str, list[float]]


@dataclass(frozen=True)
class Contender:
    function: str  # in contenders.py
    variables: Mapping[str, str] = field(default_factory=lambda: MEMORY)


class Process:
    def __init__(self, contender: Contender, arguments: list[str]) -> None:
        unforced = {name: value for name, value in os.environ.items() if name not in AVX2}
        script = Path(__file__).with_name("contenders.py")
        self.child = subprocess.Popen(
            [sys.executable, "-W", "ignore", script, contender.function, *arguments],
            env=unforced | dict(contender.variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def call(self, output: Path | str = "") -> float:
        self.child.send_signal(signal.SIGCONT)
        print(output, file=self.child.stdin, flush=True)
        seconds = float(self.child.stdout.readline())
        self.child.send_signal(signal.SIGSTOP)
        return seconds


@contextlib.contextmanager
def started(contender: Contender, arguments: list[str]) -> Iterator[Process]:
    process = Process(contender, arguments)
    try:
        yield process
    finally:
        process.child.kill()
        process.child.wait()


def race(
    network: str,
    phase: str,
    batch: int,
    others: Mapping[str, Contender],
    rounds: int,
) -> Times:
    print(f"\n{network} {phase}, batch {batch}", flush=True)
    calls, errors, outputs = {}, {}, {}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for name, contender in {"stock": Contender("stock", {}), **others}.items():
            process = stack.enter_context(started(contender, [network, phase, str(batch), folder]))
            for _ in range(1 if name == "stock" else 3):
                process.call(Path(folder, "output.npy"))
            output = np.load(Path(folder, "output.npy"))
            expected = outputs.setdefault("stock", output)
            if output.size:
                errors[name] = np.linalg.norm(output - expected) / np.linalg.norm(expected)
            if not errors.get(name, 0) <= TOLERANCE:
                raise SystemExit(f"{name} differs from stock by {errors[name]:.1e}")
            calls[name] = process.call
        times = in_turns(calls, rounds)
    for name in (each for each in errors if each in times):
        gain = with_interval(times["stock"], times[name]) if name != "stock" else ""
        print(f"  {name:<14}{median(times[name]) * 1e3:7.1f} ms  error {errors[name]:.0e}  {gain}")
    return times


def sgemms(suffix: str = "", variables: Mapping[str, str] = MEMORY) -> dict[str, Contender]:
    return {f"{each}{suffix}": Contender(f"sgemm-{each}", variables) for each in LIBRARIES}


def at_sgemms_rate(times: Times, flops: float, suffix: str = "") -> list[float]:
    """How long so many operations would take in each round, with the best library."""
    best = min((f"{each}{suffix}" for each in LIBRARIES), key=lambda name: median(times[name]))
    rate = 2 * SGEMM_SIDE**3 / median(times[best]) / 1e9
    print(f"  the best sgemm is {best}'s, at {rate:.0f} GFLOP/s")
    return [seconds * flops / (2 * SGEMM_SIDE**3) for seconds in times[best]]


def _against_the_fastest(times: Times) -> float:
    fastest = min((each for each in PEERS if each in times), key=lambda name: median(times[name]))
    for name in [fastest, *{"also"} & times.keys()]:
        print(f"  threadbench against {name}: {with_interval(times[name], times['threadbench'])}")
    return ratio(times[fastest], times["threadbench"])


def through_the_backend(batches: Mapping[str, int]) -> dict[str, Times]:
    contenders = {"threadbench": Contender("backend"), **{x: Contender(x) for x in PEERS[1:]}}
    races, leads = {}, []
    for name, batch in batches.items():
        races[f"{name}, batch {batch}"] = times = race(name, "forward", batch, contenders, ROUNDS)
        leads.append(_against_the_fastest(times))
    print(f"\nAgainst the fastest peer, as a geometric mean: {geometric_mean(leads):.2f}×")
    return races


def forward(also: str | None) -> None:
    contenders = {"threadbench": Contender("tuned"), **{name: Contender(name) for name in PEERS}}
    contenders |= {"also": Contender(also)} if also else {}
    races = {}
    for batch, rounds in ((1, 2 * ROUNDS), (8, ROUNDS // 2)):
        races[f"VGG19, batch {batch}"] = times = race("vgg19", "forward", batch, contenders, rounds)
        _against_the_fastest(times)
    draw(races | through_the_backend(EVERYDAY), Path("peers.png"))


def step() -> None:
    times = race("vgg19", "step", 8, {"threadbench": Contender("tuned"), **sgemms()}, ROUNDS // 2)
    textbook = at_sgemms_rate(times, 3 * 8 * VGG19_FLOPS)
    print(f"  threadbench against that rate: {with_interval(textbook, times['threadbench'])}")
    for name in ("ResNet-50", "MobileNetV2", "MiniLM"):
        race(name, "step", EVERYDAY[name], {"threadbench": Contender("backend")}, ROUNDS // 2)


def avx2() -> None:
    if tb.info()["kernels"].get("variant") != "avx512":
        print("\nThis CPU has no AVX-512 to hold AVX2 against.")
        return
    contenders = {"avx512": Contender("tuned"), "avx2": Contender("tuned", MEMORY | AVX2)}
    contenders |= sgemms() | sgemms(" avx2", MEMORY | AVX2)
    for phase, passes in (("forward", 1), ("step", 3)):
        times, leads = race("vgg19", phase, 8, contenders, 8), {}
        for name, suffix in (("avx512", ""), ("avx2", " avx2")):
            textbook = at_sgemms_rate(times, passes * 8 * VGG19_FLOPS, suffix)
            leads[name] = np.divide(textbook, times[name])
            print(f"  {name} against that rate: {with_interval(textbook, times[name])}")
        print(f"  AVX2's lead over AVX-512's: {with_interval(leads['avx2'], leads['avx512'])}")


def scaling() -> None:
    """ResNet-50 at a few thread counts, the largest first. The picture grows with each."""
    cpus, races = tb.info()["machine"]["cpu_budget"], {}
    for threads in dict.fromkeys([cpus, max(1, cpus // 4), max(1, cpus // 16)]):
        os.environ["OMP_NUM_THREADS"] = str(threads)  # every contender takes torch's count
        print(f"\n{threads} threads", end="")
        (races[f"ResNet-50, {threads} threads"],) = through_the_backend({"ResNet-50": 4}).values()
        draw(races, Path("peers-scaling.png"))
    del os.environ["OMP_NUM_THREADS"]


def unet() -> None:
    for phase in ("forward", "step"):
        race("unet", phase, 4, {"threadbench": Contender("tuned")}, 20)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("parts", nargs="*")
parser.add_argument("--also", help="one more for VGG19: it takes the network and gives a function")
given = parser.parse_args()
parts = {
    "forward": lambda: forward(given.also),
    "step": step,
    "avx2": avx2,
    "unet": unet,
    "scaling": scaling,
    "relatives": lambda: through_the_backend(RELATIVES),
}
if unknown := set(given.parts) - set(parts):
    parser.error(f"there is no part {unknown.pop()}: choose from {', '.join(parts)}")
machine = tb.info()["machine"]
print(f"{machine['model']}, {machine['cpu_budget']} CPUs, kernels {tb.info()['kernels']}")
for name in given.parts or parts:
    parts[name]()
