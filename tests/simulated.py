"""The real tuner on simulated programs."""

import contextlib

from surfaces import Spent, WholeRuns

from threadbench._measure.messages import OutOfTime
from threadbench._records.schema import TuneEnding
from threadbench._search.guesses import guesses
from threadbench._search.study import Search
from threadbench._search.trials import CostModel, Outcome
from threadbench._search.tuner import Conclusion, Tuner


@contextlib.contextmanager
def within_budget():
    try:
        yield
    except Spent:
        raise OutOfTime from None


class SimulatedTrials:
    """The tuner's view of simulated runs. ``stages`` has the stage of each run that it made."""

    def __init__(self, runs):
        self.runs, self.stages = runs, []
        self.costs = CostModel(runs.start, runs.capture, runs.call)

    def run(self, point, stage, cut_off=None):
        self.stages.append(stage)
        with within_budget():
            return Outcome(*self.runs.trial(point, cut_off))

    def confirm(self, point, pair):
        self.stages.append("confirming")
        with within_budget():
            return tuple(Outcome(*each) for each in self.runs.pair(point))

    def seconds_before(self, points):
        return self.runs.waits(points)

    def time_left(self):
        return self.runs.left


def explored(runs, seed=0, trials=30, first=None, sampler="threadbench", **options):
    """A tuner that has run its trials."""
    surface = runs.surface
    first = guesses(surface.space, surface.machine) if first is None else first
    search = Search(surface.space, [*map(surface.space.point, first)], seed, sampler=sampler)
    tuner = Tuner(SimulatedTrials(runs), search, Outcome(*runs.first_run()), **options)
    tuner.explore(trials, lambda point, outcome, value: search.tell(point, value, outcome.status))
    return tuner


def tune(runs, *arguments, **options):
    """The conclusion of a whole tune, of some runs or of a surface with no budget."""
    runs = runs if isinstance(runs, WholeRuns) else WholeRuns(runs)
    try:
        return explored(runs, *arguments, **options).conclude()
    except (OutOfTime, Spent):
        return Conclusion()


def kept(conclusion):
    return conclusion.candidate if conclusion.ending is TuneEnding.FASTER else {}
