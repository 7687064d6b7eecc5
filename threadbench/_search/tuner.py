"""The stages of a tune: trials, a race of the leaders, ablation of the winner, and confirmation.

Nothing here starts a process or reads a clock, so it runs on a simulated machine just as well.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from msgspec.structs import replace

from threadbench._measure.messages import OutOfTime
from threadbench._records.endings import RULED_OUT
from threadbench._records.schema import Addition, KnobGain, Shortfall, TuneEnding
from threadbench._search import ablation
from threadbench._search.confirmation import confirming_pairs, has_failed, has_verdict, speedup_of
from threadbench._search.point import STOCK, Point
from threadbench._search.policy import POLICY
from threadbench._search.race import Matchup, Race, best_of
from threadbench._search.study import Search
from threadbench._search.trials import Outcome, Trials, seconds_for
from threadbench._settings.catalogue import useful_before_capture
from threadbench._stats import noise, ratios
from threadbench._stats.noise import Noise
from threadbench._stats.ratios import Speedup


@dataclass
class Conclusion:
    """How a tune ended, with its best point and the gain from each of that point's knobs."""

    ending: TuneEnding = TuneEnding.INCONCLUSIVE
    shortfall: Shortfall | None = Shortfall.BUDGET  # why it is inconclusive
    candidate: Point = STOCK
    speedup: Speedup | None = None  # from the confirmation if there was one, or else from the race
    is_finished: bool = False  # False if the time ran out before a verdict
    gains: list[KnobGain] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    borrowed: Noise = noise.UNKNOWN  # the race's pooled variance, which the confirmation uses


@dataclass
class SweepWinner:
    """The winner of a sweep's search, and what each of its knobs adds on the way from stock."""

    point: Point = STOCK
    additions: list[Addition] = field(default_factory=list)
    dropped: Point = STOCK
    rounds: int = 0


class Tuner:
    """Runs the trials of a search, and picks the winner.

    ``must_change`` says that stock breaks a constraint, and so cannot win. ``confirms`` is false in
    a sweep, whose rows confirm the winner instead.
    """

    def __init__(
        self,
        trials: Trials,
        search: Search,
        stock: Outcome,
        must_change: bool = False,
        confirms: bool = True,
    ) -> None:
        self._trials = trials
        self._search = search
        self._must_change = must_change
        self._confirms = confirms
        self._stock = self._best = stock
        self._best_point = STOCK
        self._best_value = 1.0
        self._limit = Shortfall.TRIALS  # what has ended the trials, if guesses are left
        trials.costs.note(STOCK, stock)
        for point, value, is_ok in search.tried:  # of an earlier run, or of other processes
            if is_ok and value and value < self._best_value:
                self._best_point, self._best_value = point, value
                self._best = Outcome("ok", value, value * stock.seconds, value * stock.cost)

    def _cut_off(self, factor: float) -> float:
        """Return the seconds at which a call is stopped: ``factor`` times the best so far.

        A sweep reports on points that are slower than its leader, so its cut-off is a generous
        multiple of stock's time instead.
        """
        if not self._confirms:
            return POLICY.far_too_slow * self._stock.seconds
        return factor * self._best.seconds

    def _pair_seconds(self) -> float:
        return self._trials.costs.pair(self._best.seconds / self._stock.seconds)

    def _pairs_needed(self) -> int:
        """Return the pairs that a verdict needs, which are more for a modest gain."""
        is_plain = self._best_value * POLICY.plain_gain < 1
        return POLICY.fewest_pairs if is_plain else POLICY.usual_pairs

    def _spare(self, pairs: float) -> float:
        """Return the seconds left after reserving time for ``pairs`` pairs of the confirmation."""
        kept = POLICY.margin * pairs * self._pair_seconds() if self._confirms else 0.0
        return self._trials.time_left() - kept

    def _spare_before_weighing(self, leader: Point) -> float:
        """Return the seconds left after reserving one round of ablation and the confirmation."""
        if not leader:
            return self._trials.time_left()
        spare = self._spare(self._pairs_needed())
        arms = [leader, *(self._search.space.point(leader.without([name])) for name in leader)]
        return spare - seconds_for(self._trials, set(arms) - {STOCK})

    def seconds_wanted(self) -> float:
        """Return the seconds that a usual search and its confirmation would take."""
        costs = self._trials.costs
        trials = POLICY.sweep_trials * 2 * costs.trial(self._best_point)
        return trials + 2 * POLICY.usual_pairs * self._pair_seconds()

    def explore(
        self,
        most: int,
        record: Callable[[Point, Outcome, float | None], None],
        own: float = math.inf,
        least: int = 1,
    ) -> None:
        """Run trials until the study has ``most`` of them, or this process has run ``own``.

        ``record`` receives each trial and its value, and must tell the search. The first ``least``
        trials are started however long they are forecast to take.
        """
        search = self._search
        trials = self._trials
        size = sum(math.log10(len(each.values)) for each in search.space.dimensions)
        stale = 0
        left = trials.time_left()
        stop_at = left * (1 - POLICY.search_share) if left < math.inf else 0.0

        def seconds(point: Point) -> float:
            needed = seconds_for(trials, [point])
            if len(search) < least or needed <= spare:
                return needed
            self._limit = Shortfall.BUDGET
            return math.inf

        while own > 0 and len(search) < most:
            if stale >= POLICY.patience * (1 + size**2) and not search.guesses_left():
                break
            has_gain = self._best_value * POLICY.worth_confirming < 1
            leader = self._best_point if has_gain else STOCK
            spare = min(self._spare_before_weighing(leader), trials.time_left() - stop_at)
            if (point := search.ask(seconds)) is None:
                break
            outcome = trials.run(point, f"trial {len(search) + 1}", self._cut_off(POLICY.cut_off))
            trials.costs.note(point, outcome)
            value = outcome.value and outcome.value / (self._stock.value or 1)
            record(point, outcome, value)
            own -= 1
            stale += 1
            if outcome.status == "ok" and value and value < self._best_value:
                stale = 0 if value * POLICY.progress < self._best_value else stale
                self._best, self._best_point, self._best_value = outcome, point, value

    def _finalists(self) -> list[Point]:
        """Return the points to race: those close to the best, and stock unless clearly beaten."""
        scores = self._search.leaders()
        if not scores:
            return []
        best = next(iter(scores.values()))
        close = [point for point, score in scores.items() if score < best + math.log(POLICY.close)]
        arms = close[: POLICY.finalists]
        if self._must_change or best < -math.log(POLICY.plain_gain):
            return arms
        return [arms[0], STOCK, *arms[1:]]

    def _race(self) -> tuple[Race, Point, Speedup | None]:
        """Race the finalists, and return the race, its best point besides stock, and a speedup.

        The speedup is None unless that point was measured against stock.
        """
        race = Race(self._trials, self._cut_off(POLICY.far_too_slow), self._search.expected)
        arms = self._finalists()
        if not arms:
            return race, STOCK, None
        with contextlib.suppress(OutOfTime):
            best_of(race, arms, self._spare_before_weighing)
        best = best_of(race, arms, lambda leader: -math.inf)
        if not best:
            best = min(filter(None, arms), key=lambda arm: race.excess(Matchup(STOCK, arm)))
        if best in race.stopped:
            return race, STOCK, None
        match = Matchup(best, STOCK)
        logs = race.differences(match)
        borrowed = noise.capped_for_sharing(race.noise(but=match))
        return race, best, ratios.of_logs("", logs, borrowed) if logs else None

    def _shows_gain(self, race: Race, point: Point) -> bool:
        gain = race.excess(Matchup(point, STOCK)) + POLICY.knob_price * len(point)
        return bool(point) and gain > math.log(POLICY.worth_confirming)

    def choose(self, spared: Collection[str] = (), weighed: Collection[Point] = ()) -> SweepWinner:
        """Pick the winner of a sweep's search, and drop the knobs that gain too little.

        Knobs in ``spared`` stay even if they gain nothing here. A winner in ``weighed`` has been
        through an earlier search's ablation, and is kept as it is.
        """
        race, best, _ = self._race()
        if not self._shows_gain(race, best):
            return SweepWinner()
        if best in weighed:
            return SweepWinner(best)
        space = self._search.space
        # A spared knob goes back to torch's own only for a clear gain, as larger sizes may lose.
        undone = [
            name for name in spared if name in best and best[name] == space.knobs[name].as_stock
        ]
        plain = best.without(undone)
        if undone and plain and race.excess(Matchup(best, plain)) < math.log(POLICY.close):
            best = plain
        whole = Point(space.implied(best)) | best
        way = ablation.adding_up(space, whole)

        def spare(number: int) -> float:
            """Return the seconds allowed for a round of ablation.

            The first round gets twice the time left, since the report needs its figures.
            """
            return self._trials.time_left() * (1 if number else 2)

        try:
            kept = ablation.weigh(
                race, space, whole, lambda point: ablation.adding_up(space, point), spare, spared
            )
        except OutOfTime:
            return SweepWinner(best)
        point = space.point(kept.point)
        kept.point = Point(space.implied(point)) | point
        rounds = min(len(race.differences(match)) for match in way.values())
        additions = ablation.additions(race, way, kept, spared)
        return SweepWinner(point, additions, whole.without(kept.point), rounds)

    def _without_gain(self, conclusion: Conclusion) -> Conclusion:
        """Finish a conclusion that has no confirmed gain, as either no gain or inconclusive.

        It is no gain only if every guess was tried and the best point's interval rules a gain out.
        """
        speedup = conclusion.speedup
        conclusion.is_finished = True
        if self._search.guesses_left():
            conclusion.shortfall = self._limit
        elif conclusion.candidate and not (speedup and speedup.high):
            conclusion.shortfall = Shortfall.BUDGET
        elif speedup and speedup.high and speedup.high > RULED_OUT:
            conclusion.shortfall = Shortfall.NOISE
        else:
            conclusion.ending, conclusion.shortfall = TuneEnding.NO_GAIN, None
        return conclusion

    def _weighed(self, race: Race, best: Point) -> Conclusion:
        space = self._search.space

        def spare(number: int) -> float:
            """Return the seconds allowed for a round of ablation.

            If the gain is large, the first round may use half a pair of the confirmation's time.
            """
            needed = self._pairs_needed()
            can_spare = not number and needed == POLICY.fewest_pairs
            return self._spare(needed - can_spare / 2 + (number > 1))

        def matches_of(point: Point) -> ablation.Matchups:
            return ablation.leaving_out(space, self._trials, point, spare(0))

        costs = self._trials.costs
        spared = useful_before_capture(best) if costs.is_short and costs.capture else []
        kept = ablation.weigh(race, space, best, matches_of, spare, spared)
        kept.point = space.point(kept.point)
        return Conclusion(
            candidate=kept.point,
            gains=ablation.gains(race, kept),
            dropped=list(best.without(kept.point)),
            borrowed=noise.capped_for_sharing(race.noise()),
        )

    def _with_total(self, gains: list[KnobGain], total: Speedup) -> list[KnobGain]:
        """Return ``gains`` with the confirmed ``total`` given to each lone or unmeasured knob.

        Such a gain is marked as shared with the other knobs.
        """
        names = [gain.knob for gain in gains]
        figures = {"ratio": total.ratio, "low": total.low, "high": total.high}
        return [
            gain
            if len(gains) > 1 and (gain.ratio or gain.reason)
            else replace(
                KnobGain(knob=gain.knob, together=[n for n in names if n != gain.knob]), **figures
            )
            for gain in gains
        ]

    def conclude(self) -> Conclusion:
        """Run the race, the ablation and the confirmation, and return how the tune ended.

        The confirmation comes last, so its figure is for exactly the knobs that are kept.
        """
        race, best, speedup = self._race()
        if not (best and (self._must_change or self._shows_gain(race, best))):
            return self._without_gain(Conclusion(candidate=best, speedup=speedup))
        conclusion = self._weighed(race, best)
        if not conclusion.candidate:
            return self._without_gain(Conclusion(candidate=best, speedup=speedup))
        pairs = confirming_pairs(
            self._trials, conclusion.candidate, self._pair_seconds(), conclusion.borrowed
        )
        if has_failed(pairs):
            conclusion.shortfall, conclusion.is_finished = Shortfall.FAILURE, True
        elif has_verdict(pairs, conclusion.borrowed):
            conclusion.speedup = speedup_of(pairs, conclusion.borrowed)
            conclusion.gains = self._with_total(conclusion.gains, conclusion.speedup)
            conclusion.is_finished = True
            if conclusion.speedup.verdict != "faster":
                return self._without_gain(conclusion)
            conclusion.ending, conclusion.shortfall = TuneEnding.FASTER, None
        return conclusion
