"""The last release's tuner on a simulated program, for simulate.py to set beside today's.

It runs only with that release first on the path.
"""

from threadbench._measure.messages import OutOfTime
from threadbench._search.guesses import guesses, program_guesses
from threadbench._search.study import Search
from threadbench._search.tuner import IN_STEPS, THOROUGH, Outcome, Tuner
from threadbench._settings import knob

knob.SearchContext = knob.Situation  # the name by which the simulated surfaces know it

from surfaces import Spent, Steps  # noqa: E402

WINDOW_SHARE = 1 / 20


class Subject:
    def __init__(self, runs):
        self.runs = runs

    def run(self, point, stage, cut_off=None, fresh=None):
        return Outcome(*self.runs.trial(point, cut_off))

    def confirm(self, point, pair):
        try:
            return tuple(Outcome(*each) for each in self.runs.pair(point))
        except Spent:
            raise OutOfTime from None

    def time_left(self):
        return self.runs.left

    def seconds_before(self, point):
        return self.runs.waits([point])

    def pair_seconds(self, best):
        return 2 * self.runs.start + self.runs.capture + self.runs.call + best.seconds


def profile(runs, seed, trials):
    """The settings that it confirms, and how many of them have a measured gain."""
    surface, subject = runs.surface, Subject(runs)
    on_steps = isinstance(runs, Steps)
    space, machine = surface.space, surface.machine
    first = program_guesses(space, machine, True) if on_steps else guesses(space, machine)
    search = Search(space, first, seed)
    how = (IN_STEPS, subject) if on_steps else (THOROUGH, None)
    try:
        tuner = Tuner(subject, search, [Outcome(*runs.first_run())], False, *how)
        tuner.explore(trials, lambda point, run, value: search.tell(point, value, run.status))
        found = tuner.conclude(subject.confirm)
    except Spent:
        return {}, 0
    measured = sum(gain.ratio is not None for gain in found.gains)
    return (found.candidate, measured) if found.confirmed else ({}, 0)
