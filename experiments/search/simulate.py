"""The search on simulated programs.

python experiments/search/simulate.py PART... [--search NAME] [--seeds N] [--set NUMBER=VALUE]

budgets     from 1 to 20 minutes, on programs that cost what recorded ones did
large       seven knobs on 64 and 128 cores, with no budget
every-knob  every knob on 128 cores, with no budget
busy        the same, with four pools at work and not two
flat        false claims on a program that no knob changes
intervals   how often the reported interval holds the truth
rules       the budgets again, with each of the policy's rules taken out

--search is a sampler's name, or "released" with a checkout of the last release on PYTHONPATH.
"""

import argparse
import math
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, median, stdev

os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
sys.path.append(str(Path(__file__).parents[2] / "tests"))

MINUTES = (1, 3, 8, 20)
RULES = {
    "cutting slow trials off": {"cut_off": 100.0},
    "racing the leaders": {"finalists": 1},
    "the drift term": {"drift": 1e-6},
    "the prior for likely values": {"likely_gain": 0.0},
    "the limit on the trials' share": {"search_share": 1.0},
    "the price of a knob": {"knob_price": 0.0},
    "compressing bad scores": {"knee": 100.0},
    "the margin for pairs": {"margin": 1.0},
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("parts", nargs="+")
parser.add_argument("--search", default="threadbench")
parser.add_argument("--seeds", type=int)
parser.add_argument("--first-seed", type=int, default=2000)
parser.add_argument("--trials", type=int, default=40, help="for every-knob")
parser.add_argument("--set", action="append", default=[], metavar="NUMBER=VALUE")
options = parser.parse_args()

if options.search == "released":
    from released import WINDOW_SHARE, profile
else:
    from simulated import kept, tune

    from threadbench._search.policy import POLICY

    for name, _, value in (each.partition("=") for each in options.set):
        vars(POLICY)[name] = type(getattr(POLICY, name))(value)
    WINDOW_SHARE = POLICY.window_share

    def profile(runs, seed, trials):
        found = tune(runs, seed, trials, sampler=options.search)
        return kept(found), sum(gain.ratio is not None for gain in found.gains) if kept(
            found
        ) else 0


from surfaces import RECORDED, EveryKnob, Surface, WholeRuns, recorded  # noqa: E402


def each_seed(function, usual, *arguments):
    seeds = range(options.first_seed, options.first_seed + (options.seeds or usual))
    with ProcessPoolExecutor() as pool:
        return [each.result() for each in [pool.submit(function, s, *arguments) for s in seeds]]


def under_budget(seed, minutes):
    """For each program, the log of the true speedup, the knobs kept, and those with a figure."""
    found = []
    for at, name in enumerate(RECORDED):
        runs = recorded(name, seed + 1000 * at, 60 * minutes, WINDOW_SHARE)
        point, measured = profile(runs, seed, 30)
        found.append(
            (math.log(runs.surface.true({}) / runs.surface.true(point)), len(point), measured)
        )
    return found


def budgets():
    for minutes in MINUTES:
        found = [each for own in each_seed(under_budget, 10, minutes) for each in own]
        gains, knobs, measured = zip(*found, strict=True)
        print(
            f"{minutes:>2} min: the profiles give {math.exp(fmean(gains)):.2f}×;"
            f" {sum(map(bool, knobs))} of {len(found)} are not empty, with"
            f" {sum(knobs)} knobs, of which {sum(measured)} have a figure",
            flush=True,
        )


def rules():
    def gains():
        found = [
            e for minutes in (3, 20) for own in each_seed(under_budget, 6, minutes) for e in own
        ]
        return [gain for gain, _, _ in found], sum(knobs for _, knobs, _ in found)

    usual, knobs = gains()
    print(f"with every rule: {math.exp(fmean(usual)):.3f}×, {knobs} knobs")
    for rule, change in RULES.items():
        before = dict(vars(POLICY))
        vars(POLICY).update(change)
        without, knobs = gains()
        vars(POLICY).update(before)
        losses = [a - b for a, b in zip(usual, without, strict=True)]
        error = stdev(losses) / math.sqrt(len(losses))
        print(
            f"without {rule}: {fmean(losses):+.1%} ± {error:.1%} slower, {knobs} knobs", flush=True
        )


def regret(seed, make, trials, *arguments):
    surface = make(arguments[0], seed, *arguments[1:])
    point, _ = profile(WholeRuns(surface), seed, trials)
    return surface.regret(point), len(point)


def show(title, found):
    regrets, knobs = zip(*found, strict=True)
    print(
        f"{title}: within 3% for {sum(each <= 0.03 for each in regrets)} seeds of {len(regrets)},"
        f" within 10% for {sum(each <= 0.1 for each in regrets)};"
        f" the median is {median(regrets):.1%}, with {fmean(knobs):.1f} knobs",
        flush=True,
    )


def large():
    for cores in (64, 128):
        show(f"seven knobs, {cores} cores", each_seed(regret, 50, Surface, 30, cores))


def every_knob():
    show("every knob, two busy pools", each_seed(regret, 50, EveryKnob, options.trials, 128, ()))


def busy():
    show("every knob, four busy pools", each_seed(regret, 50, EveryKnob, options.trials, 128))


def claims(seed):
    return bool(profile(WholeRuns(Surface(64, seed, flat=True, noise=0.08)), seed, 30)[0])


def flat():
    found = each_seed(claims, 1000)
    print(f"flat, with 8% noise: a gain is claimed for {sum(found)} seeds of {len(found)}")


def holds(seed):
    surface = Surface(64, seed, noise=0.05)
    found = tune(surface, seed)
    truth = surface.true({}) / surface.true(found.candidate)
    return found.speedup.low <= truth <= found.speedup.high if kept(found) else None


def intervals():
    held = [each for each in each_seed(holds, 200) if each is not None]
    print(f"with 5% noise, {fmean(held):.1%} of {len(held)} intervals hold the truth")


PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (budgets, large, every_knob, busy, flat, intervals, rules)
}
if __name__ == "__main__":
    for part in options.parts:
        PARTS[part]()
