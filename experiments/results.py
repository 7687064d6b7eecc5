"""Measure everything on docs/results.md, one section after another. It takes about three hours.

pip install -e '.[test,test-pools,peers]' fastapi pyperf uvicorn     # and install hey
python experiments/results.py [SECTION...]

Each section's output is also saved as SECTION.txt in the working directory. Run nothing else.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
HEY = "hey -z 5s -c 4 http://127.0.0.1:8000/"
SERVER = (
    f"uvicorn --app-dir {shlex.quote(str(HERE / 'services'))} embeddings:app --workers {{workers}}"
)
SAMPLERS = ("threadbench", "tpe", "gp", "random")
SECTIONS = {
    "vgg19": ["vgg_speedup.py"],
    "three-minutes": ["three_minutes.py"],
    "peers": ["peers forward", "peers relatives", "peers step"],
    "generating": ["generating.py"],
    "torch-programs": ["unmodified.py"],
    "thread-programs": ["tuning.py tune"],
    "service": [
        rf"service.py 8000 '{HEY}' 'Requests/sec:\s+(\S+)' '95%+ in (\S+) < 400ms' -- {SERVER}"
    ],
    "doctor": ["doctor_fixes.py"],
    "search": [
        *(f"search/simulate.py budgets --seeds 5 --search {name}" for name in SAMPLERS),
        "search/simulate.py large every-knob flat",
        "search/simulate.py every-knob --trials 100",
    ],
    "intervals": ["simulations.py"],
    "comparing": [f"judging.py {part}" for part in ("identical", "planted", "rivals")],
    "division": ["division.py"],
    "kernels": ["kernel_speeds.py gemm dense"],
    "safety": [*(f"harmless.py {part}" for part in ("view", "memory", "speed")), "arenas.py"],
    "overheads": ["overheads.py"],
}

if unknown := set(sys.argv[1:]) - SECTIONS.keys():
    sys.exit(f"unknown section {min(unknown)}: choose from {', '.join(SECTIONS)}")
failed = []
for section in sys.argv[1:] or SECTIONS:
    with open(f"{section}.txt", "w") as saved:
        for command in SECTIONS[section]:
            script, *arguments = shlex.split(command)
            argv = [sys.executable, HERE / script, *arguments]
            environ = os.environ | {"PYTHONUNBUFFERED": "1"}
            with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env=environ) as run:
                for line in run.stdout:
                    print(line, end="", flush=True)
                    saved.write(line)
            failed += [command] * bool(run.returncode)
sys.exit(f"these failed: {'; '.join(failed)}" if failed else 0)
