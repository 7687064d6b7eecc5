"""The limits that control groups, v1 or v2, put on this process. Any ancestor's limit binds."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

from . import sysfs


def folders(controller: str, root: Path = sysfs.ROOT) -> list[Path]:
    """Return the folders of this process's cgroup and its visible ancestors, innermost first."""
    groups = {}
    for line in sysfs.read(root / "proc/self/cgroup").splitlines():
        if line.count(":") >= 2:
            _, names, group = line.split(":", 2)
            groups.update(dict.fromkeys(names.split(","), group))
    name = controller if controller in groups else ""  # v2 has one tree, with no name
    if name not in groups:
        return []
    top = root / "sys/fs/cgroup" / name
    mounted = "/"
    for line in sysfs.read(root / "proc/self/mountinfo").splitlines():
        before, _, after = (part.split() for part in line.partition(" - "))
        if len(before) < 5 or len(after) < 3:
            continue
        if (
            (after[0] == "cgroup" and name in after[2].split(","))
            if name
            else after[0] == "cgroup2"
        ):
            top = root / before[4].lstrip("/")
            mounted = before[3]
            break
    # A container sees its own group at the mount point, though it may be named from the host's top.
    path = PurePosixPath(groups[name])
    inside = path.relative_to(mounted) if path.is_relative_to(mounted) else PurePosixPath()
    return [top / part for part in (inside, *inside.parents) if ".." not in part.parts]


def cpu_quota(root: Path = sysfs.ROOT) -> float | None:
    """How many CPUs' worth of time the process may use, if that is limited."""
    quotas = []
    for folder in folders("cpu", root):
        words = sysfs.read(folder / "cpu.max").split() or [
            sysfs.read(folder / "cpu.cfs_quota_us"),
            sysfs.read(folder / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def cpuset(root: Path = sysfs.ROOT) -> tuple[int, ...]:
    """The CPUs of the process's cpuset. Empty if it has none."""
    for folder in folders("cpuset", root):
        for name in ("cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus"):
            if text := sysfs.read(folder / name):
                return sysfs.parse_cpus(text)
    return ()


def _statistics(path: Path) -> dict[str, int]:
    lines = (line.split() for line in sysfs.read(path).splitlines())
    return {line[0]: int(line[1]) for line in lines if len(line) == 2 and line[1].isdecimal()}


def throttling(root: Path = sysfs.ROOT) -> tuple[int, int]:
    """Return how many quota periods have run, and in how many of them the cgroup was throttled."""
    counts = [_statistics(folder / "cpu.stat") for folder in folders("cpu", root)]
    return (
        sum(count.get("nr_periods", 0) for count in counts),
        sum(count.get("nr_throttled", 0) for count in counts),
    )


def memory(root: Path = sysfs.ROOT) -> list[tuple[int, int]]:
    """Return each cgroup memory limit, and the bytes left under it if file caches are reclaimed."""
    levels = []
    for folder in folders("memory", root):
        names = ("memory.max", "memory.high", "memory.limit_in_bytes")
        limits = [size for name in names if (size := sysfs.number(folder / name)) and size < 2**60]
        if limits:
            used = sysfs.number(folder / "memory.current")
            used = used or sysfs.number(folder / "memory.usage_in_bytes") or 0
            counts = _statistics(folder / "memory.stat")
            for name in ("inactive_file", "active_file"):
                used -= counts.get(f"total_{name}", counts.get(name, 0))
            levels.append((min(limits), max(0, min(limits) - max(0, used))))
    return levels
