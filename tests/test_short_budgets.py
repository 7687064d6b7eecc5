"""What the tuner concludes when the budget ends early."""

import pytest

from threadbench._measure.messages import OutOfTime
from threadbench._search.space import Dimension, Space
from threadbench._search.study import Search
from threadbench._search.tuner import Outcome, Tuner


class Short:
    """There is time for the confirmation, and for nothing else."""

    def time_left(self):
        return 10.0


def outcome(seconds):
    return Outcome("ok", seconds, seconds, seconds)


@pytest.mark.parametrize("pairs, is_confirmed", [(3, True), (2, False)])
def test_a_pair_that_runs_out_of_time_leaves_those_before_it(pairs, is_confirmed):
    space = Space((Dimension("joblib", (1, 2), 2), Dimension("blas", (1, 2), 2)), 2)
    search = Search(space, [], 0)
    search.tell({"joblib": 1}, 0.50)
    search.tell({"joblib": 1, "blas": 1}, 0.47)

    def fresh_pair(point, pair):
        if pair == pairs:
            raise OutOfTime
        return outcome(2.0), outcome(1 + pair / 100)

    conclusion = Tuner(Short(), search, [outcome(2.0)]).conclude(fresh_pair)
    assert conclusion.candidate == {"joblib": 1}  # the other knob has had one lucky trial
    assert conclusion.confirmed == conclusion.finished == is_confirmed
