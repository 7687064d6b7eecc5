"""Tune torch programs that know nothing of threadbench, then rerun them: stock against `exec`.

pip install transformers
python experiments/unmodified.py [PROGRAM.py...]   by default those of torch_programs/
python experiments/unmodified.py long              tune a job of hours, and rerun minutes of it

A program prints `work_seconds` and `checksum`. FLAGS are added to `tune`, and ROUNDS is the number
of reruns. RIVAL holds the variables of one more side, such as settings picked by hand.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter

from turns import in_turns, with_interval

PROGRAMS = Path(__file__).with_name("torch_programs")
THREADBENCH = [sys.executable, "-m", "threadbench"]
ROUNDS = int(os.environ.get("ROUNDS", "4"))


def tuned(command: list[str], folder: str) -> list[str]:
    """The same command under the profile that three minutes find."""
    flags = ["--budget", "3m", *shlex.split(os.environ.get("FLAGS", ""))]
    started = perf_counter()
    subprocess.run([*THREADBENCH, "tune", *flags, "--", *command], cwd=folder, check=True)
    print(f"tune took {perf_counter() - started:.0f} s", flush=True)
    return [*THREADBENCH, "exec", "--profile", f"{folder}/threadbench.toml", "--"]


def timer(command: list[str], printed: set[str]) -> Callable[[], float]:
    def work_seconds() -> float:
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        printed.add(re.sub(r"work_seconds .*\n", "", output))
        return float(re.search(r"work_seconds (\S+)", output)[1])

    return work_seconds


def rerun(command: list[str], under_profile: list[str], rounds: int) -> None:
    sides = {"stock": command, "exec": [*under_profile, *command]}
    if rival := os.environ.get("RIVAL"):
        sides["rival"] = ["env", *shlex.split(rival), *command]
    printed: dict[str, set[str]] = {name: set() for name in sides}
    if not Path(under_profile[-2]).exists():
        print("  tune wrote no profile")
        return
    times = in_turns({name: timer(words, printed[name]) for name, words in sides.items()}, rounds)
    for name, seconds in times.items():
        gain = "" if name == "stock" else with_interval(times["stock"], seconds)
        checksums = " ".join(sorted(each.split()[-1] for each in printed[name]))
        texts = {each.rpartition("checksum")[0] for each in printed[name] | printed["stock"]}
        remark = "" if len(texts) == 1 else ", and other text than stock's"
        print(f"  {name:<6}{median(seconds):8.2f} s  {gain:<22} checksum {checksums}{remark}")
    if rival:
        print(f"  exec against the rival: {with_interval(times['rival'], times['exec'])}")


def short(program: Path) -> None:
    command = [sys.executable, str(program.resolve())]
    subprocess.run(command, capture_output=True, check=True)  # this downloads its model
    with tempfile.TemporaryDirectory() as folder:
        rerun(command, tuned(command, folder), ROUNDS)


def long() -> None:
    command = [sys.executable, str(PROGRAMS.resolve() / "train_small_vgg.py")]
    steps = int(300 / (timer([*command, "20"], set())() / 20))  # five minutes of stock
    with tempfile.TemporaryDirectory() as folder:
        under_profile = tuned([*command, "100000"], folder)
        runs = {"stock": [*command, str(steps)], "exec": [*under_profile, *command, str(steps)]}
        stock, under_exec = (timer(words, set())() for words in runs.values())
    print(f"{steps} steps: stock {stock:.0f} s, exec {under_exec:.0f} s, {stock / under_exec:.2f}×")


if sys.argv[1:] == ["long"]:
    long()
else:
    for path in [*map(Path, sys.argv[1:])] or sorted(PROGRAMS.glob("*.py")):
        print(f"\n{path.name}", flush=True)
        short(path)
