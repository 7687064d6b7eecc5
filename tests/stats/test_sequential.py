"""The statistics of ``compare`` and of history, on simulated timings."""

import math
import random

import pytest
from noisy import coverage, sampled

from threadbench._stats import sequential, unpaired
from threadbench._stats.shifts import shifts


def verdicts(*rows, threshold=0.05):
    return [each.verdict for each in sequential.judged([("r", row) for row in rows], threshold)]


@pytest.mark.parametrize("truth", [1.0, 1.05, 1.3])
def test_intervals_cover_the_truth_under_drift_heavy_tails_and_early_stopping(truth):
    share, pairs = coverage(truth, seeds=400)
    assert share >= 0.93
    assert pairs < 25  # so it did stop early


def test_a_plain_interval_would_not_survive_such_stopping():
    assert coverage(1.0, seeds=400, plain=True)[0] < 0.93


def test_many_rows_bring_few_false_alarms_and_changes_are_still_found():
    found = sampled([1 / 1.1] * 15 + [1 / 1.2] * 15 + [1.0] * 270, random.Random(0))
    assert sum(each.verdict == "slower" for each in found[:30]) >= 27
    assert sum(each.verdict in ("faster", "slower") for each in found[30:]) <= 1


def test_the_interval_ends_where_the_evidence_becomes_enough():
    logs = [0.1, 0.13, 0.08, 0.11, 0.12, 0.07, 0.5, 0.1]
    found = sequential.judged([("r", logs)], 0.05)[0]
    assert sequential.p_value([each - math.log(found.low) for each in logs]) == pytest.approx(0.05)
    assert found.ratio < 1.12  # the wild pair is set aside


def test_evidence_that_is_enough_alone_is_not_among_many_rows():
    row, flat = [0.1, 0.12, 0.08, 0.11], [0.03, -0.03, 0.02, -0.02]
    assert verdicts(row) == ["faster"] and verdicts(row, *[flat] * 99)[0] == "unsure"
    assert verdicts(row, threshold=0.5) == ["same"]


def test_a_huge_ratio_must_repeat_itself():
    huge = [2.0, 2.01, 1.99]
    assert verdicts(huge) == ["unsure"] and verdicts([*huge, 2.0, 2.02]) == ["faster"]
    assert verdicts([*huge * 3, 2.0, 0.0]) == ["unsure"]


def test_unpaired_verdicts_are_wider():
    def verdict(factor, processes=4):
        first = [1 + 0.002 * n for n in range(processes)]
        return unpaired.judged([("r", first, [factor * each for each in first])], 0.05, 0.1)[0]

    assert [verdict(factor).verdict for factor in (1.0, 1.09, 1.3)] == ["same", "unsure", "slower"]
    assert not verdict(1.3).paired and verdict(3, processes=1).verdict == "unsure"


def series(levels, seed, noise=0.03):
    rng = random.Random(seed)
    return [level * math.exp(rng.gauss(0, noise)) for level in levels]


def test_shifts_are_found_where_they_are():
    levels = [1.0] * 200 + [1.3] * 100 + [1.0] * 4 + [1.3] * 50 + [0.6] * 3
    found = shifts(series(levels, 0))
    assert [at for at, _ in found] == [200, 300, 304, 354]
    assert found[0][1] == pytest.approx(1.3, rel=0.03)
    assert [at for at, _ in shifts([1, 1.01, 2, 2.02])] == [2]


def test_noise_and_lone_spikes_are_no_shifts():
    spiky = [3.0 if n % 17 == 5 or n == 99 else 1.0 for n in range(100)]
    assert sum(bool(shifts(series(spiky, seed, 0.08))) for seed in range(100)) <= 3
