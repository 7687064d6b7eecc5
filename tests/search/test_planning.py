"""Statistics and planning are pure functions, tested without a clock."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as reference

from threadbench._measure.forecast import Cost, Forecast
from threadbench._measure.turns import order
from threadbench._records.schema import Metric, Row
from threadbench._records.verdicts import judged_together
from threadbench._report import text
from threadbench._search import allocation
from threadbench._search.allocation import CaseProgress
from threadbench._stats import ratios
from threadbench._workloads.jobs import JobInfo


def test_the_interval_is_a_paired_t_tests_with_room_for_a_lasting_state():
    stock, tuned = [2.0, 3.1, 2.4, 2.9], [1.1, 1.4, 1.3, 1.3]
    found = ratios.paired("r1", stock, tuned)
    expected = reference.ttest_rel([math.log(x) for x in stock], [math.log(x) for x in tuned])
    low, high = expected.confidence_interval()
    wider = math.sqrt(1 + 0.1 * len(stock))
    assert math.log(found.ratio) == pytest.approx((low + high) / 2)
    assert math.log(found.high / found.low) == pytest.approx(wider * (high - low))
    assert ratios.p_value(found) == pytest.approx(2 * reference.t.sf(expected.statistic / wider, 3))


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        ([0.5, 0.51, 0.49], "faster"),
        ([2, 2.1, 1.9], "slower"),
        ([0.97, 0.971, 0.969], "same"),
        ([0.5, 1.4, 0.7], "unsure"),
        ([0.1], "unsure"),
    ],
)
def test_verdicts(other, verdict):
    found = ratios.paired("r1", [1.0] * len(other), other)
    assert (found.verdict, found.low is None) == (verdict, len(other) == 1)


def simulated(rng, gain):
    drift = [rng.lognormvariate(0, 0.3) for _ in range(5)]
    stock, other = ([d * scale * rng.lognormvariate(0, 0.08) for d in drift] for scale in (gain, 1))
    return ratios.paired("r1", stock, other)


def test_intervals_cover_the_truth_under_drift():
    rng = random.Random(0)
    found = [simulated(rng, 1.5) for _ in range(2000)]
    assert 0.95 < sum(each.low < 1.5 < each.high for each in found) / 2000 < 0.99


def test_many_rows_get_a_false_discovery_correction():
    rng = random.Random(2)
    alone = [simulated(rng, 1.0) for _ in range(300)] + [simulated(rng, 4.0) for _ in range(5)]
    flagged = [
        [e.verdict in ("faster", "slower") for e in found]
        for found in (alone, ratios.corrected(alone))
    ]
    assert sum(flagged[0][:300]) > 5 and sum(flagged[1][:300]) <= 1
    assert all(flagged[1][300:])
    plain = {"environment": "e1", "workload": "w", "params": {}, "phase": "run", "label": "two"}
    rows = [
        Row(id="r2", status="ok", seconds=1, metrics={"throughput": rate}, **plain)
        for rate in (Metric(1, "calls/s", "higher", speedup=each) for each in alone)
    ]
    judged = [row.metrics["throughput"].speedup for row in judged_together(rows)]
    assert judged == ratios.corrected(alone)


def test_an_interval_is_shown_rounded_outwards():
    found = ratios.paired("r1", [2.0, 2.02, 2.04], [1, 1, 1])
    assert text.with_interval(found) == "2.02× [1.96, 2.08]"
    assert text.with_interval(ratios.paired("r1", [2.345], [1])) == "2.3×"
    assert text.with_interval(ratios.paired("r1", [1, 9], [1, 1])) == "3.0× [very wide]"


@given(st.integers(2, 6), st.integers(0, 50))
def test_no_side_goes_first_more_often(sides, seed):
    for turns, pairs in ((4, [0]), (1, [2, 3])):
        sequence = [side for pair in pairs for side in order(sides, turns, pair, seed)]
        places = {
            sum(at for at, each in enumerate(sequence) if each == side) for side in range(sides)
        }
        assert len(places) == 1


@given(st.lists(st.floats(0.1, 100), min_size=1, max_size=12), st.floats(0, 500))
def test_a_plan_keeps_to_its_budget_and_favours_small_points(costs, seconds):
    pairs = allocation.within(seconds, [*map(CaseProgress, costs)], start=3, started=0)
    assert (
        sum(n * cost for n, cost in zip(pairs, costs, strict=True)) + 3 * max(pairs)
        <= seconds + 1e-6
    )
    by_cost = [
        n for _, n in sorted(zip(costs, pairs, strict=True), key=lambda each: (each[0], -each[1]))
    ]
    assert by_cost == sorted(by_cost, reverse=True)


def test_without_a_budget_long_points_get_fewer_pairs_but_never_none():
    assert [allocation.without_budget(CaseProgress(cost), 20) for cost in (1, 3, 30, 5000)] == [
        5,
        3,
        1,
        1,
    ]


def test_without_a_budget_a_point_goes_on_until_it_has_an_interval_and_a_cheap_one_until_sure():
    assert allocation.without_budget(CaseProgress(5000, 1), 20) == 2
    assert allocation.without_budget(CaseProgress(5000, 1, has_intervals=True), 20) == 1
    assert allocation.without_budget(CaseProgress(6, 1, has_intervals=True), 20) == 2
    assert allocation.without_budget(CaseProgress(6, 1, has_intervals=True, is_sure=True), 20) == 1


def test_under_a_budget_a_cheap_point_is_made_sure_before_a_dear_one_starts():
    assert allocation.within(4, [CaseProgress(1, 3, True), CaseProgress(4)], 0, 9)[1] == 0
    assert allocation.within(
        4, [CaseProgress(1, 3, True, is_sure=True), CaseProgress(4)], 0, 9
    ) == [3, 1]


def test_memory_is_forecast_from_the_samples_in_flight():
    forecast = Forecast(JobInfo(("step",), sample_bytes=100, input_bytes=1))
    forecast.note("stock", {"batch": 2}, Cost(1.0, 1700), None)
    assert forecast.cost("stock", {"batch": 256}) == Cost(128, 1700 + 254 * 101)
    assert forecast.cost("tuned", {"batch": 256}, micro_batch=16) == Cost(128, 1700 + 1400 + 254)


def test_a_power_law_is_followed():
    forecast = Forecast(JobInfo(("run",)))
    for n in (1, 16, 32):
        forecast.note("stock", {"n": n}, Cost(n**3, 1e8 + 8e5 * n**2), None)
    cost = forecast.cost("stock", {"n": 64})
    assert (cost.seconds, cost.peak_bytes) == pytest.approx((64**3, 1e8 + 8e5 * 64**2), rel=0.02)


def test_a_lone_point_gets_enough_pairs_to_be_sure_by_itself():
    assert allocation.without_budget(CaseProgress(60, 4, has_intervals=True), 1) == 5
    assert allocation.without_budget(CaseProgress(60, 4, has_intervals=True, is_sure=True), 1) == 4
