"""A suite: named benchmarks in a YAML file. docs/suites.md describes the keys."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from threadbench._errors import InputError, shown, unknown
from threadbench._records import files, yaml_tree
from threadbench._records.cluster import Cluster
from threadbench._records.yaml_tree import Node
from threadbench._settings.catalogue import KNOBS
from threadbench._settings.values import count, switch

MAX_SUITE_BYTES = 1 << 20
MAX_REPEATS = 20
REPEATS = 3
_WHAT = "a threadbench suite"
# At the top of a file, these are every benchmark's.
_SHARED = ("settings", "phase", "device", "backend", "repeats")
_TOP_KEYS = ("format", *_SHARED, "slurm", "benchmarks")
_KEYS = ("name", "target", "params", "combinations", "optional", *_SHARED)
_TABLES = ("params", "settings")
Values = str | list[str]  # text may hold ranges and commas, as on the command line


@dataclass(frozen=True)
class Benchmark:
    """One entry of a suite, as it was written."""

    name: str
    target: Values  # a list is a command
    params: dict[str, Values]
    settings: dict[str, Values]
    combinations: list[dict[str, str]]  # of further knobs, each measured with all the settings
    optional: bool  # it is left out if its device is not there
    phase: Values | None
    device: str | None
    backend: str | None
    repeats: int
    places: dict[str, str]  # where each key stands, such as "params.batch"

    @contextlib.contextmanager
    def at(self, key: str = "name") -> Iterator[None]:
        """Prefix any InputError raised inside the block with the file and line of ``key``."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.places.get(key, self.places['name'])}: {error}") from None


@dataclass(frozen=True)
class Suite:
    """A file of benchmarks, with its overrides and filters applied."""

    name: str
    folder: Path  # where the files that it names are
    benchmarks: list[Benchmark]
    slurm: dict[str, str]  # for --on slurm

    def as_data(self) -> dict[str, Any]:
        """Return the suite as the data of a suite file, with defaults and overrides filled in."""
        resolved = [
            {key: _typed(value) for key in _KEYS if (value := getattr(each, key))}
            | {"name": each.name, "target": each.target}
            for each in self.benchmarks
        ]
        slurm = {"slurm": _typed(self.slurm)} if self.slurm else {}
        return {"format": files.FORMAT, **slurm, "benchmarks": resolved}

    def as_yaml(self) -> str:
        return yaml.safe_dump(
            self.as_data(), sort_keys=False, default_flow_style=None, allow_unicode=True
        )


def _typed(value: Any) -> Any:
    """Convert text that spells a number or a boolean to that type, in lists and dicts too.

    Only the usual spelling is converted. Text such as ``007`` stays text, and so needs no quotes.
    """
    if isinstance(value, dict):
        return {key: _typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_typed(each) for each in value]
    for convert in (int, float):
        with contextlib.suppress(ValueError):
            if re.fullmatch(r"[-0-9.]{1,18}", str(value)) and str(convert(value)) == value:
                return convert(value)
    return {"true": True, "false": False}.get(value, value)


def _table(node: Node | None, what: str, keys: Sequence[str] = ()) -> dict[str, Node]:
    if node is None or node.value is None:
        return {}
    if not isinstance(node.value, dict):
        raise node.error(f"{what} must be a mapping, with lines such as key: value")
    for key, child in node.value.items():
        if keys and key not in keys:
            raise child.error(
                unknown("knob" if what in ("settings", "a combination") else "key", key, keys)
            )
    return dict(node.value)


def _text(node: Node, what: str) -> str:
    if not isinstance(node.value, str) or not node.value.strip():
        raise node.error(f"{what} must be one value")
    return node.value


def _values(node: Node, what: str, null: str | None = None) -> Values:
    items = node.value if isinstance(node.value, list) else [node]
    values = [null if each.value is None else each.value for each in items]
    words = [each for each in values if isinstance(each, str)]
    if not words or words != values:
        raise node.error(f"{what} must be a value or a list of values")
    return words if isinstance(node.value, list) else words[0]


def _combinations(node: Node | None) -> list[dict[str, str]]:
    if node is None:
        return []
    if not isinstance(node.value, list) or not node.value:
        raise node.error("combinations must be a list of mappings, such as [{workers: 2, blas: 1}]")
    tables = (_table(each, "a combination", list(KNOBS)) for each in node.value)
    return [{name: _text(each, name) for name, each in table.items()} for table in tables]


def _is_on(node: Node | None, what: str) -> bool:
    if node is None:
        return False
    text = _text(node, what)
    try:
        return switch(what, text)
    except InputError as error:
        raise node.error(error) from None


def _benchmark(node: Node, shared: dict[str, Node]) -> Benchmark:
    own = _table(node, "a benchmark", _KEYS)
    for key in ("name", "target"):
        if key not in own:
            raise node.error(f"this benchmark has no {key}")
    keys = {key: each for key, each in (shared | own).items() if each.value is not None}
    params = _table(own.get("params"), "params")
    settings = _table(shared.get("settings"), "settings", list(KNOBS))
    settings |= _table(own.get("settings"), "settings", list(KNOBS))
    repeats = keys.get("repeats", Node(str(REPEATS), ""))
    given = _text(repeats, "repeats")
    try:
        processes = count("repeats", given, MAX_REPEATS)
    except InputError as error:
        raise repeats.error(error) from None
    nested = {f"params.{k}": v for k, v in params.items()}
    nested |= {f"settings.{k}": v for k, v in settings.items()}
    return Benchmark(
        name=_text(own["name"], "name"),
        target=_values(own["target"], "target"),
        params={name: _values(each, name, "None") for name, each in params.items()},
        settings={name: _values(each, name, "stock") for name, each in settings.items()},
        combinations=_combinations(keys.get("combinations")),
        optional=_is_on(keys.get("optional"), "optional"),
        phase=_values(keys["phase"], "phase") if "phase" in keys else None,
        device=_text(keys["device"], "device") if "device" in keys else None,
        backend=_text(keys["backend"], "backend") if "backend" in keys else None,
        repeats=processes,
        places={key: each.place for key, each in (keys | nested).items()},
    )


def _with(node: Node, path: Sequence[str], value: Node) -> Node:
    if not path:
        return value
    if len(path) > 2 or (len(path) == 2) != (path[0] in _TABLES):
        raise value.error("write NAME.params.KEY=, NAME.settings.KNOB= or NAME.repeats=")
    table = _table(node, "what it changes")
    if len(path) == 2:
        value = Node(_table(table.get(path[0]), path[0]) | {path[1]: value}, value.place)
    return Node(table | {path[0]: value}, node.place)


def _overridden(entries: list[Node], assignment: str) -> list[Node]:
    """Return the benchmark entries with one ``--set`` assignment applied.

    ``NAME.key=value`` changes one benchmark, and ``key=value`` changes all of them.
    """
    path, equals, text = (part.strip() for part in assignment.partition("="))
    place = f"--set {shown(assignment)}"
    if not (path and equals and text):
        raise InputError(f"{place} is not KEY=VALUE, such as NAME.params.batch=8")
    value = Node(yaml_tree.parse(text, place).value if text[0] == "[" else text, place)
    names = [_table(each, "a benchmark").get("name", value).value for each in entries]
    known = [name for name in names if isinstance(name, str)]
    path = path.removeprefix("benchmarks.")
    chosen = max((n for n in known if path.startswith(f"{n}.")), key=len, default=None)
    keys = path.removeprefix(f"{chosen}." if chosen else "").split(".")
    if keys[0] not in _KEYS[1:]:
        choices = [*_KEYS[1:], *([] if chosen else known)]
        hint = f"; a parameter is {chosen}.params.{keys[0]}" if chosen else ""
        raise value.error(
            f"{unknown('key' if chosen else 'benchmark or key', keys[0], choices)}{hint}"
        )
    return [
        _with(each, keys, value) if chosen in (None, name) else each
        for each, name in zip(entries, names, strict=True)
    ]


def _selected(benchmarks: list[Benchmark], filters: Sequence[str]) -> list[Benchmark]:
    def matches(name: str, pattern: str) -> bool:
        return pattern in name or fnmatchcase(name, pattern)

    names = [each.name for each in benchmarks]
    for pattern in filters:
        if not any(matches(name, pattern) for name in names):
            raise InputError(
                f"--filter matches nothing: {unknown('benchmark', pattern, names[:50])}"
            )
    return [b for b in benchmarks if not filters or any(matches(b.name, p) for p in filters)]


def read(path: Path, name: str, overrides: Sequence[str], filters: Sequence[str]) -> Suite:
    """Read a suite file. ``name`` is the file as the user spelled it, for messages."""
    text = files.read_text(path, _WHAT, MAX_SUITE_BYTES)
    return parse(text, name, path.parent, overrides, filters)


def parse(
    text: str, name: str, folder: Path, overrides: Sequence[str], filters: Sequence[str]
) -> Suite:
    root = yaml_tree.parse(text, name)
    if isinstance(root.value, list):
        root = Node({"benchmarks": root}, root.place)
    if "format" in (top := _table(root, "a suite")):  # a newer format's keys are no typing errors
        files.check_format(name, top["format"].value, _WHAT)
    top = _table(root, "a suite", _TOP_KEYS)
    listed = top.get("benchmarks", root)
    if not (isinstance(entries := listed.value, list) and entries):
        raise listed.error("a suite needs benchmarks: a list, each with a name and a target")
    slurm = _table(top.get("slurm"), "slurm")
    for assignment in overrides:
        if named := re.fullmatch(r"slurm\.(\w+)=(.*)", assignment):
            slurm[named[1]] = Node(named[2], f"--set {shown(assignment)}")
        else:
            entries = _overridden(entries, assignment)
    asked = {key: _text(node, key) for key, node in slurm.items()}
    for key, node in slurm.items():
        try:
            Cluster.parse({key: asked[key]})
        except InputError as error:
            raise node.error(error) from None
    shared = {key: top[key] for key in _SHARED if key in top}
    by_name: dict[str, Benchmark] = {}
    for entry in entries:
        benchmark = _benchmark(entry, shared)
        if (first := by_name.setdefault(benchmark.name, benchmark)) is not benchmark:
            with benchmark.at():
                raise InputError(
                    f"the name {shown(first.name)} is taken on"
                    f" {first.places['name'].rpartition(', ')[2]}:"
                    f" rename one, as in {shown(first.name + '-2')}"
                )
    return Suite(name, folder, _selected(list(by_name.values()), filters), asked)
