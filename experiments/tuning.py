"""tune and doctor on whole programs, checked by plain paired runs.

python experiments/tuning.py tune [PROGRAM.py...]      # against hand-picked variables
python experiments/tuning.py doctor [PROGRAM.py...]    # what watching costs

By default the programs are those in experiments/programs.
"""

import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

from turns import in_turns, ratio, timed, with_interval

import threadbench as tb
from threadbench._settings.catalogue import KNOBS

ROUNDS = int(os.environ.get("ROUNDS", "5"))
BUDGET = os.environ.get("BUDGET", "2m")
COMMAND = [sys.executable, "-m", "threadbench"]
KEEP = KNOBS["heap"].variables("keep", {})
HAND_PICKED = {
    "BLAS=1": {"OPENBLAS_NUM_THREADS": "1"},
    "OpenMP=1": {"OMP_NUM_THREADS": "1"},
    "no spinning": {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"},
    "memory kept": KEEP,
    "BLAS=1, memory kept": {"OPENBLAS_NUM_THREADS": "1"} | KEEP,
}


def run(
    argv: list[str],
    printed: set[bytes],
    variables: dict[str, str] | None = None,
    limit: float | None = None,
) -> float:
    environ = os.environ | (variables or {})
    started = perf_counter()
    with subprocess.Popen(
        argv, env=environ, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            printed.add(process.communicate(timeout=limit)[0])
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, 9)
    return perf_counter() - started


def tuning(argv: list[str], folder: str) -> str:
    printed: set[bytes] = set()
    stock, profile = run(argv, printed), f"{folder}/profile.toml"
    started = perf_counter()
    result = tb.tune(argv, budget=BUDGET, out=f"{folder}/result.json", save_profile=profile)
    spent = perf_counter() - started
    print(result, file=sys.stderr)
    if not result.complete or result.settings == tb.Settings():
        return f"no gain claimed, in {spent:.0f} s"
    sides = {
        "stock": partial(run, argv, printed),
        "exec": partial(run, [*COMMAND, "exec", "--profile", profile, "--", *argv], printed),
    }
    claim = float(re.findall(r": ([0-9.]+)×", repr(result))[0])  # the headline
    # One run of each shows which hand-picked settings are worth running in every round.
    first: dict[str, float] = {}
    for name, variables in HAND_PICKED.items():
        first[name] = run(argv, printed, variables, limit=1.5 * min(first.values(), default=stock))
    close = [name for name, seconds in first.items() if seconds < 1.3 * min(first.values())]
    sides |= {name: partial(run, argv, printed, HAND_PICKED[name]) for name in close}
    found = in_turns(sides, ROUNDS)
    best = max(close, key=lambda name: ratio(found["stock"], found[name]))
    return (
        f"stock {stock:.1f} s; {result.settings} in {spent:.0f} s;"
        f" reported {claim:.2f}×,"
        f" rerun {ratio(found['stock'], found['exec']):.2f}×;"
        f" by hand {ratio(found['stock'], found[best]):.2f}× ({best});"
        f" exec against that: {with_interval(found[best], found['exec'])};"
        f" {'the same' if len(printed) == 1 else 'DIFFERENT'} output"
    )


def watching(argv: list[str], folder: str) -> str:
    call = partial(subprocess.run, check=True, capture_output=True)
    sides = {
        "alone": partial(timed, partial(call, argv)),
        "watched": partial(timed, partial(call, [*COMMAND, "doctor", "--", *argv])),
    }
    # The doctor's own CPU time bounds what it can cost, even where the program's noise hides that.
    own = "import atexit, runpy, time; atexit.register(lambda: print(time.process_time()));"
    watcher = [sys.executable, "-c", own + "runpy.run_module('threadbench')", "doctor", "--", *argv]
    started = perf_counter()
    share = float(call(watcher).stdout.split()[-1]) / (perf_counter() - started)
    verdict = f"the doctor uses {share:.1%} of one CPU"
    if ROUNDS > 1:
        found = in_turns(sides, ROUNDS)
        verdict += f"; it takes {with_interval(found['watched'], found['alone'])} as long watched"
    return verdict


for program in sys.argv[2:] or sorted(map(str, Path(__file__).parent.glob("programs/*.py"))):
    with tempfile.TemporaryDirectory() as scratch:
        verdict = {"tune": tuning, "doctor": watching}[sys.argv[1]](
            [sys.executable, program], scratch
        )
    print(f"{Path(program).name}: {verdict}", flush=True)
