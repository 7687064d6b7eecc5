"""YAML as plain text, lists and mappings that know their lines. No tag is ever acted on.

A scalar stays text, since only its reader knows its type. So ``"8"`` is ``8``, and ``no`` and
``1:30`` are not turned into False and 90.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.resolver import Resolver

from threadbench._errors import InputError, shown

MAX_DEPTH = 32
MAX_NODES = 200_000  # with every alias counted as all that it stands for
_HARMLESS_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool")}


@dataclass(frozen=True)
class Node:
    """A value with its place in the file."""

    value: str | list[Node] | dict[str, Node] | None
    place: str  # such as "suite.yaml, line 3"

    def error(self, problem: object) -> InputError:
        return InputError(f"{self.place}: {problem}")


class _Composer(Composer, Resolver):
    """PyYAML's tree builder on its fastest parser, with limits that it checks as it goes."""

    def __init__(self, text: str, name: str) -> None:
        Composer.__init__(self)
        Resolver.__init__(self)
        parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text)
        self.check_event = parser.check_event
        self.peek_event = parser.peek_event
        self.get_event = parser.get_event
        self._name = name
        self._depth = self._nodes = 0

    def _at(self, marked: yaml.Node | yaml.Event) -> Node:
        assert marked.start_mark is not None
        return Node(None, f"{self._name}, line {marked.start_mark.line + 1}")

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if self._depth > MAX_DEPTH:
            raise self._at(event).error(f"it is nested too deeply: the limit is {MAX_DEPTH} levels")
        if isinstance(event, yaml.AliasEvent):
            if not getattr(self.anchors.get(event.anchor or ""), "end_mark", None):
                raise self._at(event).error(
                    f"no anchor {shown(event.anchor)} is complete before this alias"
                )
        elif event.tag and event.tag not in _HARMLESS_TAGS:
            raise self._at(event).error(
                f"the tag {shown(event.tag)} is not allowed: a suite is plain data"
            )
        else:
            self.anchors.pop(event.anchor, None)  # YAML lets a name be used again
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def plain(self, node: yaml.Node) -> Node:
        here = self._at(node)
        self._nodes += 1
        if self._nodes > MAX_NODES:
            raise here.error(f"with its aliases expanded it has over {MAX_NODES:,} values")
        if isinstance(node, yaml.MappingNode):
            return Node(_mapping((self.plain(k), self.plain(v)) for k, v in node.value), here.place)
        if isinstance(node, yaml.SequenceNode):
            return Node([self.plain(each) for each in node.value], here.place)
        return here if node.tag.endswith(":null") else Node(node.value, here.place)


def _mapping(items: Iterable[tuple[Node, Node]]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in items:
        if not isinstance(key.value, str):
            raise key.error("a key must be a word")
        if key.value in own:
            raise key.error(f"the key {shown(key.value)} is given twice: keep one")
        if key.value != "<<":
            own[key.value] = Node(value.value, key.place)
            continue
        for source in value.value if isinstance(value.value, list) else [value]:
            if not isinstance(source.value, dict):
                raise key.error("<< merges a mapping, or a list of them")
            merged = source.value | merged
    return merged | own


def parse(text: str, name: str) -> Node:
    try:
        composer = _Composer(text, name)
        root = composer.get_single_node()
        return composer.plain(root) if root else Node(None, name)
    except RecursionError:  # through a long chain of aliases
        raise InputError(f"{name}: with its aliases expanded it is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{name}{line}: not valid YAML: {problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from None
