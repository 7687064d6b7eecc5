"""A machine's description from the text that ``lscpu`` prints, in its old or its new layout."""

from __future__ import annotations

import math
import re

from .._errors import InputError
from . import sysfs
from .identity import Cache, Machine, parse_size, simd_flags

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_KEY_LINE = re.compile(r"[\s>]*([A-Za-z][^:]{0,60}):\s*(.*)")
_NODE = re.compile(r"NUMA node([0-9]+) CPU\(s\)")
_ENGLISH = {"Architecture", "Model name", "Thread(s) per core", "Core(s) per socket", "Vendor ID"}


def _entries(text: str) -> list[tuple[str, str]]:
    """Return the keys and values of lscpu's output.

    In a terminal a long value, such as the flags, takes several lines.
    """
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


def _caches(entries: list[tuple[str, str]], is_hybrid: bool) -> tuple[Cache, ...]:
    """Return the caches that lscpu lists, each with the size of one instance.

    The old layout gives one cache's size. The new one gives the sum and the number of instances.
    Where the cores differ the size is left unknown, since the mean is a size that no cache has.
    """
    caches = []
    for key, value in entries:
        name = re.fullmatch(r"(L[0-9][di]?)(?: cache)?", key)
        size = parse_size(value)
        if name and size:
            counted = re.search(r"\(([1-9][0-9]{0,5}) instance", value)
            instances = int(counted[1]) if counted else None
            is_unknown = (is_hybrid and instances != 1) if counted else "iB" in value
            caches.append(
                Cache(name[1], None if is_unknown else size // (instances or 1), instances)
            )
    return tuple(caches)


def _cpu_list(value: str, as_mask: bool) -> tuple[int, ...]:
    return sysfs.parse_mask(value) if as_mask or value[:2] == "0x" else sysfs.parse_cpus(value)


def _check_language(entries: list[tuple[str, str]], source: str) -> None:
    """Raise InputError if lscpu's output is not in English.

    Some translations keep ``CPU(s)``, and the other keys would then be silently missed.
    """
    keys = [key for key, _ in entries]
    nodes = [key for key in keys if re.search("NUMA.*[0-9]|[0-9].*NUMA", key)]
    is_english = len(keys) < 3 or not _ENGLISH.isdisjoint(keys)
    if not (is_english and all(map(_NODE.fullmatch, nodes))):
        raise InputError(f"{source} is not in English: give the output of `LC_ALL=C lscpu`")


def _sockets(entries: list[tuple[str, str]]) -> int | None:
    """Return the number of sockets, or None if lscpu does not know it.

    With no firmware table for sockets, lscpu counts cores by cluster and guesses the rest.
    """
    if _numbers(entries, "Core(s) per cluster"):
        stated = _numbers(entries, "Socket(s)")
        return max(stated) if stated and stated == _numbers(entries, "Cluster(s)") else None
    if in_a_book := _numbers(entries, "Socket(s) per book"):  # IBM Z
        above = _numbers(entries, "Book(s) per drawer", "Drawer(s)", "Book(s)")
        return math.prod(in_a_book + above) or None
    return max(_numbers(entries, "Socket(s)", "CPU socket(s)"), default=0) or None


def _cores(cpus: int, threads: int | None, stated: int, all_online: bool) -> int | None:
    """Return the number of physical cores, or None if lscpu's figures do not settle it.

    ``stated`` is the cores per socket times the sockets, which may describe a container's host.
    """
    if threads == 1:
        return cpus
    if not threads or stated > cpus:
        return None
    # Where only some cores have two threads, there are more cores than dividing would give.
    if stated * threads == cpus or (all_online and stated * threads > cpus):
        return stated
    return max(1, cpus // threads) if all_online else None


def parse(text: str, source: str) -> Machine:
    entries = _entries(text)
    first = dict(reversed(entries))
    totals = _numbers(entries, "CPU(s)")
    if not totals or not totals[0]:
        raise InputError(f"{source} has no 'CPU(s):' line: give the output of `LC_ALL=C lscpu`")
    if len(totals) > 1:
        raise InputError(f"{source} describes {len(totals)} machines: give one at a time")
    _check_language(entries, source)
    as_masks = "On-line CPU(s) mask" in first
    try:
        listed = first.get("On-line CPU(s) mask") or first.get("On-line CPU(s) list", "")
        online = set(_cpu_list(listed, as_masks))
        hosts_nodes = {
            match[1]: set(_cpu_list(value, as_masks))
            for key, value in entries
            if (match := _NODE.fullmatch(key))
        }
    except ValueError as error:
        raise InputError(f"{source} has a damaged list of CPUs: {error}") from None
    cpus = len(online) or totals[0]
    # A container sees its own CPUs, and the host's nodes and sockets.
    own_nodes = {node: own & (online or own) for node, own in hosts_nodes.items()}
    nodes = {node: sysfs.format_cpus(own) for node, own in own_nodes.items() if own}
    threads = max(_numbers(entries, "Thread(s) per core"), default=0) or None
    sockets = _sockets(entries)
    stated = sum(_numbers(entries, "Core(s) per socket", "Core(s) per cluster")) * (sockets or 0)
    if stated > cpus and sockets != 1:
        sockets = None
    models = dict.fromkeys(
        " ".join(v.split()) for key, v in entries if key == "Model name" and v != "-"
    )
    cores = _cores(cpus, threads, stated, all_online=cpus == totals[0])
    is_hybrid = len(models) > 1 or bool(cores and threads and cores * threads > cpus)
    return Machine(
        model=" + ".join(models) or first.get("Vendor ID") or "unknown CPU",
        cpus=cpus,
        cores=cores,
        sockets=sockets,
        numa_nodes=len(nodes) or max(_numbers(entries, "NUMA node(s)"), default=1) or 1,
        cpu_budget=cpus,
        architecture=first.get("Architecture"),
        threads_per_core=threads,
        nodes=nodes,
        caches=_caches(entries, is_hybrid),
        simd=simd_flags(first.get("Flags") or ("altivec" if "altivec" in "".join(models) else "")),
        hypervisor=first.get("Hypervisor vendor"),
    )
