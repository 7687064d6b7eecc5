"""What a sweep or a suite's run found, in a line or two."""

from __future__ import annotations

from collections import Counter
from statistics import geometric_mean

from threadbench._records.schema import Document, Row
from threadbench._report import scaling, setups, tables, text
from threadbench._settings.catalogue import THREAD_KNOBS


def _mean_ratio(rows: list[Row]) -> float:
    return geometric_mean(row.speedup.ratio for row in rows if row.speedup)


def _by_phase(rows: list[Row]) -> str:
    groups = {phase: [row for row in rows if row.phase == phase] for phase in tables.phases(rows)}
    return ", ".join(
        f"{text.figures(_mean_ratio(own), 2)}× {phase}" for phase, own in groups.items()
    )


def _threads_alone(document: Document, tuned: list[Row]) -> str:
    rows = [row for row in document.rows if row.label == "threads" and row.speedup]
    rows += [row for row in tuned if row.settings.keys() <= set(THREAD_KNOBS)]
    tried = [t for t in document.trials if t.settings.keys() <= set(THREAD_KNOBS)]
    if any(row.speedup and row.speedup.verdict == "faster" for row in rows):
        every = [row.params for row in document.rows]
        at = text.where((row.params for row in rows), every)
        return f"Thread counts alone give {_by_phase(rows)}{f' ({at})' if at else ''}."
    if rows:
        return f"Thread counts alone give no confirmed gain ({_by_phase(rows)})."
    if tried:
        return f"Thread counts alone showed no clear gain in {text.plural(len(tried), 'trial')}."
    return "Thread counts alone were not tried."


def _tuned_conclusion(document: Document, name: str) -> list[str]:
    tuned = [row for row in document.rows if row.label == "tuned" and row.speedup]
    faster = [row for row in tuned if row.speedup and row.speedup.verdict == "faster"]
    if not tuned:
        ran = any(row.label == "stock" and row.status == "ok" for row in document.rows)
        return [f"{name}: {'nothing beats stock' if ran else 'stock did not run: no speedup'}."]
    if faster:
        sure = f"geometric means; {len(faster)} of {len(tuned)} rows are surely faster"
        first = f"{name}: tuned is {_by_phase(tuned)} ({sure})."
    elif _mean_ratio(tuned) > 1.05:
        first = f"{name}: tuned looks {_by_phase(tuned)}, but no gain is confirmed yet."
    else:
        first = f"{name}: nothing beats stock. Measured again, the winners gave {_by_phase(tuned)}."
    return [first, _threads_alone(document, tuned)]


def conclusion(document: Document) -> list[str]:
    rows = [row for row in document.rows if row.status == "ok"]
    name = str(document.asked.target or (document.rows[0].workload if document.rows else "The run"))
    if not rows:
        return [f"{name}: nothing was measured."]
    if document.kind == "run":
        counts = Counter(row.status for row in document.rows if row.status != "ok")
        benchmarks = text.plural(len({row.workload for row in rows}), "benchmark")
        rest = "".join(f", {number} {status}" for status, number in counts.items())
        return [f"{name}: {text.plural(len(rows), 'row')} measured in {benchmarks}{rest}."]
    if setups.applies(document):
        return [setups.conclusion(document, name)]
    if scaling.applies(rows) and (line := scaling.conclusion(name, rows)):
        return [line]
    if any(row.label == "tuned" for row in document.rows):
        return _tuned_conclusion(document, name)
    judged = [row for row in rows if row.speedup and row.device == "cpu"]
    if not judged:
        return [f"{name}: {text.plural(len(rows), 'row')} measured."]
    labels = {row.id: row.label for row in rows}
    baseline = labels.get(judged[0].speedup.baseline if judged[0].speedup else "", "the baseline")
    winners = {row.label for row in judged if row.speedup and row.speedup.verdict == "faster"}
    if not winners:
        return [f"{name}: nothing is surely faster than {baseline}."]
    by_label: dict[str, list[Row]] = {}
    for row in judged:
        by_label.setdefault(row.label, []).append(row)
    best = max(sorted(winners), key=lambda label: _mean_ratio(by_label[label]))
    gains = _by_phase(by_label[best])
    return [f"{name}: {best} is fastest, {gains} against {baseline}."]
