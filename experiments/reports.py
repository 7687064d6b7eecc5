"""How long `threadbench report` takes on 5,000 rows, and on a folder of 1,000 results.

Copies of the rows of the quick suite make the inputs.
"""

import json
import random
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import cycle
from pathlib import Path

from turns import timed

COMMAND = [sys.executable, "-m", "threadbench"]

with tempfile.TemporaryDirectory() as scratch:
    result = json.loads(subprocess.check_output([*COMMAND, "run", "quick", "--json"], cwd=scratch))
rng = random.Random(0)
rows = [row for row in result["rows"] if row["status"] == "ok"]
with tempfile.TemporaryDirectory() as scratch:
    large, folder = Path(scratch, "large.json"), Path(scratch, "history")
    copies = [
        row | {"id": f"r{n}", "workload": f"{row['workload']}-{n // len(rows)}"}
        for n, row in zip(range(5000), cycle(rows))
    ]
    large.write_text(json.dumps(result | {"kind": "run", "rows": copies}))
    folder.mkdir()
    for n in range(1000):
        level = 1.3 if n > 600 else 1
        own = [row | {"seconds": row["seconds"] * level * rng.gauss(1, 0.03)} for row in rows]
        created = (datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=8 * n)).isoformat()
        (folder / f"{n}.json").write_text(json.dumps(result | {"created": created, "rows": own}))
    for what, path in (("5,000 rows", large), (f"1,000 files of {len(rows)} rows", folder)):
        for name in ("table", "markdown", "csv", "html"):
            argv = [*COMMAND, "report", path, "--format", name]
            took = timed(partial(subprocess.run, argv, check=True, capture_output=True))
            print(f"{what}, {name}: {took:.1f} s", flush=True)
