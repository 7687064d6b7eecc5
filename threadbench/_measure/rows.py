"""Turning what was measured into a result's rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import median

from msgspec.structs import asdict

from threadbench._measure.messages import Block
from threadbench._measure.turns import Side
from threadbench._records import stats
from threadbench._records.schema import MEMORY, Metric, Reading, Row
from threadbench._settings.settings import stored

_RATES = (("throughput", None, 1), ("gflops", "GFLOP/s", 1e9), ("bandwidth", "GB/s", 1e9))


def call_seconds(side: Side) -> float:
    """The median time of a whole call, whichever of its phases that is."""
    phases = side.blocks[0].samples
    return max(median(s for block in side.blocks for s in block.samples[p]) for p in phases)


def _metrics(side: Side, phase: str, seconds: float, unit: str) -> dict[str, Metric]:
    work = zip(_RATES, side.blocks[-1].work.get(phase, ()), strict=False)
    return {
        name: Metric(float(amount) / seconds / scale, label or unit, "higher")
        for (name, label, scale), amount in work
        if amount
    }


def rows_of(
    sides: Sequence[Side],
    phase: str,
    workload: str,
    is_model: bool,
    row_id: Callable[[Side], str],
) -> list[Row]:
    """A row for each side that has samples or trouble. The first side is the baseline."""
    rows: list[Row] = []
    baseline: list[float] = []
    for side in sides:
        fields: dict[str, object] = {"status": "ok"}
        if side.trouble is not None:
            fields = {"status": side.trouble.status, "reason": side.trouble.reason}
        elif not side.blocks:
            continue
        else:
            # Seven digits are more than any clock gives, and halve the file.
            samples = [[float(f"{s:.7g}") for s in block.samples[phase]] for block in side.blocks]
            seconds = median(sample for process in samples for sample in process)
            medians = [median(process) for process in samples]
            fields |= {
                "observed": [Reading(**each) for each in side.blocks[-1].observed],
                "seconds": seconds,
                "samples": samples,
                "peak_bytes": max(block.peak_bytes for block in side.blocks) or None,
                "metrics": _metrics(side, phase, seconds, "samples/s" if is_model else "items/s"),
            }
            if side is sides[0]:
                baseline = medians
            elif baseline:
                fields["speedup"] = stats.paired(rows[0].id, baseline, medians)
        rows.append(
            Row(
                id=row_id(side),
                environment="e1",
                workload=workload,
                params=side.task.params,
                phase=phase,
                backend="torch" if is_model else None,
                device=side.task.device,
                label=side.label,
                settings=stored(side.task.settings),
                **fields,  # type: ignore[arg-type]
            )
        )
    return rows


def blocks_of(rows: Sequence[Row]) -> list[Block]:
    """The blocks behind the rows that one side has for the phases of one job."""
    first, processes = rows[0], range(len(rows[0].samples))
    work = {
        row.phase: tuple(
            row.metrics[name].value * (row.seconds or 0) * scale if name in row.metrics else None
            for name, _, scale in _RATES
        )
        for row in rows
    }
    peaks = first.metrics[MEMORY].samples if MEMORY in first.metrics else None
    return [
        Block(
            {row.phase: row.samples[at] for row in rows},
            [],
            int(peaks[at]) if peaks else first.peak_bytes or 0,
            [asdict(each) for each in first.observed],
            work,
        )
        for at in processes
    ]
