"""Inside the guest: what threadbench says and does, held against /proc, /sys and lscpu.

It changes cgroups, so it refuses to run anywhere else.
"""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
THREADBENCH = [sys.executable, "-m", "threadbench"]
# Each with what it writes into the cgroup, and the CPUs' worth of time that this leaves.
LIMITS = {
    "the whole machine": ({"cpu.max": "max", "cpuset.cpus": "0-15"}, 16),
    "a quota of 4 CPUs": ({"cpu.max": "400000 100000", "cpuset.cpus": "0-15"}, 4),
    "a cpuset across both nodes": ({"cpu.max": "max", "cpuset.cpus": "2-5,8-11"}, 8),
}
failures = []


def check(what: str, found: object, expected: object) -> None:
    verdict = "ok" if found == expected else f"FAILED, expected {expected}"
    print(f"  {what}: {found}  {verdict}", flush=True)
    if found != expected:
        failures.append(what)


def places() -> dict[int, tuple[int, int]]:
    """Each CPU's core and node."""
    lines = subprocess.check_output(["lscpu", "-p=CPU,CORE,NODE"], text=True).splitlines()
    rows = ([*map(int, line.split(","))] for line in lines if line[0] != "#")
    return {cpu: (core, node) for cpu, core, node in rows}


def cpus_of_all_threads() -> set[int]:
    return set().union(*(os.sched_getaffinity(int(each)) for each in os.listdir("/proc/self/task")))


def ticks_by_thread() -> Counter[str]:
    stats = Path("/proc/self/task").glob("*/stat")
    fields = {path.parent.name: path.read_text().rpartition(")")[2].split() for path in stats}
    return Counter({thread: int(own[11]) + int(own[12]) for thread, own in fields.items()})


def working_threads() -> int:
    """Those that the kernel has charged for a fair part of some matrix products."""
    import numpy as np

    matrix = np.ones((500, 500))
    matrix @ matrix
    before = ticks_by_thread()
    while sum((used := ticks_by_thread() - before).values()) < 300:
        matrix @ matrix
    return sum(ticks > max(used.values()) / 5 for ticks in used.values())


def scopes(budget: int) -> None:
    import numpy  # noqa: F401

    import threadbench as tb

    place = places()
    allowed = os.sched_getaffinity(0)

    def cores_and_nodes() -> list[int]:
        return [len(set(each)) for each in zip(*map(place.get, cpus_of_all_threads()), strict=True)]

    with tb.limit(affinity="compact"):
        check(
            "compact: CPUs, working threads",
            [len(cpus_of_all_threads()), working_threads()],
            [budget] * 2,
        )
    with tb.limit(2, affinity="compact"):
        check("2 threads, compact: cores, nodes", cores_and_nodes(), [2, 1])
        check("and working threads", working_threads(), 2)
    with tb.limit(2, affinity="spread"):
        check("2 threads, spread: cores, nodes", cores_and_nodes(), [2, 2])
    for index in range(2):
        with tb.share(2, index):
            check(
                f"share {index} of 2: nodes",
                {place[cpu][1] for cpu in cpus_of_all_threads()},
                {index},
            )
            check("and working threads", working_threads(), budget // 2)
    check("restored", cpus_of_all_threads() == allowed, True)


def copy() -> None:
    """One instance: it notes its CPUs, its working threads, and where a new array's pages are."""
    import numpy as np

    array = np.ones(8 << 20)
    maps = Path("/proc/self/numa_maps").read_text().splitlines()
    line = [each for each in maps if int(each.split()[0], 16) <= array.ctypes.data + 8192][-1]
    seen = {
        "cpus": sorted(cpus_of_all_threads()),
        "threads": working_threads(),
        "policy": line.split()[1],
        "pages on": [*map(int, re.findall(r" N(\d+)=", line))],
    }
    Path(f"copy-{os.environ.get('THREADBENCH_INSTANCE')}.json").write_text(json.dumps(seen))


def printed(*words: str) -> dict:
    done = subprocess.run([*THREADBENCH, *words], capture_output=True, text=True)
    return json.loads(done.stdout) if done.stdout else sys.exit(done.stderr)


def check_copies(how: str, budget: int) -> None:
    place = places()
    for node in range(2):
        path = Path(f"copy-{node}.json")
        seen = json.loads(path.read_text())
        path.unlink()
        seen["cpus"] = sorted({place[cpu][1] for cpu in seen["cpus"]})
        expected = [[node], budget // 2, f"prefer:{node}", [node]]
        check(
            f"{how}, copy {node}: its CPUs' nodes, threads, policy, pages' nodes",
            [*seen.values()],
            expected,
        )


def product() -> None:
    import numpy as np

    matrix = np.ones((200, 200))
    matrix @ matrix


def commands(budget: int) -> None:
    machine = printed("info", "--json")["machine"]
    shape = [machine[key] for key in ("cpus", "cores", "sockets", "numa_nodes", "cpu_budget")]
    check("info: CPUs, cores, sockets, nodes, budget", shape, [16, 8, 2, 2, budget])
    program = ["--", sys.executable, __file__, "copy"]
    subprocess.run([*THREADBENCH, "exec", "--instances", "2", *program], check=True)
    check_copies("exec", budget)
    if budget != 4:
        return
    rows = printed("sweep", "--instances", "2", "--json", *program)["rows"]
    check("sweep --instances: rows", [row["status"] for row in rows], ["ok", "ok"])
    check_copies("sweep", budget)
    # Under its usual name, the profile would govern the later runs of exec.
    options = ["--trials", "3", "--timeout", "5m", "--save-profile", "product.toml", "--json"]
    result = printed("tune", f"{__file__}:product", *options)
    counts = [trial["settings"].get("blas", 16) for trial in result["trials"]]
    check("tune: first BLAS count, and largest", [counts[0], max(counts)], [budget] * 2)
    check("tune: failed trials", [t for t in result["trials"] if t["status"] == "failed"], [])
    check("tune: complete", result["complete"], True)
    print(f"  tune kept {result['tuning']['settings']}", flush=True)


def main() -> None:
    if "outside / 9p" not in Path("/proc/mounts").read_text():
        sys.exit("This runs inside the guest: use `python experiments/guest`.")
    (CGROUPS / "cgroup.subtree_control").write_text("+cpu +cpuset")
    group = CGROUPS / "limited"
    group.mkdir()
    (group / "cgroup.procs").write_text(str(os.getpid()))
    for name, (files, budget) in LIMITS.items():
        print(f"Under {name}:", flush=True)
        for file, text in files.items():
            (group / file).write_text(text)
        if subprocess.run([sys.executable, __file__, "scopes", str(budget)]).returncode:
            failures.append("scopes")
        commands(budget)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["scopes", cpus]:
            scopes(int(cpus))
        case ["copy"]:
            copy()
        case _:
            main()
    sys.exit(bool(failures))
