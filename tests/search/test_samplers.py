"""The optuna study behind a search: its samplers, and its file."""

import shutil
import sys
from pathlib import Path

import optuna
import pytest
from conftest import TESTS, cli, refused, toy
from optuna.distributions import IntDistribution
from optuna.trial import TrialState
from simulated import kept, tune
from surfaces import Surface

import threadbench as tb
from threadbench._search.point import Point
from threadbench._search.space import Dimension, Space
from threadbench._search.study import Search

SPACE = Space((Dimension("blas", (1, 2, 3, 4), 4), Dimension("heap", (None, "keep"))), 4)
JOURNAL = Path("study.optuna")


class Recording(optuna.samplers.RandomSampler):
    """A user's own sampler."""

    def __init__(self):
        super().__init__(seed=0)
        self.asked = []

    def sample_independent(self, study, trial, name, distribution):
        self.asked.append(distribution)
        return super().sample_independent(study, trial, name, distribution)


def test_a_trial_is_asked_for_before_it_is_measured_and_counts_are_ordered():
    search = Search(SPACE, [], 0)
    point = search.ask()
    (trial,) = search.study.trials
    assert trial.state is TrialState.RUNNING and trial.params["blas"] == point.get("blas", 4)
    assert trial.distributions["blas"] == IntDistribution(1, 4, log=True)


@pytest.mark.parametrize("sampler", ["threadbench", "tpe", "gp", "random"])
def test_every_sampler_leads_to_a_confirmed_gain(sampler):
    surface = Surface(64, 1)
    winner = kept(tune(surface, trials=12, first=[], sampler=sampler))
    assert surface.true(winner) < 0.8 * surface.true({})


@pytest.mark.slow
def test_a_users_own_sampler_proposes_the_trials():
    sampler = Recording()
    result = tb.tune(toy("likes_a_kept_heap"), sampler=sampler, trials=6, progress=False)
    assert sampler.asked and result.settings.heap == "keep"


def test_an_unknown_sampler_is_refused():
    refused(cli("tune", "--sampler", "tpee", "--", sys.executable), "did you mean tpe?")
    with pytest.raises(ValueError, match="instance of an optuna sampler"):
        tb.tune(["true"], sampler=optuna.samplers.TPESampler)


@pytest.mark.parametrize("job", [None, 0])
def test_no_point_is_tried_twice_across_a_resume_after_a_torn_line(job):
    tried = []
    for limit in (3, 99):
        search = Search(SPACE, [Point({"blas": 1})], 0, JOURNAL, job)
        while len(search) < limit and (point := search.ask()) is not None:
            tried.append(point)
            search.tell(point, 0.9 - 0.01 * len(tried))
        JOURNAL.write_bytes(JOURNAL.read_bytes() + b'{"op_code": 5, "cut sh')
    assert len(tried) == len(set(tried)) > 3
    states = [trial.state for trial in Search(SPACE, [], 0, JOURNAL, job).study.trials]
    assert states == [TrialState.COMPLETE] * len(tried)


def test_a_running_job_survives_the_torn_line_of_another():
    search = Search(SPACE, [], 0, JOURNAL, job=0)
    point = search.ask()
    JOURNAL.write_bytes(JOURNAL.read_bytes() + b'{"op_code": 5, "cut sh')
    search.tell(point, 0.5)
    assert [each.point for each in Search(SPACE, [], 0, JOURNAL, job=1).tried] == [point]


def test_a_pre_empted_jobs_point_is_tried_again_by_that_job_alone():
    point = Search(SPACE, [], 0, JOURNAL, job=0).ask()
    assert Search(SPACE, [], 0, JOURNAL, job=1).ask() != point
    assert Search(SPACE, [], 0, JOURNAL, job=0).ask() == point


def test_a_stored_study_opens_with_all_its_trials_and_resumes():
    dimensions = (
        Dimension("intra_op", (1, 2), 2),
        Dimension("blas", (1, 2), 2),
        Dimension("wait", (None, "sleep", "spin")),
        Dimension("heap", (None, "keep")),
        Dimension("huge_pages", (None, True)),
    )
    shutil.copy(TESTS / "samples/study-format-1.optuna", JOURNAL)
    search = Search(Space(dimensions, 2), [], 0, JOURNAL)
    leaders = list(search.leaders())
    assert len(search) == 7 and {"blas": 1} in leaders
    assert {"blas": 1, "heap": "keep", "huge_pages": True} in leaders
    first = search.study.trials[0]
    assert (first.value, first.user_attrs["seconds"]) == (0.7015656755688627, 4.196283702000073)

    point = search.ask()
    assert point not in leaders
    search.tell(point, 0.01)
    resumed = Search(Space(dimensions, 2), [], 0, JOURNAL)
    assert len(resumed) == 8 and next(iter(resumed.leaders())) == point


def test_a_study_of_the_second_release_resumes():
    shutil.copy(TESTS / "samples/study-e1c04a4.optuna", JOURNAL)
    search = Search(Space((Dimension("heap", (None, "keep")),), 2), [], 0, JOURNAL)
    assert list(search.leaders()) == [{"heap": "keep"}] and search.ask() is None
