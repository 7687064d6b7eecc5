"""How long each built-in suite takes.

python experiments/suites.py [SUITE...]
"""

import json
import subprocess
import sys
import tempfile
from time import perf_counter

for name in sys.argv[1:] or ("quick", "operators", "models"):
    with tempfile.TemporaryDirectory() as folder:
        started = perf_counter()
        argv = [sys.executable, "-m", "threadbench", "run", name, "--json"]
        rows = json.loads(subprocess.check_output(argv, cwd=folder))["rows"]
        measured = sum(row["status"] == "ok" for row in rows)
        print(f"{name}: {measured} of {len(rows)} rows in {perf_counter() - started:.0f} s")
