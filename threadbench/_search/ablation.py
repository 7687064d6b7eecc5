"""Ablation: measuring what each knob of a winner gains, and dropping those that gain too little."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from threadbench._records.schema import Addition, KnobGain
from threadbench._search.point import Point
from threadbench._search.race import Matchup, Race
from threadbench._search.space import Space
from threadbench._search.trials import Trials, seconds_for
from threadbench._settings.catalogue import KNOBS, THREAD_KNOBS

Knobs = tuple[str, ...]
# For each group of knobs, the matchup of a point that sets them against one that does not.
Matchups = dict[Knobs, Matchup]


def leaving_out(space: Space, trials: Trials, point: Point, seconds: float) -> Matchups:
    """Return matchups of ``point`` against itself without one knob, the quickest first.

    If one round of them would not fit in ``seconds``, the knobs that take longest to test are left
    out together.
    """

    def arm(knobs: Knobs) -> Point:
        return space.point(point.without(knobs))

    groups: list[Knobs] = [(name,) for name in point if arm((name,)) != point]
    while True:
        groups.sort(key=lambda knobs: seconds_for(trials, [arm(knobs)]))
        arms = [point, *filter(None, map(arm, groups))]
        if len(groups) < 2 or seconds_for(trials, arms) <= seconds:
            # A matchup against stock is left to the confirmation.
            return {knobs: Matchup(point, arm(knobs)) for knobs in groups if arm(knobs)}
        groups[-2:] = [groups[-2] + groups[-1]]


def adding_up(space: Space, point: Point) -> Matchups:
    """Return matchups that lead from stock to ``point`` one knob at a time, the last one first.

    Thread counts are added first and together. Start-up knobs are added last, as each needs a new
    process.
    """

    def place(name: str) -> tuple[bool, int]:
        return KNOBS[name].kind == "start-up", list(KNOBS).index(name)

    threads = tuple(name for name in point if name in THREAD_KNOBS)
    others = [(name,) for name in sorted(point.without(threads), key=place)]
    matches: Matchups = {}
    for knobs in reversed([threads, *others] if threads else others):
        match = Matchup(space.point(point), space.point(point := point.without(knobs)))
        matches |= {knobs: match} if match.arm != match.reference else {}
    return matches


@dataclass
class Ablation:
    """The knobs of a winner that are kept, and the last matchup run for each group of knobs."""

    point: Point
    matches: Matchups = field(default_factory=dict)


def weigh(
    race: Race,
    space: Space,
    winner: Point,
    matches_of: Callable[[Point], Matchups],
    spare: Callable[[int], float],
    spared: Collection[str] = (),
) -> Ablation:
    """Run the ablation of ``winner``, dropping knobs that gain too little and are not ``spared``.

    Two knobs with the same effect each seem useless while the other is set. So the point without
    all the useless knobs must do as well as the winner. Otherwise only the weakest is dropped, and
    the rest are measured again.
    """
    weighing = Ablation(winner)

    def has_run(match: Matchup) -> bool:
        return bool(race.differences(match)) or match.arm in race.stopped

    def is_idle(knobs: Knobs, match: Matchup) -> bool:
        """Return whether the knobs were measured, are not spared, and gain too little.

        A knob that seldom wins must also gain more than its standard error.
        """
        ours = (space.knobs[name] for name in knobs if name in space.knobs)
        is_likely = any(knob.likely == winner[knob.name] for knob in ours)
        least = 0.0 if is_likely else race.error(match)
        return has_run(match) and not set(knobs) & set(spared) and race.excess(match) < least

    while True:
        point = space.point(weighing.point)
        matches = matches_of(weighing.point)
        race.run(matches.values, spare, "weighing the knobs")
        if point in race.stopped:
            return weighing
        weighing.matches |= {knobs: each for knobs, each in matches.items() if has_run(each)}
        idle = [knobs for knobs, match in matches.items() if is_idle(knobs, match)]
        lean = weighing.point.without([name for knobs in idle for name in knobs])
        check = Matchup(point, space.point(lean))
        if check.arm != point and check not in matches.values():
            race.run([check].copy, spare, "weighing the knobs")
        if (
            check.arm == point
            or check in matches.values()
            or (has_run(check) and race.excess(check) < 0)
        ):
            weighing.point = lean
            return weighing
        alone = [knobs for knobs in idle if matches[knobs].reference == point]
        if not alone:
            return weighing
        weakest = min(alone, key=lambda knobs: race.excess(matches[knobs]))
        weighing.point = weighing.point.without(weakest)


def gains(race: Race, weighing: Ablation) -> list[KnobGain]:
    """Return what each kept knob gains while the other knobs are set.

    A knob that was not measured has no ratio.
    """
    groups = {name: knobs for knobs in weighing.matches for name in knobs}
    found = []
    for name in weighing.point:
        if name not in groups:
            found.append(KnobGain(knob=name))
            continue
        match = weighing.matches[groups[name]]
        together = [other for other in groups[name] if other != name]
        stopped = race.stopped.get(match.arm)
        if stopped is None:
            ratio, low, high = race.interval(match)
            found.append(KnobGain(knob=name, ratio=ratio, low=low, high=high, together=together))
        elif stopped.status == "pruned" and stopped.value:
            ratio = stopped.value / race.level(match.reference)
            found.append(KnobGain(knob=name, ratio=ratio, at_least=True, together=together))
        else:
            found.append(KnobGain(knob=name, reason=f"without it {stopped.reason}"))
    return found


def additions(
    race: Race, way: Matchups, weighing: Ablation, spared: Collection[str]
) -> list[Addition]:
    """Return what each kept knob adds along ``way``, the matchups from stock to the winner.

    A dropped knob's matchup is merged into the next kept one, because its ratio is mostly noise
    that appears in that neighbour with the opposite sign.
    """
    found = []
    start: Point | None = None
    for knobs, step in reversed(way.items()):
        start = step.arm if start is None else start
        match = Matchup(step.reference, start)
        if not race.differences(match):
            return []
        if kept := {name: weighing.point[name] for name in knobs if name in weighing.point}:
            ratio, low, high = race.interval(match)
            is_spared = kept.keys() <= set(spared) and math.log(ratio) < race.error(step)
            found.append(
                Addition(settings=kept, ratio=ratio, low=low, high=high, for_larger=is_spared)
            )
            start = None
    return found
