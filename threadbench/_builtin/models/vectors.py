"""Models whose input is a row of numbers: ``wide_deep``, ``mlp`` and ``branches``."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from threadbench._builtin.models import DTYPES
from threadbench._settings.values import count
from threadbench._workloads.api import workload
from threadbench._workloads.model import Model
from threadbench._workloads.signature import with_choices


def _flops(batch: int, widths: Sequence[int]) -> int:
    return 2 * batch * sum(inputs * outputs for inputs, outputs in pairwise(widths))


@workload
@with_choices(dtype=DTYPES)
def wide_deep(batch: int = 1024, dtype: str = "float32") -> Model:
    """Wide & Deep click prediction, with tables of 3.2 million rows"""
    from torch.nn.functional import binary_cross_entropy_with_logits

    from threadbench._builtin.networks import wide_deep as network
    from threadbench._builtin.networks.weights import built, normal, whole_numbers

    fields = (whole_numbers(network.ROWS, batch, n, seed=n) for n in (network.WIDE, network.DEEP))
    clicks = whole_numbers(2, batch, 1).float()
    return Model(
        built(network.WideDeep, dtype),
        (normal(batch, network.DENSE, dtype=dtype), *fields),
        lambda logits: binary_cross_entropy_with_logits(logits.float(), clicks),
        independent_samples=True,
        flops=_flops(batch, network.WIDTHS),
    )


@workload
@with_choices(dtype=DTYPES)
def mlp(batch: int = 5, dtype: str = "float32") -> Model:
    """A classifier so small that overhead is most of its time"""
    from threadbench._builtin.networks.chains import dense
    from threadbench._builtin.networks.weights import built, cross_entropy, normal

    widths = 1024, 64, 10
    return Model(
        built(dense, dtype, *widths),
        normal(batch, widths[0], dtype=dtype),
        cross_entropy(widths[-1], batch),
        independent_samples=True,
        flops=_flops(batch, widths),
    )


@workload
@with_choices(dtype=DTYPES)
def branches(
    batch: int = 32, towers: int = 8, depth: int = 16, width: int = 128, dtype: str = "float32"
) -> Model:
    """Small towers side by side, on which inter-op threads act"""
    from threadbench._builtin.networks.branches import Branches
    from threadbench._builtin.networks.weights import built, normal, sum_of_squares

    sizes = count("towers", towers, 1024), count("depth", depth, 1024), count("width", width, 2**16)
    return Model(
        built(Branches, dtype, *sizes),
        normal(batch, width, dtype=dtype),
        sum_of_squares,
        flops=towers * _flops(batch, [width] * (depth + 1)),
    )
