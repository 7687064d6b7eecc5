"""Fusing a stretch's recorded operations into jobs for the C kernels.

Each fusion group becomes one job, and some neighbouring jobs are then merged.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...kernels._native import jobs, pixels
from ...kernels._native.jobs import Operation
from . import groups
from .formulas import TooLong, formula_of
from .groups import FusionGroup, Member, Readers, Rows
from .recording import Recording
from .sizes import Size
from .strides import CHANNELS_LAST, count_of, dense_strides, same_strides
from .values import Address, Buffer, Elementwise, KernelCall, Value, address_of

_MOST_MEMBERS = 16
# An inverted residual block is one job if its rows have this many pixels, and its 1x1 filters at
# most this many values. Smaller images stay in the cache anyway, and larger filters would not.
_LEAST_BLOCK_WIDTH = 12
_MOST_BLOCK_WEIGHTS = 1 << 15


@dataclass
class FusedJob:
    """One call of a C kernel in a stretch's program, with the operations fused into it.

    ``fields`` fill the C structure ``kind``. A pointer among them is an ``Address``.
    """

    kind: type[ctypes.Structure]
    fields: dict[str, Any]
    work: Size
    head: KernelCall | None = None
    result: Buffer | None = None  # its only result, if that is contiguous rows of float32
    # Its finish and a formula without operands, if those can stand for its epilogue.
    closed_epilogue: dict[str, Any] | None = None


class _JobBuilder:
    """Turns the operations recorded for a stretch of a graph into jobs for the C kernels.

    To combine scales and shifts, it may record more operations, which run before the main ones.
    """

    def __init__(self, recording: Recording, readers: Readers) -> None:
        self._recording = recording
        self._readers = readers

    def _stored(self, members: Sequence[Member], *others: Buffer) -> set[Buffer]:
        """Return the result buffers that are read outside ``members``, and so must be stored.

        ``members`` are the elementwise operations that are fused into one job.
        """
        inside = {member.operation for member in members}
        results = [*others, *(member.result.value.buffer for member in members)]
        return {buffer for buffer in results if self._readers[buffer] - inside}

    def _early(self, operation: Operation, one: Value, other: Value) -> Value:
        result = self._recording.apply(operation, one, other, early=True)
        self._readers[result.buffer].add(None)
        return result

    def _absorb(self, finish: dict[str, Any], member: Member, group: FusionGroup) -> bool:
        """Fold an elementwise operation into ``finish`` if it fits, and return whether it did.

        ``finish`` holds the fields of a kernel's fixed epilogue: scale, shift, residual and clamp.
        """
        operation = member.operation.operation
        others = [each for each in member.sources if not isinstance(each, Buffer)]
        if "low" in finish or member.result.value.dtype is not torch.float32:
            return False
        if operation is Operation.CLAMP:
            finish["low"], finish["high"] = member.operation.constants
            return True
        other = others[0] if len(others) == 1 else None
        if "residual" in finish or operation not in (Operation.ADD, Operation.MULTIPLY):
            return False
        if not isinstance(other, Rows) or other.value.dtype is not torch.float32:
            return False
        if other.is_one_row and other.value.buffer.is_early:
            vector = other.value.laid((group.columns,), (1,))
            name = "shift" if operation is Operation.ADD else "scale"
            if name == "scale" and "shift" in finish:
                finish["shift"] = self._early(operation, finish["shift"], vector)
            finish[name] = (
                self._early(operation, finish[name], vector) if name in finish else vector
            )
            return True
        is_alike = len(other.axes) < 2 and all(step == group.columns for _, step in other.axes)
        if operation is Operation.ADD and is_alike and other.column_stride == 1:
            finish["residual"] = other.value
            return True
        return False

    def _finish_of(self, group: FusionGroup, sums: Rows) -> tuple[dict[str, Any], Rows, int]:
        """Fold a group's leading elementwise operations into its kernel's fixed epilogue.

        Return the fields of that ``jobs.Finish``, its result, and how many operations were folded.
        """
        finish: dict[str, Any] = {}
        count = 0
        for member in group.members:
            is_sole_use = self._readers[sums.value.buffer] == {member.operation}
            is_next = is_sole_use and member.result.value.buffer in group.computed
            if not (is_next and self._absorb(finish, member, group)):
                break
            sums, count = member.result, count + 1
        for value in finish.values():
            if isinstance(value, Value):  # it may have been read only by what is now in the finish
                self._readers[value.buffer].add(group.head)
        pointed = {k: address_of(v) if isinstance(v, Value) else v for k, v in finish.items()}
        return {"low": -math.inf, "high": math.inf} | pointed, sums, count

    def _closed(
        self, group: FusionGroup, rest: Sequence[Member], sums: Rows
    ) -> dict[str, Any] | None:
        """Return the elementwise operations ``rest`` as a formula that loads no tensor, or None.

        The formula takes only the kernel's result, ``sums``, and must give one float32 result.
        """
        if not rest:
            return {}
        last = rest[-1].result.value.buffer
        has_operands = any(isinstance(each, Rows) for member in rest for each in member.sources)
        is_alone = self._stored(rest, sums.value.buffer) == {last} and last in group.computed
        if has_operands or not is_alone or last.dtype is not torch.float32:
            return None
        return formula_of(rest, (), sums)

    def _with_epilogue(self, head: KernelCall, group: FusionGroup) -> tuple[FusedJob, int]:
        """Return a kernel's job, and how many of the group's elementwise operations it fuses."""
        job = FusedJob(head.job, dict(head.fields), head.work, head, head.result.buffer)
        if head.job not in groups.WITH_A_FINISH:
            job.fields.setdefault("output", address_of(head.result))
            return job, 0
        sums = Rows(head.result, [(group.rows, group.columns)], 1)
        finish, sums, count = self._finish_of(group, sums)
        rest = group.members[count:]
        closed = None if head.job is jobs.Winograd and rest else self._closed(group, rest, sums)
        if closed is None and head.job not in groups.WITH_A_FORMULA:
            rest, closed = [], {}
        last = rest[-1].result if rest else sums
        job.result = None if closed is None else last.value.buffer
        job.closed_epilogue = None if closed is None else {"finish": finish, "formula": closed}
        job.fields["finish"] = finish
        if rest and head.job in groups.WITH_A_FORMULA:
            job.fields["formula"] = formula_of(rest, self._stored(rest, sums.value.buffer), sums)
        else:
            job.fields |= {"output": address_of(last.value)} | ({"formula": closed} if rest else {})
        return job, count + len(rest)

    def _next_job(
        self, operations: Sequence[Elementwise | KernelCall], start: int
    ) -> tuple[FusedJob, int]:
        most = _MOST_MEMBERS
        while True:
            group = groups.next_group(operations, start, most)
            try:
                if group.head:
                    job, count = self._with_epilogue(group.head, group)
                    return job, 1 + count
                formula = formula_of(group.members, self._stored(group.members))
            except TooLong:
                most = len(group.members) - 1
                continue
            fields = {"rows": group.rows, "columns": group.columns, "formula": formula}
            work = group.rows * group.columns * pixels.WORK_FOR_A_VALUE
            return FusedJob(jobs.Rowwise, fields, work), len(group.members)

    def jobs_of(self, operations: Sequence[Elementwise | KernelCall]) -> list[FusedJob]:
        found: list[FusedJob] = []
        start = 0
        while start < len(operations):
            job, count = self._next_job(operations, start)
            start += count
            if found and self._feeds_only(found[-1], job) and (both := _joined(found[-1], job)):
                found[-1] = both
            else:
                found.append(job)
        return found

    def _feeds_only(self, first: FusedJob, second: FusedJob) -> bool:
        """Return whether the second job is the first's only reader, and reads all its result."""
        if not (first.result and first.head and second.head and "input" in second.fields):
            return False
        images = second.head.reads[0]
        is_all = images.buffer is first.result and count_of(images.sizes) == first.result.count
        return bool(
            is_all
            and self._readers[first.result] == {second.head}
            and second.fields.get("finish", {}).get("residual", (None,))[0] is not first.result
            and images.sizes == first.head.result.sizes
            and same_strides(
                images.sizes, images.strides, dense_strides(images.sizes, CHANNELS_LAST)
            )
        )


def _as_pointwise(job: FusedJob) -> dict[str, Any] | None:
    """Return the fields that merge a 1x1 convolution into a grouped convolution's job.

    Return None if ``job`` is not a 1x1 convolution, or if merging it would not be faster.
    """
    if job.kind is not jobs.Im2col or not (job.head and job.closed_epilogue):
        return None
    shape = job.head.facts["shape"]
    if not job.head.facts["is_pointwise"] or math.prod(shape.weight) > _MOST_BLOCK_WEIGHTS:
        return None
    if job.fields["window"]["output_width"] < _LEAST_BLOCK_WIDTH:
        return None
    weight = job.fields["filters"]["data"]
    return {"weight": weight, "filters": shape.weight[0], **job.closed_epilogue}


def _halves(window: dict[str, Any], images: dict[str, Any]) -> bool:
    numbers = [window[name] for name in ("height", "width", "stride_y", "stride_x")]
    sizes = [(window[f"output_{name}"], images[name] // 2) for name in ("height", "width")]
    is_unpadded = window["padding_y"] == window["padding_x"] == 0
    return numbers == [2] * 4 and is_unpadded and all(own == half for own, half in sizes)


def _joined(first: FusedJob, second: FusedJob) -> FusedJob | None:
    """Merge a job with the next one, which reads its result.

    Return None if they cannot be merged.
    """
    work = first.work + second.work
    if first.kind is jobs.Winograd and second.kind is jobs.Pooling:
        is_largest = second.fields["kind"] is jobs.PoolingKind.LARGEST
        if is_largest and _halves(second.fields["window"], second.fields["input"]):
            changed = {
                "finish": first.fields["finish"] | {"pool": 1},
                "output": second.fields["output"],
            }
            return FusedJob(first.kind, first.fields | changed, work, first.head)
    elif second.kind is jobs.Grouped and (layer := _as_pointwise(first)):
        if "residual" not in layer["finish"]:
            fields = second.fields | {"input": first.fields["input"], "expansion": layer}
            return FusedJob(second.kind, fields, work, second.head, second.result)
    elif first.kind is jobs.Grouped and (layer := _as_pointwise(second)) and not layer["formula"]:
        fields = first.fields | {"output": second.fields["output"], "projection": layer}
        return FusedJob(first.kind, fields, work, first.head)
    return None


def fused(recording: Recording, outputs: Iterable[Buffer]) -> list[FusedJob]:
    """Fuse a stretch's recorded operations into the jobs that compute ``outputs``, in order."""
    readers = groups.readers_of_outputs(outputs)
    fusing = _JobBuilder(recording, readers)
    main = fusing.jobs_of(groups.needed(recording.operations, readers))
    return [*fusing.jobs_of(groups.needed(recording.early, readers)), *main]


def addresses_in(fields: Any) -> Iterable[Address]:
    if isinstance(fields, Address):
        yield fields
    elif isinstance(fields, dict | list):
        for each in fields.values() if isinstance(fields, dict) else fields:
            yield from addresses_in(each)
