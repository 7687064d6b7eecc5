"""Everything that needs a GPU or many cores, in under ten minutes.

pip install -e '.[test,peers]'
python experiments/large_machine.py [FOLDER]

It runs the CUDA tests, the main job with its CUDA baseline, and the scaling of the kernels,
stock and the other engines. Each part's output, results and pictures are saved in the folder, by
default large-machine. A part that fails or runs out of time does not stop the rest.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import threadbench as tb

REPOSITORY = Path(__file__).resolve().parents[1]
SECONDS = 585
FOLDER = Path(sys.argv[1] if len(sys.argv) > 1 else "large-machine")
THREADBENCH = [sys.executable, "-m", "threadbench"]
deadline = time.monotonic() + SECONDS


def run(name: str, most_seconds: float, *command: str | Path) -> None:
    started = time.monotonic()
    with (FOLDER / f"{name}.txt").open("w") as log:
        process = subprocess.Popen(
            command, cwd=FOLDER, stdout=log, stderr=log, start_new_session=True
        )
        try:
            ending = f"status {process.wait(min(most_seconds, deadline - started))}"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            ending = "out of time"
    print(f"{name}: {ending}, after {time.monotonic() - started:.0f} s", flush=True)


FOLDER.mkdir(exist_ok=True)
cpus = tb.info()["machine"]["cpu_budget"]
counts = ",".join(map(str, sorted({1, max(1, cpus // 16), max(1, cpus // 4), cpus})))
run("machine", 20, *THREADBENCH, "info")
tests = ["-m", "", REPOSITORY / "tests"]
run("cuda-tests", 90, sys.executable, "-m", "pytest", "-rs", "-k", "cuda or gpu", *tests)
run("main-job", 200, *THREADBENCH, "sweep", "vgg19", "--batch", "1..256", "--budget", "3m")
for name, knobs in {"stock": [], "kernels": ["--fuse", "on", "--heap", "keep"]}.items():
    job = ["vgg19", "--batch", "1", "--phase", "forward", "--device", "cpu", "--intra-op", counts]
    saving = ["--budget", "50s", "--out", f"scaling-{name}.json"]
    run(f"scaling-{name}", 60, *THREADBENCH, "sweep", *job, *knobs, *saving)
run(
    "scaling-peers",
    SECONDS,
    "env",
    "ROUNDS=4",
    sys.executable,
    REPOSITORY / "experiments/peers",
    "scaling",
)
print(f"The figures and pictures are in {FOLDER}.")
