"""The tuner, and the intervals of sweep and compare, on the tests' simulated machines.

python experiments/simulations.py [tuner] [flat] [every_knob] [sweeps] [intervals]
"""

import math
import statistics
import sys
from pathlib import Path

import numpy as np
import optuna

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from noisy import TROUBLES, coverage, sweep_coverage
from simulated import EveryKnob, Surface, guesses, holds_the_truth, kept, tune


def plain_tpe(surface: Surface, seed: int, trials: int = 200) -> list[float]:
    """The regret after each trial of TPE, from the same guesses, with counts as ordered steps."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    dimensions = surface.space.dimensions
    for guess in guesses(surface.space, surface.machine):
        study.enqueue_trial(
            {d.name: d.values.index(guess.get(d.name, d.stock)) for d in dimensions}
        )
    regrets = []
    while len(regrets) < trials and min(regrets, default=1) > 0.03:
        trial = study.ask()
        places = [
            trial.suggest_int(d.name, 0, len(d.values) - 1) if d.is_ordered
            else trial.suggest_categorical(d.name, range(len(d.values))) for d in dimensions
        ]  # fmt: skip
        point = surface.space.point(
            {d.name: d.values[at] for d, at in zip(dimensions, places, strict=True)}
        )
        study.tell(trial, math.log(surface.run(point).value))
        regrets.append(surface.regret(point))
    return list(np.minimum.accumulate(regrets))


def trials_needed(regrets: list[float], otherwise: int) -> int:
    return next((at for at, regret in enumerate(regrets, 1) if regret <= 0.03), otherwise)


def tuner() -> None:
    for cores in (64, 128):
        runs = [(Surface(cores, seed), seed) for seed in range(2000, 2050)]
        results = [(surface, *tune(surface, seed)) for surface, seed in runs]
        close = sum(surface.regret(kept(found)) <= 0.03 for surface, found, _ in results)
        ours = [trials_needed(regrets, 200) for _, _, regrets in results]
        tpe = [trials_needed(plain_tpe(Surface(cores, seed), seed), 200) for _, seed in runs]
        print(f"{cores} cores: the profile is within 3% for {close} seeds of {len(runs)}")
        for name, needed in (("threadbench", ours), ("TPE", tpe)):
            print(
                f"  {name} first tries such a point at trial {statistics.median(needed)}"
                f" (median), {statistics.fmean(needed):.0f} (mean)"
            )
    held = []
    for seed in range(2000, 2200):
        surface = Surface(64, seed, noise=0.05)
        if (found := tune(surface, seed)[0]).confirmed:
            held.append(holds_the_truth(surface, found))
    print(f"with 5% noise, {statistics.fmean(held):.1%} of {len(held)} intervals hold the truth")


def flat() -> None:
    claims = sum(
        tune(Surface(64, seed, flat=True, noise=0.08), seed)[0].confirmed for seed in range(1000)
    )
    print(f"flat, with 8% noise: a gain is claimed for {claims} seeds of 1000")


def every_knob() -> None:
    for busy in ((), ("openmp", "numba")):
        runs = ((EveryKnob(128, seed, busy), seed) for seed in range(2000, 2050))
        regrets = [each.regret(kept(tune(each, seed, trials=40)[0])) for each, seed in runs]
        print(
            f"every knob on 128 cores, {2 + len(busy)} busy pools: within 3% for"
            f" {sum(each <= 0.03 for each in regrets)} seeds of 50, within 10% for"
            f" {sum(each <= 0.1 for each in regrets)}; the median is {np.median(regrets):.1%}"
        )


def sweeps() -> None:
    for trouble in TROUBLES:
        every, single = sweep_coverage(trouble, 300)
        print(f"sweep, {trouble}: covered {every:.1%} of rows, {single:.1%} of those with one pair")


def intervals() -> None:
    for truth in (1.0, 1.03, 1.05, 1.1, 1.3):
        ours, plain = coverage(truth, 2000), coverage(truth, 2000, plain=True)
        print(f"truth {truth}: covered {ours[0]:.1%} in {ours[1]:.1f} pairs; t {plain[0]:.1%}")


PARTS = {part.__name__: part for part in (tuner, flat, every_knob, sweeps, intervals)}
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
