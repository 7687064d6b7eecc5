"""Many results as a page: each benchmark over time on each machine, and where it shifted."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from threadbench._records.schema import Document, Environment, Row
from threadbench._report import machine, tables, text
from threadbench._report.page import Chart, Dot, Page, Section, Table
from threadbench._report.pages.comparison import sides
from threadbench._settings.values import spell_all
from threadbench._stats.shifts import shifts
from threadbench._stats.unpaired import DRIFT


@dataclass(frozen=True)
class _Run:
    """One result file's time for a row."""

    file: str
    created: datetime
    commit: str
    seconds: float

    def __str__(self) -> str:
        return self.commit or self.file


def _when(document: Document) -> datetime | None:
    try:
        moment = datetime.fromisoformat(document.created)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _own_rows(document: Document) -> Iterator[Row]:
    """Yield the measured rows, except those of an old revision or copied from other results."""
    asked = document.asked
    for row in () if asked.saved else document.rows:
        is_old = asked.commits and row.label == sides(document)[0]
        if row.status == "ok" and not is_old:
            yield row


def _variant(document: Document, row: Row) -> str:
    """Describe a row's settings, in the same words whichever command measured it."""
    if row.label in ("tuned", "threads"):
        return row.label
    is_second = row.label == sides(document)[1]
    targets = document.asked.targets
    other = targets[1] if is_second and targets[1:] else ""
    return f"{other and f'as {other}'} {spell_all(row.settings)}".strip()


def _machine_name(place: Environment) -> str:
    gpus = dict.fromkeys(gpu.name for gpu in place.machine.gpus)
    return ", ".join([machine.name(place.machine), *gpus])


def _series(results: Sequence[tuple[datetime, str, Document]]) -> dict[tuple[str, str], list[_Run]]:
    runs: dict[Hashable, list[_Run]] = {}
    firsts: dict[Hashable, tuple[Row, str, str]] = {}
    for created, file, document in results:
        machines = {key: _machine_name(each) for key, each in document.environments.items()}
        for row in _own_rows(document):
            variant = _variant(document, row)
            where = machines[row.environment]
            point = row.workload, frozenset(row.params.items()), row.phase, row.backend, row.device
            commit = (document.environments[row.environment].commit or "")[:10]
            firsts.setdefault((point, variant, where), (row, variant, where))
            run = _Run(file, created, commit, row.seconds or 0)
            runs.setdefault((point, variant, where), []).append(run)
    names = tables.titles([replace(row, variant=None) for row, _, _ in firsts.values()])
    return {
        (f"{name} {variant}".strip(), where): runs[key]
        for name, (key, (_, variant, where)) in zip(names, firsts.items(), strict=True)
    }


def _change(ratio: float) -> str:
    return f"{max(ratio, 1 / ratio):.2f}× {'slower' if ratio > 1 else 'faster'}"


def _chart(title: str, runs: list[_Run], moves: list[tuple[int, float]]) -> Chart:
    # Runs are spaced evenly if dates would pile most of them on one spot.
    dates = [run.created.timestamp() for run in runs]
    by_date = dates[-1] - dates[0] > 3 * 86400
    xs = dates if by_date else list(range(1, len(runs) + 1))
    dots = [
        Dot(x, run.seconds, f"{run}, {str(run.created)[:16]}: {text.seconds(run.seconds)}")
        for x, run in zip(xs, runs, strict=True)
    ]
    marks = [(xs[at], str(runs[at])[-24:]) for at, _ in moves]
    axis = ("", "date") if by_date else ("run", "linear")
    return Chart(title, axis[0], "seconds a call", {"": dots}, axis[1], marks=marks)


def _files(results: Sequence[tuple[datetime, str, Document]]) -> Table:
    def line(created: datetime, file: str, document: Document) -> list[str]:
        place = list(document.environments.values())[-1:]
        return [
            f"{created:%Y-%m-%d %H:%M}",
            file,
            document.kind if document.complete else f"{document.kind} (unfinished)",
            document.asked.target or "",
            "".join((each.commit or "")[:10] for each in place),
            "".join(map(_machine_name, place)),
            str(len(document.rows)),
        ]

    heading = ["created", "file", "kind", "target", "commit", "machine", "rows"]
    return Table(heading, [line(*each) for each in reversed(results)], left=range(6))


def page(results: Mapping[str, Document], problems: Sequence[str], with_charts: bool) -> Page:
    dates = {file: _when(document) for file, document in results.items()}
    dated = sorted((date, file, results[file]) for file, date in dates.items() if date)
    problems = [*problems, *(f"{file} has no date" for file, date in dates.items() if not date)]
    series = _series(dated)
    machines = {where for _, where in series}
    moved = []
    latest = []
    charts = []
    for (name, where), runs in series.items():
        moves = shifts([run.seconds for run in runs])
        where = where if len(machines) > 1 else ""
        moved += [
            [
                f"{runs[at].created:%Y-%m-%d}",
                name,
                where,
                _change(ratio),
                str(runs[at - 1]),
                str(runs[at]),
            ]
            for at, ratio in moves
        ]
        ends = (text.seconds(runs[at].seconds) for at in (0, -1))
        latest.append([name, where, str(len(runs)), *ends, str(len(moves) or "")])
        if with_charts and len(runs) > 1:
            charts.append(_chart(f"{name} on {where}" if where else name, runs, moves))
    charts.sort(key=lambda chart: not chart.marks)
    counts = (len(dated), "result"), (len(series), "benchmark"), (len(machines), "machine")
    heading = ["date", "benchmark", "machine", "shift", "last before", "first after"]
    rule = f"A shift is a new level that is over {DRIFT:.0%} away and holds for two runs or more."
    shifted = Table(heading, sorted(moved, key=lambda line: line[0], reverse=True), left=range(6))
    listed = Table(
        ["benchmark", "machine", "runs", "first", "latest", "shifts"], latest, left={0, 1}
    )
    return Page(
        f"{text.plural(len(moved), 'shift') if moved else 'No shift'} in"
        f" {', '.join(text.plural(*each) for each in counts)}.",
        [
            Section("", [f"Skipped: {problem}" for problem in problems]),
            Section("Shifts", [shifted, rule] if moved else [rule]),
            Section("Over time", charts),
            Section("Benchmarks", [listed] if latest else []),
            Section("Results", [_files(dated)] if dated else []),
        ],
    )
