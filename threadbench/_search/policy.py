"""Every tuned number of the search and its scheduling, with the reason for it.

``experiments/search/simulate.py rules`` shows what the search loses without each of its rules.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """The numbers that ``tune`` and ``sweep`` share. Times are in seconds."""

    # The Gaussian process. Its scores are the logs of times, so 0.01 is about 1%.
    length_scale: float = 5.0  # the effect of a thread count changes over this many doublings
    prior_width: float = 1.5  # a few trials may move the log of a term's variance this far
    word_share: float = 0.1  # a knob that is not a count usually has this share of a count's effect
    pair_share: float = 0.3  # two knobs interact less than each acts alone
    crowding_variance: float = 1.0  # oversubscription can multiply a time several times over
    least_variance: float = 0.01  # a few like trials do not prove that the surface is flat
    trial_noise: float = 0.025  # a trial's error, until the fit finds another
    drift: float = 0.005  # a machine's speed moves by this from one trial to the next
    knee: float = 0.4  # scores this far above the best are compressed, as their size tells little
    likely_gain: float = 0.05  # what a value that often wins is expected to give
    fit_steps: int = 60  # the likelihood has stopped rising by then
    fit_rate: float = 0.4  # larger steps make the fit oscillate

    # Proposing and running trials.
    trials: int = 30  # the default limit, in which seven knobs on 128 cores are solved
    beam: int = 3  # a proposal climbs from this many points, for as many steps
    shortlist: int = 40  # this many proposals are ranked by expected improvement per second
    knob_price: float = 0.004  # every knob is one more thing to ship, so it has to gain this
    least_improvement: float = 0.0005  # a smaller expected improvement is not worth a trial
    patience: float = 2.0  # fruitless trials that end a search, times 1 + log10(points)²
    progress: float = 1.03  # a smaller gain is likely noise, and does not renew the patience
    search_share: float = 0.6  # the rest of the time is for telling the leaders apart
    cut_off: float = 1.5  # a trial this much slower than the best cannot be the best
    far_too_slow: float = 3.0  # the cut-off where the figure of a slow run is wanted
    jitter_seconds: float = 0.3  # a short run may take this much longer for no reason
    turn_seconds: float = 0.4  # a function's trial averages over this much of its calls
    tail_seconds: float = 2.0  # a trial of a 99th percentile needs this much of its calls

    # The race.
    finalists: int = 6  # more of them would leave too few rounds for each
    close: float = 1.25  # a trial on a shared machine can be wrong by this factor
    rounds: int = 8  # the error falls too slowly after this many
    confidence: float = 0.95  # one-sided, for a difference to count as settled
    indifference: float = 0.01  # a wrong choice that costs less than this is not worth a round
    plain_gain: float = 1.5  # luck does not explain such a lead over stock

    # The confirmation.
    worth_confirming: float = 1.04  # a smaller gain would seldom reach the 5% of a verdict
    fewest_pairs: int = 3  # two pairs give an interval that is too wide to say anything
    usual_pairs: int = 5  # a modest gain needs this many on a shared machine
    most_pairs: int = 10  # beyond this, the machine's slow drift outweighs the pairs' noise
    narrow: float = 1.4  # an interval whose ends are this close needs no more pairs
    early_chance: float = 0.002  # looking after every pair needs a strict p-value to stop on
    margin: float = 1.2  # a pair may take this much longer than its forecast
    pair_starts: float = 1.4  # two workers that start together take as long as this many starts

    # A torch program's steps.
    fewest_steps: int = 3  # the first is cold, and two more show a steady state
    shortest_window: float = 3.0  # less of stock's steps would be mostly noise
    longest_window: float = 20.0  # more would only make every pair longer
    window_share: float = 0.04  # of the budget for the window, leaving time for pairs and starts
    step_trial_seconds: float = 0.8  # of stock's steps, so that one run serves several trials
    step_turn_seconds: float = 0.25  # two runs change turns faster than the machine drifts
    long_step: float = 0.5  # a change of settings costs little beside such a step
    warm_up_steps: int = 2  # weights are packed in the second
    slack_seconds: float = 5.0  # stopping a run costs a start, so it is not stopped for less

    # A sweep's searches.
    sweep_seconds: float = 45.0  # one search, which the rows of a long sweep soon repay
    sweep_share: float = 0.3  # of a budget, for all searches, as the rows are the evidence
    sweep_share_of_rows: float = 0.15  # without a budget, of one call of each row
    sweep_trials: int = 12  # the first guesses, and a few proposals
    sweep_calls: int = 30  # a search needs the time of this many stock calls
    sweep_doublings: float = 2.0  # a winner serves from half to twice its size
    threads_gain: float = 1.1  # thread counts alone get a row if they give this much
    threads_row_seconds: float = 8.0  # a call longer than this gets no row for thread counts alone
    micro_batch: int = 16  # large batches are split into these, which keep the cores busy

    # A sweep's pairs.
    point_seconds: float = 10.0  # without a budget, a point gets the pairs that fit in this
    doubt_seconds: float = 30.0  # a point that is not sure gets the pairs that fit in this
    sweep_doubt_seconds: float = 240.0  # or in its share of this, so a lone point can be sure
    pair_growth: float = 1.6  # each pair beyond the fewest tells less, and so ranks lower
    sure_weight: float = 15.0  # a sure point yields to others that cost up to this many times more
    planning_share: float = 0.02  # of the time, for forecasting the points anew


POLICY = Policy()
