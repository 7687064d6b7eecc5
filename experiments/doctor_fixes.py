"""What the doctor finds in a program with each cause, and what its fix then gives.

python experiments/doctor_fixes.py [CAUSE...]
"""

import contextlib
import json
import os
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

from turns import in_turns

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from troubled_programs import BUSY, HEAD, PROGRAMS

ROUNDS = int(os.environ.get("ROUNDS", "3"))


def cost(line, environ):
    done = subprocess.run(["bash", "-c", line], env=environ, capture_output=True, check=True)
    return float(done.stdout)


for cause in sys.argv[1:] or PROGRAMS:
    code, variables, unit = PROGRAMS[cause]
    program, environ = [sys.executable, "-c", HEAD + code], os.environ | variables
    with contextlib.ExitStack() as stack:
        if cause == "busy-neighbour":
            stack.callback(subprocess.Popen([sys.executable, "-c", BUSY]).kill)
        doctor = [sys.executable, "-m", "threadbench", "doctor", "--json", "--", *program, "4"]
        found = json.loads(subprocess.run(doctor, env=environ, capture_output=True).stdout)
        fixes = {each["cause"]: each["fix"] for each in found["findings"]}
        if cause not in fixes:
            print(f"{cause}: not found; the findings were {list(fixes)}", flush=True)
            continue
        stock, fix = shlex.join([*program, "1"]), fixes[cause]
        fixed = fix if fix.startswith("threadbench") else f"{fix}\nFIXED=1 {stock}"
        sides = {"stock": partial(cost, stock, environ), "fixed": partial(cost, fixed, environ)}
        before, after = map(median, in_turns(sides, ROUNDS).values())
    print(f"{cause}: {before:.3g} before the fix, {after:.3g} after ({unit})", flush=True)
