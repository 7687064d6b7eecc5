"""What the README's first command is sure of, in three runs with an empty cache.

It saves three-minutes-N.json in the working directory, for reruns.py.
"""

import os
import subprocess
import sys
import tempfile
from time import perf_counter

import threadbench as tb

WANTED = [("forward", batch) for batch in (1, 2, 4, 8)] + [("step", batch) for batch in (1, 2, 4)]

for run in range(int(os.environ.get("RUNS", "3"))):
    out = f"three-minutes-{run}.json"
    argv = ["threadbench", "sweep", "vgg19", "--batch", "1..256", "--budget", "3m", "--out", out]
    with tempfile.TemporaryDirectory() as cache:
        started = perf_counter()
        environ = os.environ | {"XDG_CACHE_HOME": cache}
        subprocess.run([sys.executable, "-m", *argv], env=environ, check=True)
        took = perf_counter() - started
    widths = {
        (row["phase"], row["params"]["batch"]): row["speedup"]["high"] / row["speedup"]["low"]
        for row in tb.load(out).rows
        if row["label"] == "tuned" and row["speedup"] and row["speedup"]["verdict"] == "faster"
    }
    found = [widths[each] for each in WANTED if each in widths]
    print(
        f"run {run}: {took:.0f} s; {len(found)} of {len(WANTED)} rows are faster,"
        f" with ends {', '.join(f'{each:.2f}' for each in found)}× apart",
        flush=True,
    )
