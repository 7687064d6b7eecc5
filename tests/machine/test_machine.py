"""Machines that are not at hand, as small /sys trees and lscpu texts written for these tests."""

import json
import os
from pathlib import Path

import pytest
from conftest import cli, refused

import threadbench as tb
from threadbench._machine import budget, cgroup, topology

CPU = "sys/devices/system/cpu"


def tree(files):
    for name, text in files.items():
        Path("root", name).parent.mkdir(parents=True, exist_ok=True)
        Path("root", name).write_text(f"{text}\n")
    return Path("root")


def server():
    """Two sockets, each a node with four cores, whose siblings are n and n + 8."""
    files = {f"{CPU}/online": "0-15", "proc/cpuinfo": "model name\t: Big  One\nflags\t: fpu avx2"}
    for cpu in range(16):
        socket = cpu % 8 // 4
        package = ("0-3,8-11", "4-7,12-15")[socket]
        files[f"{CPU}/cpu{cpu}/topology/thread_siblings_list"] = f"{cpu % 8},{cpu % 8 + 8}"
        files[f"{CPU}/cpu{cpu}/topology/core_siblings_list"] = package
        cache = {"level": 3, "type": "Unified", "size": "8192K", "shared_cpu_list": package}
        files |= {f"{CPU}/cpu{cpu}/cache/index3/{name}": text for name, text in cache.items()}
        files[f"sys/devices/system/node/node{socket * 8}/cpumap"] = ("00000000,00000f0f", "f0f0")[
            socket
        ]
    return files


def shape(machine):
    return [machine[name] for name in ("cpus", "cores", "sockets", "numa_nodes")]


def test_a_server():
    machine = json.loads(cli("info", "--sysroot", tree(server()), "--json").stdout)["machine"]
    assert shape(machine) == [16, 8, 2, 2] and machine["cpu_budget"] == 16
    assert (machine["model"], machine["simd"]) == ("Big One", ["avx2"])
    assert machine["nodes"] == {"0": "0-3,8-11", "8": "4-7,12-15"}
    assert machine["caches"] == [{"name": "L3", "bytes": 8 << 20, "instances": 2}]
    assert "node 8: 4-7,12-15" in cli("info", "--sysroot", "root").stdout


def test_offline_cpus_do_not_count():
    assert shape(tb.info(sysroot=tree(server() | {f"{CPU}/online": "0-3"}))["machine"]) == [
        4,
        4,
        1,
        1,
    ]


def test_big_and_little_clusters_are_one_socket():
    files = {"proc/cpuinfo": "CPU implementer\t: 0x41\nCPU part\t: 0xd05\nCPU part\t: 0xd0b"}
    for cpu, (capacity, cluster) in enumerate([(400, "3"), (400, "3"), (1024, "c"), (1024, "c")]):
        files[f"{CPU}/cpu{cpu}/cpu_capacity"] = capacity
        files[f"{CPU}/cpu{cpu}/topology/core_siblings"] = cluster
    machine = tb.info(sysroot=tree(files))["machine"]
    assert shape(machine) == [4, 4, 1, 1] and machine["core_types"] == {"400": "0-1", "1024": "2-3"}
    assert machine["model"] == "Cortex-A55 + Cortex-A76"
    assert topology.place(
        topology.cores_within(topology.read_cores(Path("root")), range(4)), 2
    ) == (2, 3)


def test_placement_takes_whole_cores_first_and_node_by_node():
    cores = topology.cores_within(topology.read_cores(tree(server())), range(16))
    assert topology.place(cores, 4) == (0, 1, 2, 3)
    assert topology.place(cores, 4, "spread") == (0, 1, 4, 5)
    assert topology.place(cores, 10) == tuple(range(10))
    assert [topology.portion(cores, 4, index) for index in (0, 3)] == [(0, 1, 8, 9), (6, 7, 14, 15)]
    assert len({topology.portion(cores, 16, index) for index in range(16)}) == 16


V2 = {"proc/self/cgroup": "0::/pod/app", "sys/fs/cgroup/pod/app/cpu.max": "max 100000"}
V1 = {
    "proc/self/cgroup": "4:cpu,cpuacct:/docker/abc\n0::/",
    "proc/self/mountinfo": "9 8 0:1 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro"
    " - cgroup cgroup rw,cpu,cpuacct",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 50000,
}


@pytest.mark.parametrize(
    ("files", "affinity", "environ", "count", "source"),
    [
        (V2, range(128), {}, 128, "all online CPUs"),
        (V2, range(6), {}, 6, "affinity (0-5)"),
        (
            V2 | {"sys/fs/cgroup/pod/cpu.max": "250000 100000"},
            range(6),
            {},
            2,
            "cgroup quota (2.5 CPUs)",
        ),
        (
            V2 | {"sys/fs/cgroup/pod/app/cpuset.cpus.effective": "4-7"},
            range(4, 8),
            {},
            4,
            "cpuset (4-7)",
        ),
        (
            V1 | {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 10000},
            (),
            {},
            1,
            "cgroup quota (0.2 CPUs)",
        ),
        (V1 | {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": -1}, (), {}, 128, "all online CPUs"),
        (
            V2,
            (),
            {"SLURM_CPUS_PER_TASK": "3", "SLURM_CPUS_ON_NODE": "9"},
            3,
            "Slurm (SLURM_CPUS_PER_TASK)",
        ),
        (V2, (), {"SLURM_JOB_CPUS_PER_NODE": "24(x2),8", "SLURM_NODEID": "1"}, 24, "Slurm"),
        (V2, (), {"SLURM_JOB_CPUS_PER_NODE": "24(x2),8", "SLURM_NODEID": "2"}, 8, "Slurm"),
        (V2, (), {"SLURM_CPUS_PER_TASK": "lots"}, 128, "all online CPUs"),
    ],
)
def test_the_budget(files, affinity, environ, count, source):
    found = budget.read_budget(tree(files), tuple(range(128)), tuple(affinity), environ)
    assert found.count == count and found.source.startswith(source)


def test_a_memory_limit_counts_the_cache_as_free():
    group = "sys/fs/cgroup/pod"
    files = {
        f"{group}/memory.max": 1000,
        f"{group}/memory.current": 900,
        f"{group}/memory.stat": "inactive_file 300",
    }
    assert cgroup.memory(tree(V2 | files | {f"{group}/app/memory.max": "max"})) == [(1000, 400)]


@pytest.mark.slow
def test_this_machine_under_an_affinity_mask():
    cpu = max(os.sched_getaffinity(0))
    done = cli(
        "info",
        "--json",
        env={"OMP_DYNAMIC": "false", "A_TOKEN": "x"},
        preexec_fn=lambda: os.sched_setaffinity(0, {cpu}),
    )
    found = json.loads(done.stdout)
    assert (found["machine"]["cpu_budget"], found["machine"]["cpus"]) == (1, os.cpu_count())
    assert found["env"] == {"OMP_DYNAMIC": "false"}
    runtimes = {each["library"]: each for each in found["runtimes"]}
    assert {"torch", "openblas (numpy)", "openblas (scipy)"} <= runtimes.keys()
    assert all(
        runtimes["openblas (numpy)"][key] for key in ("version", "path", "kernel", "threads")
    )


OLD = """\
me@login:~$ lscpu
Architecture:          x86_64
CPU(s):                16
On-line CPU(s) list:   0-15
Thread(s) per core:    2
Core(s) per socket:    4
Socket(s):             2
NUMA node(s):          2
Model name:            Old Faithful @ 2.00GHz
L2 cache:              256K
NUMA node0 CPU(s):     0-3,8-11
NUMA node1 CPU(s):     4-7,12-15
"""
NEW = """\
CPU(s):                   20
  On-line CPU(s) list:    0-19
Vendor ID:                Somebody
  Model name:             Hybrid
    Thread(s) per core:   2
    Core(s) per socket:   14
    Socket(s):            1
    CPU(s) scaling MHz:   30%
    Flags:                fpu sse2
                          avx2 fma
Virtualization features:
  Hypervisor vendor:      KVM
Caches (sum of all):
  L2:                     1.5 MiB (6 instances)
"""
CLUSTERS = "CPU(s): 4\nThread(s) per core: 1\nCore(s) per cluster: 4\nSocket(s): 4\n"
OFFLINE = (
    "CPU(s): 16\nOn-line CPU(s) list: 0,4,8,12\nThread(s) per core: 1\nCore(s) per socket:"
    " 2\nSocket(s): 2\n"
)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (OLD, [16, 8, 2, 2]),
        (NEW, [20, 14, 1, 1]),
        (CLUSTERS, [4, 4, None, 1]),
        (OFFLINE, [4, 4, 2, 1]),
    ],
    ids=["old", "new", "clusters", "offline"],
)
def test_lscpu(text, expected, newline):
    Path("cpu.txt").write_text(text, newline=newline)
    assert shape(tb.info(lscpu="cpu.txt")["machine"]) == expected


def test_lscpu_details_from_standard_input():
    machine = json.loads(cli("info", "--lscpu", "-", "--json", input=NEW).stdout)["machine"]
    assert machine["caches"] == [{"name": "L2", "bytes": None, "instances": 6}]  # they differ
    assert (machine["simd"], machine["hypervisor"]) == (["sse2", "avx2", "fma"], "KVM")


def test_what_is_no_machine_is_refused():
    refused(cli("info", "--sysroot", "."), "no CPUs under")
    refused(cli("info", "--lscpu", "-", input="Processeur(s) : 4"), "LC_ALL=C lscpu")
    refused(cli("info", "--lscpu", "-", input=OLD + OLD), "2 machines")
    refused(cli("info", "--lscpu", "-", input=OLD.replace("0-15", "0-999999999")), "damaged list")
    refused(cli("info", "--lscpu", "/dev/zero"), "limit is 1 MiB")


def test_lscpu_of_a_hybrid_cpu_invents_no_cache_and_no_threads():
    text = (
        "CPU(s): 20\nThread(s) per core: 2\nCore(s) per socket: 14\nSocket(s): 1\n"
        "L2: 11.5 MiB (8 instances)\nL3: 24 MiB (1 instance)\n"
    )
    shown = cli("info", "--lscpu", "-", input=text).stdout
    assert "up to 2 threads a core" in shown and "L3 24 MiB" in shown and "L2" not in shown


@pytest.mark.parametrize(("clusters", "sockets"), [(2, 2), (4, None)])
def test_lscpu_keeps_arms_sockets_where_each_is_one_cluster(clusters, sockets):
    Path("cpu.txt").write_text(
        f"CPU(s): 64\nThread(s) per core: 1\nCore(s) per cluster: {64 // clusters}\n"
        f"Socket(s): 2\nCluster(s): {clusters}\n"
    )
    assert tb.info(lscpu="cpu.txt")["machine"]["sockets"] == sockets
