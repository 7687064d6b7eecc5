"""Serialising a stretch's jobs for the C code, with gaps for each call's sizes and addresses."""

from __future__ import annotations

import ctypes
import dataclasses
import itertools
import operator
import threading
from array import array
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...kernels._native import convolution, jobs, team
from ...kernels._shape import Shape
from . import arena
from .fusion import FusedJob, addresses_in
from .sizes import Size, Source, Symbol
from .values import Address, Buffer

_WORD = 8  # bytes of every size and pointer
_PLANNED = ("tile", "blocks", "panel", "depth", "packing")


class Steps:
    """A stretch's jobs as the bytes that C runs, with the places of numbers that vary by call."""

    def __init__(self) -> None:
        self.count = 0
        self.numbers: dict[str, int] = {}  # their names in the source, in the order of ``run``'s
        self._bytes = bytearray()
        self._gaps: dict[int, list[int]] = {}  # for each number, the words that it goes into
        self._copies = threading.local()

    def append(self, kind: type[ctypes.Structure], fields: dict[str, Any], threads: Size) -> None:
        self.count += 1
        header = {"kernel": jobs.KERNELS[kind], "threads": threads}
        for own, values in ((jobs.Step, header), (kind, fields)):
            structure = own()
            self._fill(structure, len(self._bytes), values)
            self._bytes += bytes(structure)

    def _fill(self, target: Any, start: int, values: dict[str, Any] | list[Any]) -> None:
        is_array = isinstance(values, list)
        for key, value in enumerate(values) if isinstance(values, list) else values.items():
            is_nested = isinstance(value, dict | list)
            if not is_nested and type(value) is not Symbol:
                target.__setitem__(key, value) if is_array else setattr(target, str(key), value)
                continue
            if is_array:
                place = start + int(key) * ctypes.sizeof(target) // len(target)
            else:
                place = start + getattr(type(target), str(key)).offset
            if is_nested:
                self._fill(target[key] if is_array else getattr(target, str(key)), place, value)
            else:
                which = self.numbers.setdefault(value.name, len(self.numbers))
                self._gaps.setdefault(which, []).append(place // _WORD)

    def run(self, numbers: Sequence[int], work: int) -> None:
        """Fill in this call's numbers and run the steps.

        Each calling thread fills its own copy, in which most numbers, such as the addresses of
        weights, are still right from its last call.
        """
        own = vars(self._copies)
        words = own.get("words") or own.setdefault("words", array("q", self._bytes))
        # If this is interrupted, the next call finds no numbers and fills in everything.
        changed = map(operator.ne, numbers, own.pop("numbers", None) or itertools.repeat(None))
        for which in itertools.compress(range(len(numbers)), changed):
            for place in self._gaps[which]:
                words[place] = numbers[which]
        own["numbers"] = numbers
        team.run_steps(words.buffer_info()[0], self.count, team.threads_for(work))


def _winograd_plan(shape: Shape, is_last: bool) -> Any:
    """Return a function that plans a Winograd job on each call.

    The plan depends on the sizes, the thread count and the weight, so it cannot be fixed in the
    program.
    """
    layout = torch.channels_last if is_last else torch.contiguous_format

    def plan(sizes: tuple[int, ...], weight: Tensor | None) -> tuple[Any, ...]:
        own = shape if sizes == shape.input else dataclasses.replace(shape, input=sizes)
        threads = team.threads_for(own.multiply_adds)
        job, packed = convolution.WINOGRAD.forward_plan(own, weight, layout, threads)
        address = 0 if packed is None else packed.data_ptr()
        return *(getattr(job, name) for name in _PLANNED), address, threads, packed

    return plan


def _resolved(fields: Any, starts: dict[Buffer, Size]) -> Any:
    if isinstance(fields, Address):
        return starts[fields.buffer] + fields.offset * fields.buffer.dtype.itemsize
    if isinstance(fields, dict):
        return {name: _resolved(each, starts) for name, each in fields.items()}
    return [_resolved(each, starts) for each in fields] if isinstance(fields, list) else fields


def write(source: Source, found: Sequence[FusedJob]) -> None:
    """Add the source lines that run these jobs. Each input and output already has a variable."""
    if not found:
        return
    used = [list(dict.fromkeys(each.buffer for each in addresses_in(job.fields))) for job in found]
    tensors = {
        each: source.symbol(f"{each.tensor}.data_ptr()")
        for own in used
        for each in own
        if each.tensor
    }
    source.guard(f"all({list(tensors.values())})")  # memory may have been freed under a tensor
    offsets, size = arena.plan([[each for each in own if not each.tensor] for own in used])
    source.lines.append(f"arena = {source.constant(arena.memory_for)}({size})")
    base = source.symbol("arena.address")
    starts: dict[Buffer, Size] = {buffer: base + at for buffer, at in offsets.items()} | tensors
    steps = Steps()
    for number, job in enumerate(found):
        fields, threads = _resolved(job.fields, starts), 0
        if job.kind is jobs.Winograd and job.head:
            facts = job.head.facts
            plan = source.constant(_winograd_plan(facts["shape"], facts["is_last"]))
            source.lines.append(
                f"plan{number} = {plan}({job.head.reads[0].sizes}, {facts['weight']})"
            )
            names = (*_PLANNED, "packed", "threads")
            fields |= {name: source.symbol(f"plan{number}[{at}]") for at, name in enumerate(names)}
            threads = fields.pop("threads")
        steps.append(job.kind, fields, threads)
    work = sum(job.work for job in found)
    source.lines.append(f"{source.constant(steps)}.run([{', '.join(steps.numbers)}], {work})")
