"""The tuner's logic, on simulated machines."""

import shutil
from pathlib import Path

import optuna
import pytest
from conftest import TESTS
from simulated import Surface, kept, tune

from threadbench._machine.identity import Machine
from threadbench._runtimes.reading import PoolInfo
from threadbench._search.space import Dimension, Space, narrowed, space_for
from threadbench._search.study import Search
from threadbench._search.tuner import BRIEF, Outcome, Tuner
from threadbench._settings.knob import Situation


def test_it_comes_near_the_optimum_of_large_machines():
    surfaces = [Surface(cores, seed) for cores in (64, 128) for seed in range(5)]
    assert sum(surface.regret(kept(tune(surface, 0)[0])) <= 0.03 for surface in surfaces) >= 9


def test_noise_is_seldom_taken_for_a_gain():
    surfaces = [Surface(64, seed, flat=True, noise=0.08) for seed in range(20)]
    assert sum(tune(surface, 0, trials=12)[0].confirmed for surface in surfaces) <= 1


def test_knobs_that_give_nothing_are_dropped():
    surface = Surface(64, 0, noise=0.005)
    surface.true = lambda point: 0.5 if "heap" in point else 1.0
    found = tune(surface, 0)[0]
    assert found.candidate == {"heap": "keep"} and "huge_pages" in found.dropped
    assert 1.9 < found.gains[0].ratio < 2.1


def test_the_space_follows_the_budget_and_the_runtimes():
    machine = Machine("Any", 256, 128, 2, 4, cpu_budget=100, threads_per_core=2)
    pools = [PoolInfo(library="openblas", knob="blas", threads=64, maximum=64)]
    space = space_for(Situation(machine, pools, {"workers": ()}, batch=12))
    assert "intra_op" not in space and "huge_pages" not in space
    assert max(space["blas"].values) == 64 and {50, 25} <= set(space["blas"].values)
    assert max(space["workers"].values) == 12
    fixed = narrowed(space, {"blas": [2], "loaders": [4, 0]}, {"loaders": 4})
    assert fixed.point({}) == {"blas": 2} and fixed["loaders"].values == (0, 4)


def test_no_point_is_tried_twice_even_across_a_resume(tmp_path):
    space, journal = (
        Space((Dimension("blas", (1, 2, 3, 4), 4), Dimension("heap", (None, "keep"))), 4),
        tmp_path / "j",
    )
    tried = []
    for limit in (3, 99):
        search = Search(space, [{"blas": 1}], 0, journal)
        while len(search) < limit and (point := search.ask()) is not None:
            tried.append(point)
            search.tell(point, 0.9 - 0.01 * len(tried))
        journal.write_bytes(journal.read_bytes() + b'{"op_code": 5, "cut sh')
    assert len(tried) == len({repr(point) for point in tried}) > 3
    study = Search(space, [], 0, journal).study
    assert [trial.state for trial in study.trials] == [optuna.trial.TrialState.COMPLETE] * len(
        tried
    )


def test_a_stored_study_opens_with_all_its_trials_and_resumes():
    dimensions = (
        Dimension("intra_op", (1, 2), 2),
        Dimension("blas", (1, 2), 2),
        Dimension("wait", (None, "sleep", "spin")),
        Dimension("heap", (None, "keep")),
        Dimension("huge_pages", (None, True)),
    )
    journal = Path(shutil.copy(TESTS / "samples/study-format-1.optuna", "."))
    search = Search(Space(dimensions, 2), [], 0, journal)
    leaders = [point for point, _ in search.leaders()]
    assert len(search) == 7 and {"blas": 1} in leaders
    assert {"blas": 1, "heap": "keep", "huge_pages": True} in leaders

    point = search.ask()
    assert point not in leaders
    search.tell(point, 0.01)
    resumed = Search(Space(dimensions, 2), [], 0, journal)
    assert len(resumed) == 8 and resumed.leaders()[0][0] == point


@pytest.mark.parametrize(("time_for_a_run_off", "winner"), [(True, "likeliest"), (False, "lucky")])
def test_a_brief_search_corrects_a_lucky_leader_while_the_machine_drifts(
    time_for_a_run_off, winner
):
    points = {
        "likeliest": {"heap": "keep"},
        "slow": {"blas": 1},
        "lucky": {"heap": "keep", "blas": 1},
    }
    space = Space((Dimension("blas", (1, 2), 2), Dimension("heap", (None, "keep"))), 2)
    search = Search(space, [], 0)
    for point, value in zip(points.values(), (0.35, 0.9, 0.27), strict=True):
        search.tell(point, value)
    tried = []

    class Drifting:
        def run(self, point, stage, cut_off=None):
            tried.append(point)
            seconds = 1.1 ** len(tried) * (1.0 if point == points["likeliest"] else 1.3)
            return Outcome("ok", seconds, seconds, seconds)

        def time_left(self):
            return 1000 * time_for_a_run_off

    tuner = Tuner(Drifting(), search, [Outcome("ok", 4, 4, 4)], effort=BRIEF)
    assert tuner.pick() == points[winner] and points["slow"] not in tried
