"""Sampling two sides in rounds, each a fresh pair of processes, until every row is clear."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from threadbench._measure.engine import Engine
from threadbench._measure.messages import MeasureError, Measurement, Turn
from threadbench._measure.rows import measurements_of
from threadbench._measure.turns import TURN_SECONDS, TurnSchedule
from threadbench._records.schema import MEMORY, THROUGHPUT, Metric, Row
from threadbench._records.verdicts import with_metric_speedup
from threadbench._report import text
from threadbench._report.progress import Progress
from threadbench._stats import sequential
from threadbench._stats.ratios import Speedup
from threadbench._studies.case import Case, CaseRun
from threadbench._studies.recorder import SET_UP, Recorder
from threadbench._studies.study import Request
from threadbench._studies.survey import PoolSurvey

MOST_PAIRS = 30
MOST_PAIRS_WITH_BUDGET = 100
_USUAL_SECONDS = 900.0
_PAIRS_IN_ANY_CASE = 6  # without a budget
_MOST_PAIRS_FOR_MEMORY = 10
_TURNS = 9
# With this many rows a round's two processes cost little, so more pairs say more than more turns.
_MANY_ROWS = 100
_TURNS_FOR_MANY_ROWS = 5
_SHORTEST_TURN = 0.004
_TURN_SECONDS_FOR_ALL = 0.05  # with few rows, starting the processes costs more than long turns do
_ROUNDS_IN_HAND = 4
# Without a budget, rows that look unchanged get no more pairs once both of these are reached.
_PATIENT_SECONDS = 60.0
_PATIENT_ROUNDS = 4


def _pairs(case: Case) -> int:
    return min(len(side.measurements) for side in case.sides)


def _own_peaks(measurements: Sequence[Measurement]) -> list[float]:
    """Return each side's peak memory in a pair, corrected for what earlier tasks left behind.

    Only the leftover memory that one process has beyond the other's is subtracted.
    """
    common = min(measurement.carried_bytes for measurement in measurements)
    return [
        max(0, measurement.peak_bytes - measurement.carried_bytes + common)
        for measurement in measurements
    ]


def _logs(first: Sequence[float], second: Sequence[float]) -> list[float]:
    return [math.log(a / b) for a, b in zip(first, second, strict=False)]


def _samples(row: Row, metric: str) -> list[float]:
    return (row.metrics[metric].samples or []) if metric in row.metrics else []


class CompareRun(CaseRun[Case]):
    """Samples a comparison in rounds. Every case that is still unsure gets a pair in each round."""

    save_seconds = 20.0

    def __init__(
        self,
        cases: Sequence[Case],
        engine: Engine,
        recorder: Recorder,
        request: Request,
        progress: Progress,
        pools: PoolSurvey,
        threshold: float,
    ) -> None:
        super().__init__(cases, engine, recorder, request.seed, progress)
        self._pools = pools
        self._threshold = threshold
        self._jobs = request.part.count if request.part else 1
        self._numbers = {case: number for number, case in enumerate(cases)}
        self._rows: dict[tuple[Case, str], list[Row]] = {}
        self._judged: dict[Case, list[Row]] = {}  # the second side's rows
        self._started = time.monotonic()
        self._take_over({row.id: row for row in recorder.document.rows})
        self._round = self._first_round = max(map(_pairs, cases))
        self.record()

    def _take_over(self, earlier: dict[str, Row]) -> None:
        """Restore each side's samples or error from the rows of a saved run."""
        for case in self._cases:
            for index, side in enumerate(case.sides):
                rows = [r for p in case.info.phases if (r := earlier.get(case.row_id(p, index)))]
                if rows and rows[0].status != "ok":
                    side.error = MeasureError(rows[0].status, rows[0].reason or "")
                elif rows:
                    side.measurements = measurements_of(rows)
            case.learn()
            self._update(case)

    def _update(self, case: Case) -> None:
        pairs = zip(*(side.measurements for side in case.sides), strict=False)
        peaks = list(zip(*map(_own_peaks, pairs), strict=True))
        for phase in case.info.phases:
            rows = [replace(row, variant=case.variant) for row in case.rows(phase)]
            if len(rows) == 2 and len(self._recorder.document.environments) > 1:
                rows[1] = replace(rows[1], environment="e2")
            if all(row.status == "ok" for row in rows) and peaks and min(map(min, peaks)) > 0:
                metrics = [Metric(median(own), "bytes", "lower", list(own)) for own in peaks]
                rows = [
                    replace(row, metrics=row.metrics | {MEMORY: metric})
                    for row, metric in zip(rows, metrics, strict=True)
                ]
            self._rows[case, phase] = rows

    def record(self) -> None:
        """Judge all rows together, and put them in the result."""
        both = {key: rows for key, rows in self._rows.items() if rows and rows[-1].speedup}
        times = [
            (a.id, [median(_logs(*turns)) for turns in zip(a.samples, b.samples, strict=False)])
            for a, b in both.values()
        ]
        for rows, speedup in zip(
            both.values(), sequential.judged(times, self._threshold, self._jobs), strict=True
        ):
            rows[1] = replace(rows[1], speedup=speedup)
        for name in (MEMORY, THROUGHPUT):
            self._judge_metric(name, list(both.values()))
        self._judged = {}
        for (case, _), rows in both.items():
            self._judged.setdefault(case, []).append(rows[1])
        self._recorder.put_judged([row for rows in self._rows.values() for row in rows])
        unmeasured = (c for c in self._cases if not self._rows[c, c.info.phases[0]])
        self._recorder.expect([each for case in unmeasured for each in case.missing()])

    def _judge_metric(self, name: str, both: list[list[Row]]) -> None:
        """Add a verdict on the metric ``name`` to the second of each two rows in ``both``.

        Two rows are skipped unless both have samples of the metric.
        """
        both = [rows for rows in both if all(_samples(row, name) for row in rows)]
        logs = []
        for first, second in both:
            costs = _samples(first, name), _samples(second, name)
            lower = first.metrics[name].better == "lower"
            logs.append((first.id, _logs(*costs) if lower else _logs(*reversed(costs))))
        speedups = sequential.judged(logs, self._threshold, self._jobs)
        for rows, speedup in zip(both, speedups, strict=True):
            rows[1] = with_metric_speedup(rows[1], name, speedup)

    def _doubts(self, case: Case) -> list[Speedup]:
        rows = self._judged.get(case, [])
        speedups = [row.speedup for row in rows]
        if _pairs(case) < _MOST_PAIRS_FOR_MEMORY:
            speedups += [row.metrics[MEMORY].speedup for row in rows if MEMORY in row.metrics]
        return [each for each in speedups if each and each.verdict == "unsure"]

    def _looks_unchanged(self, case: Case) -> bool:
        """Return whether a case's unsure ratios are all small enough to stop sampling it.

        Each must be within half the threshold, with an interval within twice the threshold.
        """
        edge = 1 + self._threshold
        return _pairs(case) >= sequential.FEWEST_PAIRS and all(
            abs(math.log(each.ratio)) < math.log(edge) / 2
            and max(each.high or math.inf, 1 / (each.low or 1)) < edge**2
            for each in self._doubts(case)
        )

    def _unsure(self) -> list[Case]:
        left = self._engine.time_left()
        most = MOST_PAIRS_WITH_BUDGET
        cases = self._cases
        if left == math.inf:
            spent = time.monotonic() - self._started
            left = _USUAL_SECONDS - spent
            most = MOST_PAIRS if left > 0 else _PAIRS_IN_ANY_CASE
            if spent > _PATIENT_SECONDS and self._round - self._first_round >= _PATIENT_ROUNDS:
                cases = [case for case in cases if not self._looks_unchanged(case)]
        due = [
            case
            for case in cases
            if SET_UP not in case.info.phases
            and (
                _pairs(case) < most and self._doubts(case) and not any(s.error for s in case.sides)
                if self._rows[case, case.info.phases[0]] and any(s.measurements for s in case.sides)
                else any(side.error is None for side in case.sides)
            )
            and case.pair_seconds < self._engine.time_left()
        ]
        if left > _ROUNDS_IN_HAND * sum(case.pair_seconds for case in due):
            return due
        # Time is short, and finding a change is worth more than proving that there is none.
        edge = math.log1p(self._threshold) / 2
        suspects = [
            case
            for case in due
            if _pairs(case) < sequential.FEWEST_PAIRS
            or any(abs(math.log(each.ratio)) > edge for each in self._doubts(case))
        ]
        return suspects or due

    def _pace(self, case: Case, pair: int) -> TurnSchedule:
        """Return the schedule of turns for one pair of a case.

        The shorter the turns, the more alike the machine is for both sides. But short turns favour
        the settings whose threads wake fastest, so sides that differ in settings or backend get
        long ones.
        """
        seconds = max(_SHORTEST_TURN, _TURN_SECONDS_FOR_ALL / len(self._cases))
        if len({(side.task.settings, side.task.backend) for side in case.sides}) > 1:
            return TurnSchedule(Turn(TURN_SECONDS, brief=True))
        turns = _TURNS if len(self._cases) < _MANY_ROWS else _TURNS_FOR_MANY_ROWS
        return TurnSchedule(Turn(seconds, brief=True, cpu=pair), turns)

    def _end_round(self) -> None:
        self._round += 1
        self.save()
        if len(self._cases) > 1:
            unsure = sum(bool(self._doubts(case)) for case in self._cases)
            self._progress.say(f"  after {text.plural(self._round, 'round')}: {unsure} unsure")

    def due(self) -> Sequence[Case]:
        if any(case.pairs for case in self._cases):
            self._end_round()
        self._engine.retire()
        return self._unsure()

    def take(self, case: Case) -> None:
        self._progress.doing(f"pair {_pairs(case) + 1}: {case.title}")
        self._pools.run_once(case.sides)
        # Each row has its own order of turns, so that no order can tilt them all.
        seed = self._seed * len(self._cases) + self._numbers[case]
        case.take_pair(self._engine, self._round, seed, self._pace(case, self._round))
        self._update(case)
