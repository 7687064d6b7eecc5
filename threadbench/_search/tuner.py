"""Tuning from start to end: search, pick, drop what does not earn its place, and confirm.

Nothing here starts a process or reads a clock, so it runs on a simulated machine just as well.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median, stdev
from typing import Literal, Protocol

from msgspec import structs

from threadbench._measure.messages import OutOfTime
from threadbench._measure.pairs import pairs_until
from threadbench._records.schema import KnobGain
from threadbench._search.guesses import is_likely
from threadbench._search.space import Point
from threadbench._search.study import Search
from threadbench._stats import noise, ratios
from threadbench._stats.noise import Noise

TRIALS = 30
FEWEST_PAIRS = 4
MOST_PAIRS = 10  # for the confirmation
_PATIENCE = 8  # trials with no better point that end a search of 100 points; 4 times that of 100²
_CUT_OFF = 1.5  # times the best run so far
_USUAL_TRIALS = 12
WORTH_A_KNOB = 1.01
_WORTH_SEVERAL = 1.015
_HOPELESS = 0.99
_PROGRESS = 1.03  # a smaller step does not count as a better point for the patience
_KNOB_PAIRS = 8
_MOST_EXTRA_PAIRS = 2
_DUEL_ROUNDS = 2
_PLAIN_GAIN = 2.0
_PAIRS_FOR_A_PLAIN_GAIN = 3.5


@dataclass(frozen=True)
class Effort:
    """How a tuner spends its time."""

    search_share: float  # of the time, for the trials
    close: float  # leaders within this of the best are measured again, in turns
    finalists: int
    run_offs: int
    proof_pairs: float  # that time is kept for
    # A point this much better than the reference replaces it: it is cheaper.
    new_reference: float = 1.25
    pairs_to_drop: int = 1  # on fewer, a knob is kept
    fewest_trials: int = 1
    lead: float = 1.0  # that another point needs over the first guess to win

    @property
    def proves(self) -> bool:
        return self.proof_pairs > 0


THOROUGH = Effort(search_share=0.5, close=1.12, finalists=4, run_offs=4, proof_pairs=4.5)
# Going back to stock or a fresh pair costs a program's start. Its trials are too short and noisy
# to be references: each one's luck would be taken for drift, and multiply the later ratios.
IN_STEPS = replace(THOROUGH, proof_pairs=3.4, new_reference=math.inf, pairs_to_drop=3)
# Its few trials are short and so noisy, and its winner is proved by the sweep's own rows.
BRIEF = Effort(
    search_share=0.75, close=1.6, finalists=3, run_offs=3, proof_pairs=0, fewest_trials=2, lead=1.05
)


@dataclass(frozen=True)
class Outcome:
    """What one run of a point gave."""

    status: Literal["ok", "pruned", "failed"]
    value: float | None  # the objective, lower being better; for a pruned run, at least this
    seconds: float  # of one call
    cost: float  # the time that getting this took
    reason: str | None = None
    peak_bytes: int | None = None
    error: float | None = None  # of a model's outputs


OutcomePair = tuple[Outcome, Outcome]
# Stock and a point, in the fresh pair of processes that has this number.
FreshPair = Callable[[Point, int], OutcomePair]


class Subject(Protocol):
    """What is being tuned."""

    def run(
        self, point: Point, stage: str, cut_off: float | None = None, fresh: int | None = None
    ) -> Outcome:
        """Measure a point. A run with a new ``fresh`` number is made in a new process."""

    def time_left(self) -> float: ...


class Starts(Protocol):
    """The time that starting a subject's program takes, where its outcomes leave that out."""

    def seconds_before(self, point: Point) -> float: ...

    def pair_seconds(self, best: Outcome) -> float: ...


@dataclass
class Conclusion:
    """The point that a tuner ended with, and what each of its knobs gives."""

    candidate: Point = field(default_factory=dict)
    confirmed: bool = False
    finished: bool = True  # False if the time ran out before the confirmation had enough pairs
    gains: list[KnobGain] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    borrowed: Noise = noise.UNKNOWN  # by the confirmation, from the pairs that weighed the knobs


def _has_ratio(pair: OutcomePair) -> bool:
    return all(each.status == "ok" and each.value for each in pair)


def _logs(pairs: Sequence[OutcomePair]) -> list[float]:
    return [math.log((first.value or 1) / (second.value or 1)) for first, second in pairs]


def _standard_error(logs: Sequence[float]) -> float:
    return stdev(logs) / math.sqrt(len(logs)) if len(logs) > 1 else 0.0


def _is_weighed(logs: Sequence[float]) -> bool:
    return len(logs) >= 3 and abs(fmean(logs) - math.log(WORTH_A_KNOB)) > 2 * _standard_error(logs)


def _is_confirmed_or_not(logs: Sequence[float], borrowed: Noise) -> bool:
    """Looking after every pair would raise the false alarms, so only a clear result ends them."""
    if len(logs) < FEWEST_PAIRS:
        return False
    speedup = ratios.of_logs("", logs, borrowed)
    is_narrow = speedup.low and speedup.high and speedup.high / speedup.low < 1.35
    return bool(is_narrow and ratios.p_value(speedup) < 0.002) or speedup.ratio < 1.02


def _plainest(best: Point, close: Sequence[Point]) -> Point:
    """One noisy trial is no reason for a knob that seldom wins, if a point without it is close."""
    usual = {(name, value) for name, value in best.items() if is_likely(name, value)}
    within = (each for each in close if usual <= each.items() <= best.items())
    return min(within, key=len)


class Tuner:
    """Runs the trials of a search, and picks the winner.

    ``stock`` holds runs of stock just made. With ``must_change``, stock breaks a constraint.
    """

    def __init__(
        self,
        subject: Subject,
        search: Search,
        stock: Sequence[Outcome],
        must_change: bool = False,
        effort: Effort = THOROUGH,
        starts: Starts | None = None,
    ) -> None:
        self._starts = starts
        self._is_confirming = False
        self.is_short_of_time = False
        self._subject = subject
        self._search = search
        self._must_change = must_change
        self._effort = effort
        self._stock = self._best = stock[-1]
        self._reference: Point = {}
        self._reference_value = 1.0  # its objective over stock's
        self._recent = [each.value for each in stock if each.value]  # the reference's last runs
        self._weighings: list[Noise] = []
        self._ratios: dict[str, float] = {}  # what each knob seemed to give when it was weighed

    def _pair_seconds(self) -> float:
        if self._starts and not self._is_confirming:
            return self._starts.pair_seconds(self._best)
        return self._stock.cost + self._best.cost

    def _waits(self, *points: Point) -> float:
        return sum(map(self._starts.seconds_before, points)) if self._starts else 0.0

    def _spare(self, *points: Point) -> float:
        """The time that is left once the confirmation and these points' starts are paid for."""
        waits = self._waits(*points)
        # With each trial after the first, one more pair is worth more than one more start.
        more = min(max(0, len(self._search) - 1), _MOST_EXTRA_PAIRS) if waits else 0
        pairs = self._effort.proof_pairs + more
        if not self._starts and self._stock.cost > _PLAIN_GAIN * self._best.cost:
            pairs = min(pairs, _PAIRS_FOR_A_PLAIN_GAIN)
        return self._subject.time_left() - pairs * self._pair_seconds() - waits

    def seconds_wanted(self) -> float:
        """What a usual search and its confirmation would take."""
        pair = self._pair_seconds()
        trial = pair / (6 if self._starts else 2)
        return (1 + 2 * _USUAL_TRIALS) * trial + (FEWEST_PAIRS + 1) * pair

    def explore(
        self,
        trials: int,
        record: Callable[[Point, Outcome, float | None], None],
        own: float = math.inf,
    ) -> None:
        """Run up to ``own`` of the study's trials. ``record`` gets each, and its value."""
        search = self._search
        subject = self._subject
        size = sum(math.log10(len(each.values)) for each in search.space.dimensions)
        patience = _PATIENCE * max(0.5, (size / 2) ** 2)
        stale = 0
        since_reference = 0
        seconds = subject.time_left()
        stop_at = seconds * (1 - self._effort.search_share) if seconds < math.inf else 0
        best = min((1 / speedup for _, speedup in search.leaders()), default=1.0)
        while own > 0 and len(search) < trials and (point := search.ask()) is not None:
            out_of_time = self._spare(point) < 2 * self._best.cost or subject.time_left() < stop_at
            self.is_short_of_time = out_of_time and len(search) > 0
            is_stale = stale >= patience and not search.is_guess(point)
            if len(search) >= self._effort.fewest_trials and (out_of_time or is_stale):
                break
            if since_reference >= 3 and not self._starts:
                again = subject.run(self._reference, "reference")
                self._recent += [again.value] if again.status == "ok" and again.value else []
                since_reference = 0
            outcome = subject.run(point, f"trial {len(search) + 1}", _CUT_OFF * self._best.seconds)
            since_reference += 1
            own -= 1
            # The last reference follows drift, and the median of a few steadies its noise.
            level = math.sqrt(self._recent[-1] * median(self._recent[-3:]))
            value = outcome.value and self._reference_value * outcome.value / level
            record(point, outcome, value)
            stale += 1
            if outcome.status == "ok" and outcome.value and value:
                if value < best:
                    stale = 0 if value * _PROGRESS < best else stale
                    best = value
                    self._best = outcome
                if value * self._effort.new_reference < self._reference_value:
                    self._reference = point
                    self._reference_value = value
                    self._recent = [outcome.value]
                    since_reference = 2

    def pick(self) -> Point:
        """The best of the leaders, after a run-off in turns if they are close."""
        effort = self._effort
        leaders = self._search.leaders(even_if_slower=self._must_change)
        if self._starts and not leaders:  # stock's steps may be from a quicker minute
            leaders = self._search.leaders(even_if_slower=True)[:1]
        if not effort.proves:  # on so little evidence the likeliest guess deserves a second look
            leaders[1:] = sorted(leaders[1:], key=lambda each: each[0] != self._search.first_point)
        # Each one's log costs, the search's own estimate being the first.
        logs = {
            at: [-math.log(speedup)]
            for at, (_, speedup) in enumerate(leaders[: effort.finalists])
            if speedup * effort.close > leaders[0][1]
        }
        for turn in range(effort.run_offs):
            rounds_in_hand = 4 + 2 * turn if effort.proves else 1
            spare = self._spare(*(leaders[at][0] for at in logs))
            if len(logs) < 2 or spare < rounds_in_hand * len(logs) * self._best.cost:
                break
            for at in sorted(logs, reverse=bool(turn % 2)):
                cut_off = 2 * _CUT_OFF * self._best.seconds
                outcome = self._subject.run(leaders[at][0], "run-off", cut_off)
                value = outcome.value if outcome.status == "ok" else None
                logs[at].append(math.log(value or math.inf))
            if turn and len(logs) > 2:
                del logs[max(logs, key=lambda at: sum(logs[at]))]
        if not logs:
            return {}

        def cost(at: int) -> float:
            is_first = leaders[at][0] == self._search.first_point
            return fmean(logs[at]) - is_first * math.log(effort.lead)

        best = leaders[min(logs, key=cost)][0]
        has_had_run_off = any(len(each) > 1 for each in logs.values())
        if has_had_run_off or not effort.proves:
            return best
        best = _plainest(best, [leaders[at][0] for at in logs])
        return best if self._starts else self._against_best_trial(best)

    def _against_best_trial(self, leader: Point) -> Point:
        """Among so few trials, one bad one misleads the smoothing."""
        rival = self._search.best_trial(self._effort.close)
        if rival is None or leader.items() <= rival.items():
            return leader
        points = [rival, leader]
        costs = [0.0, 0.0]
        for turn in range(_DUEL_ROUNDS):
            if self._spare() < len(points) * self._best.cost:
                break
            for at in sorted(range(len(points)), reverse=bool(turn % 2)):
                outcome = self._subject.run(
                    points[at], "run-off", 2 * _CUT_OFF * self._best.seconds
                )
                costs[at] += (outcome.status == "ok" and outcome.value) or math.inf
        return rival if costs[0] <= self._effort.close * costs[1] else leader

    def _gain(self, point: Point, without: Point, knob: str) -> KnobGain | None:
        """What a knob gives, or None if that is too little to keep it."""

        def take(pair: int) -> OutcomePair:
            sides = [(point, None), (without, 2 * _CUT_OFF * self._best.seconds)]
            way = -1 if pair % 2 else 1  # every second pair runs backwards
            runs = [self._subject.run(p, f"weighing {knob}", cut, pair) for p, cut in sides[::way]]
            kept, left = runs[::way]
            return left, kept

        def is_enough(pairs: list[OutcomePair]) -> bool:
            if len(pairs) == _KNOB_PAIRS or self._spare(point, without) < 3 * self._best.cost:
                return True
            return not all(map(_has_ratio, pairs)) or _is_weighed(_logs(pairs))

        pairs = pairs_until(is_enough, take)
        if not pairs:
            return KnobGain(knob=knob, reason="there was no time to try without it")
        left, kept = pairs[-1]
        if left.status == "failed" or not (kept.value and left.value):
            return KnobGain(knob=knob, reason=f"without it {left.reason or kept.reason}")
        if left.status == "pruned":
            return KnobGain(knob=knob, ratio=left.value / kept.value, at_least=True)
        logs = _logs(pairs)
        self._weighings.append(noise.of_logs(logs))
        ratio, low, high = ratios.interval(logs)
        self._ratios[knob] = ratio
        earned = math.log(ratio) > max(_standard_error(logs), math.log(WORTH_A_KNOB))
        if not earned and len(pairs) < self._effort.pairs_to_drop:
            return KnobGain(knob=knob, reason="there was too little time to try without it")
        return KnobGain(knob=knob, ratio=ratio, low=low, high=high) if earned else None

    def _simplified(self, point: Point) -> Conclusion:
        """Drop knobs one at a time, so that of two which do the same job one stays."""
        conclusion = Conclusion(point)
        space = self._search.space
        knobs = self._search.least_useful_first(point)
        # Those that need no new start come first.
        knobs.sort(key=lambda knob: self._waits({k: v for k, v in point.items() if k != knob}))
        for knob in knobs:
            without = space.point({k: v for k, v in conclusion.candidate.items() if k != knob})
            if without == conclusion.candidate or knob in without:
                conclusion.gains.append(KnobGain(knob=knob, reason="it was fixed"))
            elif not without:
                conclusion.gains.append(KnobGain(knob=knob))  # the confirmation measures just this
            elif gain := self._gain(conclusion.candidate, without, knob):
                conclusion.gains.append(gain)
            else:
                conclusion.candidate = without
                conclusion.dropped.append(knob)
        self._take_back(point, conclusion)
        return conclusion

    def _take_back(self, point: Point, conclusion: Conclusion) -> None:
        """Knobs that were each too small to show may be worth having together."""
        small = [knob for knob in conclusion.dropped if self._ratios.get(knob, 0) > _HOPELESS]
        if len(small) < 2:
            return
        fuller = self._search.space.point(conclusion.candidate | {k: point[k] for k in small})
        gain = self._gain(fuller, conclusion.candidate, " ".join(small))
        if gain and gain.low and gain.ratio and gain.ratio > _WORTH_SEVERAL:
            reason = f"too small alone, and {len(small)} such knobs together give {gain.ratio:.2f}×"
            conclusion.candidate = fuller
            conclusion.gains += [KnobGain(knob=knob, reason=reason) for knob in small]
            conclusion.dropped = [knob for knob in conclusion.dropped if knob not in small]

    def _confirm(self, conclusion: Conclusion, fresh_pair: FreshPair) -> None:
        pairs: list[OutcomePair] = []
        borrowed = conclusion.borrowed = noise.as_loan(noise.pooled(self._weighings))

        def take(pair: int) -> OutcomePair:
            outcomes = fresh_pair(conclusion.candidate, pair)
            pairs.append(outcomes)
            self._stock, self._best = outcomes
            self._is_confirming = True
            return outcomes

        def is_enough(pairs: list[OutcomePair]) -> bool:
            needed = 1.1 * (self._stock.cost + self._best.cost)
            if len(pairs) == MOST_PAIRS or self._subject.time_left() < needed:
                return True
            return not all(map(_has_ratio, pairs)) or _is_confirmed_or_not(_logs(pairs), borrowed)

        with contextlib.suppress(OutOfTime):  # a slow last pair does not undo those before it
            pairs_until(is_enough, take)
        if not all(map(_has_ratio, pairs)):
            return
        conclusion.finished = len(pairs) >= FEWEST_PAIRS - 1
        if conclusion.finished:
            speedup = ratios.of_logs("", _logs(pairs), borrowed)
            conclusion.confirmed = speedup.verdict == "faster"
            if len(conclusion.gains) == 1:
                interval = {"ratio": speedup.ratio, "low": speedup.low, "high": speedup.high}
                conclusion.gains = [structs.replace(conclusion.gains[0], reason=None, **interval)]

    def conclude(self, fresh_pair: FreshPair) -> Conclusion:
        """The confirmation comes last, so that its figure is for the settings that are kept."""
        conclusion = self._simplified(self.pick())
        if conclusion.candidate:
            self._confirm(conclusion, fresh_pair)
        return conclusion
