"""Noise that rows share, and the weighing of a winner's knobs, on simulated timings."""

import math
import random

import pytest
from msgspec.structs import replace
from noisy import TROUBLES, sweep_coverage
from simulated import Surface

from threadbench._records.schema import Row
from threadbench._records.verdicts import judged_together
from threadbench._search.study import Search
from threadbench._search.tuner import Outcome, Tuner
from threadbench._search.weighing import Weighing
from threadbench._stats import noise, ratios, sequential
from threadbench._stats.noise import Noise


@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_sweeps_intervals_hold_the_truth(trouble):
    every, with_one_pair = sweep_coverage(trouble, seeds=40)
    assert every >= 0.94 and with_one_pair >= 0.92


def test_one_pair_has_an_interval_only_with_borrowed_noise():
    assert ratios.of_logs("r", [1.0]).low is None
    found = ratios.of_logs("r", [1.0], Noise(0.03**2, 5))
    assert found.verdict == "faster" and 1.15 < found.high / found.low < 1.35


def test_quiet_neighbours_do_not_hide_a_rows_own_noise():
    logs = [0.0, 0.4]
    assert noise.error_of_mean(logs, Noise(1e-6, 5))[0] == noise.error_of_mean(logs, Noise())[0]


def test_lucky_neighbours_do_not_make_one_pair_look_exact():
    found = ratios.of_logs("r", [1.0], Noise(1e-6, 5))
    assert found.high / found.low > 1.2


def test_forward_lends_to_backward_but_its_own_step_does_not():
    def backwards_freedom(*phases):
        rows = []
        for phase in phases:
            plain = {"environment": "e1", "workload": "w", "params": {}, "phase": phase}
            times = [[3], [4], [5]]
            stock = Row(id=phase, label="stock", status="ok", seconds=4, samples=times, **plain)
            gain = ratios.of_logs(phase, [0.0])
            tuned = replace(stock, id=f"t{phase}", label="tuned", samples=[[1]] * 3, speedup=gain)
            rows += [stock, tuned]
        return judged_together(rows)[1].speedup.freedom

    assert backwards_freedom("backward", "step") == 2
    assert backwards_freedom("backward", "step", "forward") == 4


def test_a_row_lends_to_the_others_and_one_stall_does_not_widen_them_all():
    lent = noise.lent({"only": Noise(0.01, 2), "single": Noise()})
    assert lent == {"only": Noise(), "single": Noise(0.01, 2)}
    steady = dict.fromkeys(range(9), Noise(1e-4, 2))
    assert noise.lent(steady | {"stalled": Noise(1.0, 2)})[0].variance < 2e-4


class Subject:
    def __init__(self, seconds_of, seconds=math.inf):
        self.seconds_of, self.left, self.rng = seconds_of, seconds, random.Random(0)

    def run(self, point, stage):
        seconds = self.seconds_of(point) * math.exp(self.rng.gauss(0, 0.005))
        self.left -= seconds
        return Outcome("ok", seconds, seconds, seconds)

    def time_left(self):
        return self.left


WINNER = {"heap": "keep", "wait": "spin", "conv": "winograd", "blas": 1, "intra_op": 4}


def weighed(subject, winner=WINNER):
    weighing = Weighing(subject, winner)
    weighing.run()
    return weighing


def test_idle_knobs_go_and_the_rest_multiply_to_the_gain():
    factors = {"heap": 0.8, "conv": 0.5, "blas": 0.9}
    weighing = weighed(Subject(lambda point: math.prod(factors.get(name, 1) for name in point)))
    assert weighing.point == {k: v for k, v in WINNER.items() if k != "wait"}
    additions = weighing.additions()
    assert [set(each.settings) for each in additions] == [{"blas", "intra_op"}, {"conv"}, {"heap"}]
    assert [each.ratio for each in additions] == pytest.approx([1 / 0.9, 2, 1.25], rel=0.02)
    assert all(each.low < each.ratio < each.high for each in additions)


def test_a_knob_that_only_serves_a_later_one_stays():
    winner = {"memory_format": "channels_last", "fuse": True}
    assert weighed(Subject(lambda point: 0.5 if point == winner else 1.0), winner).point == winner


def test_with_no_time_the_winner_stays_whole():
    weighing = weighed(Subject(lambda point: 1.0, seconds=0))
    assert (weighing.rounds, weighing.point) == (0, WINNER)


def test_a_knob_whose_gain_comes_with_size_stays_for_larger_batches():
    weighing = Weighing(Subject(lambda point: 0.5 if "conv" in point else 1.0), WINNER, True)
    weighing.run()
    assert weighing.point == {"heap": "keep", "conv": "winograd"}
    assert [each.for_larger for each in weighing.additions()] == [False, True]


def test_knobs_too_small_alone_are_kept_if_they_gain_together():
    small = {"heap": "keep", "huge_pages": True, "wait": "spin", "affinity": "compact"}
    surface = Surface(64, 0, noise=0.001)
    surface.run = lambda point, *_: Outcome("ok", 0.993 ** len(point), 1, 1)
    search = Search(surface.space, [small], 0)
    tuner = Tuner(surface, search, [surface.run({})])
    tuner.explore(1, lambda point, outcome, value: search.tell(point, value))
    assert tuner.conclude(surface.confirm).candidate == small


def test_many_quiet_rows_are_judged_in_three_pairs_and_a_noisy_one_is_not():
    rng = random.Random(0)
    quiet = [[rng.gauss(0, 0.01) for _ in range(3)] for _ in range(50)]
    rows = [("r", logs) for logs in ([0.02, 0.2, 0.11], *quiet)]
    noisy, *others = (each.verdict for each in sequential.judged(rows, 0.05))
    alone = [sequential.judged([row], 0.05)[0].verdict for row in rows[1:]]
    assert noisy == "unsure" and others.count("same") >= 45 > 2 * alone.count("same")
