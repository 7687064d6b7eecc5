"""A machine's description from the text that ``lscpu`` prints, in its old or its new layout."""

from __future__ import annotations

import re

from .._errors import InputError
from . import sysfs
from .identity import Cache, Machine, parse_size, simd_flags

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_KEY_LINE = re.compile(r"[\s>]*([A-Za-z][^:]{0,60}):\s*(.*)")


def _entries(text: str) -> list[tuple[str, str]]:
    """The keys and values. In a terminal a long value, such as the flags, takes several lines."""
    entries: list[tuple[str, list[str]]] = []
    for line in _COLOURS.sub("", text).splitlines():
        if match := _KEY_LINE.match(line):
            entries.append((" ".join(match[1].split()), [match[2]]))
        elif entries and line.startswith(" " * 10):
            entries[-1][1].append(line.lstrip())
    return [(key, " ".join(parts).strip()) for key, parts in entries]


def _numbers(entries: list[tuple[str, str]], *keys: str) -> list[int]:
    return [
        int(value) for key, value in entries if key in keys and re.fullmatch("[0-9]{1,6}", value)
    ]


def _caches(entries: list[tuple[str, str]]) -> tuple[Cache, ...]:
    """The old layout gives one cache's size. The new one gives the sum, and says of how many."""
    caches = []
    for key, value in entries:
        name = re.fullmatch(r"(L[0-9][di]?)(?: cache)?", key)
        size = parse_size(value)
        if name and size:
            counted = re.search(r"\(([1-9][0-9]{0,5}) instance", value)
            instances = int(counted[1]) if counted else None
            is_uncounted_sum = "iB" in value and not counted
            caches.append(
                Cache(name[1], None if is_uncounted_sum else size // (instances or 1), instances)
            )
    return tuple(caches)


def _cores(entries: list[tuple[str, str]], cpus: int, sockets: int | None) -> int:
    threads = max(_numbers(entries, "Thread(s) per core"), default=1) or 1
    stated = sum(_numbers(entries, "Core(s) per socket")) * (sockets or 0)
    # Where only some cores have two threads, there are more cores than dividing would give.
    all_online = _numbers(entries, "CPU(s)")[:1] == [cpus]
    return stated if all_online and cpus // threads <= stated <= cpus else max(1, cpus // threads)


def parse(text: str, source: str) -> Machine:
    entries = _entries(text)
    first = dict(reversed(entries))
    totals = _numbers(entries, "CPU(s)")
    if not totals or not totals[0]:
        raise InputError(f"{source} has no 'CPU(s):' line: give the output of `LC_ALL=C lscpu`")
    if len(totals) > 1:
        raise InputError(f"{source} describes {len(totals)} machines: give one at a time")
    try:
        cpus = len(sysfs.parse_cpus(first.get("On-line CPU(s) list", ""))) or totals[0]
        nodes = {
            match[1]: sysfs.format_cpus(sysfs.parse_cpus(value))
            for key, value in entries
            if (match := re.fullmatch(r"NUMA node([0-9]+) CPU\(s\)", key)) and value
        }
    except ValueError as error:
        raise InputError(f"{source} has a damaged list of CPUs: {error}") from None
    # With no firmware table for its sockets, lscpu counts cores by cluster and guesses the rest.
    sockets = (
        None
        if "Core(s) per cluster" in first
        else max(_numbers(entries, "Socket(s)", "CPU socket(s)"), default=None)
    )
    models = dict.fromkeys(
        " ".join(v.split()) for key, v in entries if key == "Model name" and v != "-"
    )
    return Machine(
        model=" + ".join(models) or first.get("Vendor ID") or "unknown CPU",
        cpus=cpus,
        cores=_cores(entries, cpus, sockets),
        sockets=sockets,
        numa_nodes=len(nodes) or max(_numbers(entries, "NUMA node(s)"), default=1) or 1,
        cpu_budget=cpus,
        architecture=first.get("Architecture"),
        threads_per_core=max(_numbers(entries, "Thread(s) per core"), default=None),
        nodes=nodes,
        caches=_caches(entries),
        simd=simd_flags(first.get("Flags") or ("altivec" if "altivec" in "".join(models) else "")),
        hypervisor=first.get("Hypervisor vendor"),
    )
