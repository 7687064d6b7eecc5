"""Noise that rows share, and the weighing of a winner's knobs, on simulated timings."""

import random

import pytest
from msgspec.structs import replace
from noisy import TROUBLES, sweep_coverage

from threadbench._records.schema import Row
from threadbench._records.verdicts import judged_together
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
    pooled_from_others = noise.pooled_from_others({"only": Noise(0.01, 2), "single": Noise()})
    assert pooled_from_others == {"only": Noise(), "single": Noise(0.01, 2)}
    steady = dict.fromkeys(range(9), Noise(1e-4, 2))
    assert noise.pooled_from_others(steady | {"stalled": Noise(1.0, 2)})[0].variance < 2e-4


def test_many_quiet_rows_are_judged_in_three_pairs_and_a_noisy_one_is_not():
    rng = random.Random(0)
    quiet = [[rng.gauss(0, 0.01) for _ in range(3)] for _ in range(50)]
    rows = [("r", logs) for logs in ([0.02, 0.2, 0.11], *quiet)]
    noisy, *others = (each.verdict for each in sequential.judged(rows, 0.05))
    alone = [sequential.judged([row], 0.05)[0].verdict for row in rows[1:]]
    assert noisy == "unsure" and others.count("same") >= 45 > 2 * alone.count("same")
