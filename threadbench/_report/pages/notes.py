"""What a reader must know beside the figures: failures, gaps, unverified knobs and warnings."""

from __future__ import annotations

from threadbench._records.schema import Document, Missing, Row
from threadbench._report import setups, tables, text

_MOST_LINES = 12


def _without_figures(document: Document) -> list[str]:
    """Return notes on the failed and skipped rows, with one line for each reason."""
    groups: dict[tuple[str, str, str, str], list[Row]] = {}
    points: dict[str, list[dict[str, object]]] = {}
    for row in document.rows:
        points.setdefault(row.workload, []).append(dict(row.params))
        if row.status != "ok":
            key = row.status, row.workload, row.label, row.reason or ""
            groups.setdefault(key, []).append(row)
    notes: list[str] = []
    for (status, workload, label, reason), rows in sorted(groups.items(), key=lambda g: g[0][0]):
        if len(notes) == _MOST_LINES:
            return [*notes, f"... and {len(groups) - _MOST_LINES} more reasons, in the rows."]
        at = text.where((row.params for row in rows), points[workload])
        name = f"{workload} " if len(points) > 1 else ""
        what = f"{name}{label} {'/'.join(tables.phases(rows))}{f' at {at}' if at else ''}"
        notes.append(f"{status.capitalize()}: {what}: {reason}")
    return notes


def _gaps(missing: list[Missing], rows: list[Row]) -> str:
    if names := list(dict.fromkeys(each.workload for each in missing if each.workload)):
        listed = ", ".join(names[:_MOST_LINES]) + (" and more" if len(names) > _MOST_LINES else "")
        if any(each.phase == "all" for each in missing):  # whose points have not been counted
            return listed
        return f"{text.plural(len(missing), 'point')} of {listed}"
    every = [each.params for each in rows] + [each.params for each in missing]
    gaps: dict[str, list[str]] = {}
    for phase in dict.fromkeys(each.phase for each in missing):
        at = text.where((each.params for each in missing if each.phase == phase), every)
        gaps.setdefault(at, []).append(phase)
    return "; ".join(f"{'/'.join(phases)} {at}".strip() for at, phases in gaps.items())


def _missing_kernels(document: Document) -> list[str]:
    """Return a note that the compiled kernels are missing, if some row could have used them."""
    places = {
        row.environment for row in document.rows if row.backend == "torch" or "conv" in row.settings
    }
    kernels = (each.kernels for key, each in document.environments.items() if key in places)
    return [
        "The compiled kernels are missing, so conv=winograd is slower and fuse is off:"
        f" {each.reason}." + (f" To get them: {each.remedy}." if each.remedy else "")
        for each in dict.fromkeys(kernels)
        if each and each.reason
    ]


def lines(document: Document) -> list[str]:
    notes = _without_figures(document)
    readings = [each for row in document.rows for each in row.observed]
    if unverified := sorted({each.knob for each in readings if each.value is None}):
        names = ", ".join(unverified)
        notes.append(f"Unverified, because no loaded library reports the setting: {names}.")
    if tf32 := {each.library: each.value for each in readings if each.knob == "tf32"}:
        states = (f"{'on' if on else 'off'} in {name}" for name, on in tf32.items())
        notes.append(f"TF32 on the GPU: {', '.join(states)}.")
    notes += _missing_kernels(document) + setups.load_warning(document)
    if document.missing:
        notes.append(f"Not measured: {_gaps(document.missing, document.rows)}.")
    return notes + document.warnings
