"""Tune a service, and then set its profile beside the set-ups that one would try by hand.

python experiments/service.py PORT LOAD RATE_REGEX LIMIT -- SERVER...

The server's command has {workers} in it, and LIMIT is as --require takes it. Run this in the
service's folder. By hand means one worker, or one for each core, with one thread each.
"""

import argparse
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from statistics import median

THREADBENCH = [sys.executable, "-m", "threadbench"]

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
for name in ("port", "load", "rate", "limit"):
    parser.add_argument(name)
parser.add_argument("--budget", default="6m")
parser.add_argument("--rounds", type=int, default=2)
parser.add_argument("server", nargs="+")
options = parser.parse_args()


def printed_by_load(command, variables):
    server = subprocess.Popen(
        command,
        env=os.environ | variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        while server.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", int(options.port))):
                    break
            time.sleep(0.2)
        subprocess.run(options.load, shell=True, capture_output=True)  # the warm-up
        return subprocess.check_output(options.load, shell=True, text=True)
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def by_hand(workers):
    return [word.replace("{workers}", str(workers)) for word in options.server]


folder = tempfile.mkdtemp(prefix="service-")
profile = f"{folder}/threadbench.toml"
flags = ["--ready", options.port, "--load", options.load, "--require", options.limit]
flags += ["--metric", options.rate, "--higher-is-better", "--budget", options.budget]
flags += ["--save-profile", profile, "--out", f"{folder}/result.json"]
started = time.monotonic()
subprocess.run([*THREADBENCH, "tune", *flags, "--", *options.server], check=True)
if not os.path.exists(profile):
    sys.exit("tune wrote no profile")
print(f"tune took {time.monotonic() - started:.0f} s", flush=True)

cores = len(os.sched_getaffinity(0))
one_thread = {"OMP_NUM_THREADS": "1"}
setups = {
    "1 worker, 1 thread": (by_hand(1), one_thread),
    "the profile": ([*THREADBENCH, "exec", "--profile", profile, "--", *options.server], {}),
    f"{cores} workers, 1 thread each": (by_hand(cores), one_thread),
}
rates = {name: [] for name in setups}
for number in range(options.rounds):
    for name in list(setups)[:: -1 if number % 2 else 1]:
        printed = printed_by_load(*setups[name])
        rates[name].append(float(re.search(options.rate, printed)[1]))
        print(f"  {name}: {printed.strip().splitlines()[-1]}", flush=True)
for name, own in rates.items():
    print(f"{name}: {median(own):.1f}")
