"""The tuner's logic, on simulated machines."""

import shutil
from pathlib import Path

import optuna
from conftest import TESTS
from simulated import Surface, kept, tune

from threadbench._machine.identity import Machine
from threadbench._records.schema import Runtime
from threadbench._search import playoff
from threadbench._search.space import Dimension, Space, narrowed, space_for
from threadbench._search.study import Search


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
    pools = [Runtime(library="openblas", knob="blas", threads=64, maximum=64)]
    space = space_for(machine, pools, {"workers": ()}, batch=12, inter_op=None)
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


def test_a_stored_study_opens_with_all_its_trials():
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


def test_a_playoff_corrects_a_lucky_leader_while_the_machine_drifts():
    likeliest, lucky, slow = {"heap": "keep"}, {"heap": "keep", "blas": 1}, {"blas": 1}
    rivals = playoff.finalists(lucky, [(likeliest, 1.4), (slow, 3.0), (lucky, 1.1)])
    drift = (1.1**turn for turn in range(100))

    def seconds_of(point):
        return next(drift) * (1.0 if point == likeliest else 1.3)

    assert rivals == [lucky, likeliest]
    assert playoff.winner(rivals, seconds_of, lambda: True) == likeliest
    assert playoff.winner(rivals, seconds_of, lambda: False) == lucky
