"""``autotune`` with real thread pools and a fake clock."""

import logging
import random

import pytest
from thread_counts import counts

import threadbench as tb
from threadbench._apply import autotune
from threadbench._scopes.step_tuner import StepTuner, UnevenSteps


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(autotune, "perf_counter", lambda: now[0])
    with tb.limit(4):
        yield now
        assert counts() == (4, 4)


def step(clock):
    torch_threads, blas = counts()
    clock[0] += (1 if blas == 1 else 5) * 4 / torch_threads


def test_it_settles_across_epochs_without_touching_the_items(clock, caplog):
    batches, seen = tb.autotune(range(30)), []
    assert len(batches) == 30 and batches.settings is None and batches.stop == 30
    for _ in range(4):
        for item in batches:
            seen.append(item)
            step(clock)
            inside = counts()
        assert counts() == (4, 4)
    assert seen == [*range(30)] * 4
    assert batches.settings.blas == 1 and inside == (4, 1)
    (line,) = [record for record in caplog.records if record.levelno == logging.INFO]
    assert "blas=1" in line.message


def test_break_exceptions_and_close_restore(clock):
    source = iter(range(1000))
    batches = tb.autotune(item for item in source)
    for item in batches:
        step(clock)
        if item == 150:
            break
    assert counts() == (4, 4)
    with pytest.raises(KeyError, match="151"):
        for item in batches:
            raise KeyError(item)
    assert counts() == (4, 4)
    held = iter(batches)
    assert (next(held), counts()) == (152, (4, 1))
    batches.close()
    assert (next(held), counts()) == (153, (4, 4))


def winner(seed, seconds):
    race, steps = StepTuner(4, UnevenSteps(seed)), 0
    while race.winner is None:
        race.note(seconds(steps, race.current))
        steps += 1
    return race.winner


@pytest.mark.slow
@pytest.mark.parametrize(
    "uneven",
    [
        lambda at, rng: rng.lognormvariate(0, 1),
        lambda at, rng: 20 if at % 12 == 0 else 1,
        lambda at, rng: 1 + at % 6,
        lambda at, rng: 1 + 50 / (1 + at),
        lambda at, rng: 1 + 2 * (at // 20 % 2),
    ],
    ids=["random", "spikes", "cycle", "warming", "phases"],
)
def test_uneven_steps_do_not_fool_it_or_hide_a_real_gain(uneven):
    rng = random.Random(0)
    assert sum(winner(seed, lambda at, _: uneven(at, rng)) != 0 for seed in range(40)) <= 2
    gains = [
        winner(seed, lambda at, each: uneven(at, rng) / (4 if each == 2 else 1))
        for seed in range(40)
    ]
    assert gains.count(2) >= 36


def test_a_setting_that_wins_the_many_short_steps_and_loses_the_few_long_ones_is_refused():
    def seconds(at, candidate):
        return (60 if candidate else 20) if at % 7 == 0 else (0.5 if candidate else 1)

    assert sum(winner(seed, seconds) != 0 for seed in range(40)) <= 4
