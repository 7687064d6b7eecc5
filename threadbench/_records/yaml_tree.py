"""YAML as plain text, lists and mappings that know their lines. No tag is ever acted on.

A scalar stays text, since only its reader knows its type. So ``"8"`` is ``8``, and ``no`` and
``1:30`` are not turned into False and 90.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from threadbench._errors import InputError, shown

MAX_DEPTH = 32
MAX_NODES = 200_000  # with every alias counted as all that it stands for
_NULLS = ("", "~", "null", "Null", "NULL")
_HARMLESS_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool")}


@dataclass(frozen=True)
class Node:
    value: str | list[Node] | dict[str, Node] | None
    place: str  # such as "suite.yaml, line 3"

    def error(self, problem: object) -> InputError:
        return InputError(f"{self.place}: {problem}")


class _Reader:
    def __init__(self, events: Iterator[Any], name: str) -> None:
        self._events, self._name, self._nodes = events, name, 0
        self._anchors: dict[str, tuple[Node, int]] = {}

    def node(self, event: Any, depth: int = 0) -> Node:
        here, before = Node(None, f"{self._name}, line {event.start_mark.line + 1}"), self._nodes
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise here.error(f"no anchor {shown(event.anchor)} is complete before this alias")
            found, size = self._anchors[event.anchor]
            self._count(size, here)
            return found
        self._count(1, here)
        if depth > MAX_DEPTH:
            raise here.error(f"it is nested too deeply: the limit is {MAX_DEPTH} levels")
        if event.tag and event.tag not in _HARMLESS_TAGS:
            raise here.error(f"the tag {shown(event.tag)} is not allowed: a suite is plain data")
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in _NULLS
            found = Node(None if is_null else event.value, here.place)
        elif isinstance(event, yaml.SequenceStartEvent):
            found = Node(list(self._children(depth)), here.place)
        else:
            found = Node(self._mapping(self._children(depth)), here.place)
        if event.anchor:
            self._anchors[event.anchor] = found, self._nodes - before
        return found

    def _count(self, nodes: int, where: Node) -> None:
        self._nodes += nodes
        if self._nodes > MAX_NODES:
            raise where.error(f"with its aliases expanded it has over {MAX_NODES:,} values")

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self.node(event, depth + 1)

    def _mapping(self, children: Iterator[Node]) -> dict[str, Node]:
        found: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key in children:
            value = next(children)
            if not isinstance(key.value, str):
                raise key.error("a key must be a word")
            if key.value in found:
                raise key.error(f"the key {shown(key.value)} is given twice: keep one")
            if key.value != "<<":
                found[key.value] = Node(value.value, key.place)
                continue
            for source in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(source.value, dict):
                    raise key.error("<< merges a mapping, or a list of them")
                merged = source.value | merged
        return merged | found


def parse(text: str, name: str) -> Node:
    events = iter(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    try:
        documents = (each for each in events if isinstance(each, yaml.DocumentStartEvent))
        if next(documents, None) is None:
            return Node(None, name)
        found = _Reader(events, name).node(next(events))
        if second := next(documents, None):
            raise InputError(f"{name}, line {second.start_mark.line + 1}: a second document begins")  # type: ignore[union-attr]
        return found
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from None
