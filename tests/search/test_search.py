"""The tuner's logic, on simulated machines."""

import dataclasses
import math

import pytest
from simulated import SimulatedTrials, explored, kept, tune
from surfaces import RECORDED, Surface, WholeRuns, recorded

from threadbench._machine.identity import Machine
from threadbench._measure.messages import OutOfTime
from threadbench._records.schema import Shortfall, TuneEnding
from threadbench._runtimes.reading import PoolInfo
from threadbench._search.policy import POLICY
from threadbench._search.space import Dimension, Space, narrowed, space_for
from threadbench._settings.knob import SearchContext

WINNER = {"heap": "keep", "wait": "spin", "huge_pages": True, "blas": 1, "intra_op": 4}


def surface_of(factors, noise=0.005):
    """A program whose time each of these knobs multiplies, whatever its value."""
    surface = Surface(64, 0, noise=noise)
    surface.true = lambda point: math.prod(factors.get(name, 1) for name in point)
    return surface


@pytest.mark.slow
def test_it_comes_near_the_optimum_of_large_machines():
    surfaces = [Surface(cores, seed) for cores in (64, 128) for seed in range(5)]
    assert sum(surface.regret(kept(tune(surface))) <= 0.03 for surface in surfaces) >= 9


@pytest.mark.slow
def test_noise_is_seldom_taken_for_a_gain():
    surfaces = [Surface(64, seed, flat=True, noise=0.08) for seed in range(20)]
    assert sum(bool(kept(tune(surface, trials=12))) for surface in surfaces) <= 1


def test_knobs_that_give_nothing_are_dropped():
    found = tune(surface_of({"heap": 0.5}), trials=1, first=[WINNER])
    assert found.candidate == {"heap": "keep"} and "huge_pages" in found.dropped
    assert 1.9 < found.gains[0].ratio < 2.1


def test_knobs_too_small_alone_are_kept_if_they_gain_together():
    found = tune(surface_of(dict.fromkeys(WINNER, 0.97), noise=0.001), trials=1, first=[WINNER])
    assert kept(found) == WINNER


def test_of_two_knobs_that_do_one_job_one_stays():
    surface = Surface(64, 0, noise=0.005)
    surface.true = lambda point: 0.5 if {"blas", "wait"} & set(point) else 1.0
    assert len(kept(tune(surface, trials=1, first=[{"blas": 1, "wait": "sleep"}]))) == 1


@pytest.mark.parametrize("name", RECORDED)
def test_three_minutes_give_every_kept_knob_a_figure(name):
    runs = recorded(name, 0, 180, POLICY.window_share)
    found = tune(runs)
    assert found.ending is TuneEnding.FASTER
    assert {gain.knob for gain in found.gains if gain.ratio} == set(found.candidate)


def test_a_flat_program_ends_with_no_gain_and_spends_no_pair_on_it():
    runs = WholeRuns(Surface(64, 0, flat=True, noise=0.005))
    assert tune(runs).ending is TuneEnding.NO_GAIN and not runs.confirmed_logs


@pytest.mark.slow
def test_uneven_runs_are_not_taken_to_rule_a_gain_out():
    found = [tune(Surface(64, seed, flat=True, noise=0.3)) for seed in range(5)]
    assert sum(each.shortfall is Shortfall.NOISE for each in found) >= 4


def test_a_search_that_left_likely_points_untried_names_its_limit():
    flat = Surface(64, 0, flat=True, noise=0.005)
    assert tune(WholeRuns(flat), trials=2).shortfall is Shortfall.TRIALS
    assert tune(WholeRuns(flat, budget=5)).shortfall is Shortfall.BUDGET


@pytest.mark.parametrize(
    ("pairs", "factor", "ending"),
    [
        (3, 0.8, TuneEnding.FASTER),
        (2, 0.8, TuneEnding.INCONCLUSIVE),
        (2, 0.5, TuneEnding.FASTER),
        (1, 0.5, TuneEnding.INCONCLUSIVE),
    ],
)
def test_a_pair_that_runs_out_of_time_leaves_those_before_it(pairs, factor, ending, monkeypatch):
    confirm = SimulatedTrials.confirm

    def until_the_budget_ends(self, point, pair):
        if pair == pairs:
            raise OutOfTime
        return confirm(self, point, pair)

    monkeypatch.setattr(SimulatedTrials, "confirm", until_the_budget_ends)
    assert tune(surface_of({"heap": factor}), trials=1, first=[{"heap": "keep"}]).ending is ending


def test_the_race_corrects_a_lucky_trial():
    good, lucky = {"heap": "keep"}, {"blas": 1}
    surface = surface_of({"heap": 0.5, "blas": 0.45})
    tuner = explored(WholeRuns(surface), trials=2, first=[good, lucky], confirms=False)
    surface.true = surface_of({"heap": 0.5, "blas": 0.6}).true
    assert tuner.choose().point == good


def chosen(factors, budget=math.inf, spared=()):
    runs = WholeRuns(surface_of(factors), budget)
    return explored(runs, trials=1, first=[WINNER], confirms=False).choose(spared)


def test_a_sweeps_idle_knobs_go_and_the_rest_multiply_to_the_gain():
    choice = chosen({"heap": 0.8, "huge_pages": 0.5, "blas": 0.9})
    assert choice.point == {name: value for name, value in WINNER.items() if name != "wait"}
    added = [set(each.settings) for each in choice.additions]
    assert added == [{"blas", "intra_op"}, {"heap"}, {"huge_pages"}]
    ratios = [each.ratio for each in choice.additions]
    assert ratios == pytest.approx([1 / 0.9, 1.25, 2], rel=0.03)


def test_with_no_time_a_sweeps_winner_stays_whole():
    choice = chosen({"heap": 0.5}, budget=1.6)
    assert (choice.rounds, choice.point) == (0, WINNER)


def test_a_knob_whose_gain_comes_with_size_stays_for_larger_batches():
    choice = chosen({"huge_pages": 0.5, "heap": 1.01}, spared=["heap"])
    assert choice.point == {"heap": "keep", "huge_pages": True}
    assert [each.for_larger for each in choice.additions] == [True, False]


@pytest.mark.parametrize("factor, is_kept", [(0.94, False), (0.6, True)])
def test_torchs_own_kernel_needs_a_clear_gain_to_serve_larger_batches(factor, is_kept):
    surface = surface_of({"fuse": 0.5, "linear": factor}, noise=0.001)
    fuse = Dimension("fuse", (None, True), None, {"linear": "native"})
    surface.space = Space((fuse, Dimension("linear", (None, "native", "blas"))), 64)
    first = [{"fuse": True}, {"fuse": True, "linear": "blas"}]
    tuner = explored(WholeRuns(surface, math.inf), trials=2, first=first, confirms=False)
    assert tuner.choose(["linear"]).point == first[is_kept]


def test_the_space_follows_the_budget_and_the_runtimes():
    machine = Machine("Any", 256, 128, 2, 4, cpu_budget=100, threads_per_core=2)
    pools = [PoolInfo(library="openblas", knob="blas", threads=64, maximum=64)]
    space = space_for(SearchContext(machine, pools, {"workers": ()}, batch=12))
    assert "intra_op" not in space and "huge_pages" not in space
    assert max(space["blas"].values) == 64 and {50, 25} <= set(space["blas"].values)
    assert max(space["workers"].values) == 12
    fixed = narrowed(space, {"blas": [2], "loaders": [4, 0]}, {"loaders": 4})
    assert fixed.point({}) == {"blas": 2} and fixed["loaders"].values == (0, 4)


def test_a_point_leaves_out_what_another_of_its_knobs_implies():
    fuse = Dimension("fuse", (None, True), None, {"conv": "winograd"})
    space = Space((fuse, Dimension("conv", (None, "winograd", "direct"))), 2)
    assert space.point({"fuse": True, "conv": "winograd"}) == {"fuse": True}
    assert len(space.point({"fuse": True, "conv": "direct"})) == 2


def test_the_policy_stays_small():
    assert len(dataclasses.fields(POLICY)) <= 70
