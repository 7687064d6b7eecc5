"""How a convolution is cut up, from its sizes, the thread count and the cache. Pure functions.

Each candidate's time is estimated in vector multiply-adds, and the least wins. Nothing is timed,
so the same settings give the same plan, and so the same bits, on every call.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from .library import Variant

PATCHES = 0  # in place of a tile's side, for im2col
TILES = (2, 4, 6)
RUN = 128  # the largest tile sums this many channels at a time, to limit rounding error
_GRADIENT_RANGES = ((128, 256), (256, 128), (128, 128), (64, 64), (32, 64), (16, 32))
LONGEST_PATCH = 8192  # values, which bounds the scratch memory of im2col's filter gradient
MOST_SHARED_BYTES = 72 << 20
_MOST_BLOCK_BYTES = 8 << 20  # of a worker's transformed tiles or patches
_FLOAT_BYTES = 4
_SHARED_AT_ONCE = 32  # channels of filters that one piece packs for all threads

# What one vector of one cell costs, measured on a Zen 5.
_PIXEL_TRANSFORM = 14
_OWN_FILTER_TRANSFORM = 6
_SHARED_FILTER_TRANSFORM = 17
_PACKING = 200  # packing all nine taps, whatever the number of cells
_COPY = 4
_GATED = 2  # times as much for the gradient, which usually comes with a gate
_FETCH = 16  # a load from beyond the second-level cache
_CHECKSUM = 24  # hashing a weight, to know that its packed copy is current
_SPILLING = 0.015  # the share of time added for each multiple by which the sums exceed the cache
_THREADS_THAT_FILL_MEMORY = 8  # more than this share its bandwidth
_WORTH_KEEPING = 0.98  # packed filters take memory, so they must cut the time to this share
_LARGE_TILE_PENALTY = 1.04  # it rounds worse, so it has to gain more than this


class Packing(IntEnum):
    """When the filters are packed, as in c/kernels.h."""

    EACH = 0
    FIRST = 1
    ONLY = 2
    NEVER = 3


@dataclass(frozen=True)
class Problem:
    """The sizes of a convolution and the hardware to plan it for.

    The image sizes are the output's.
    """

    images: int
    height: int
    width: int
    channels: int
    filters: int
    taps: int
    variant: Variant
    threads: int
    cache_bytes: int  # each thread's second level

    def tiles(self, tile: int) -> int:
        side = tile or 1
        return self.images * _parts(self.height, side) * _parts(self.width, side)

    def depth(self, tile: int) -> int:
        """Return the inner dimension of the convolution's matrix products, for this tile size."""
        return self.channels * (1 if tile else self.taps)

    def vectors(self, size: int) -> int:
        return _parts(size, self.variant.lanes)

    def padded(self, size: int) -> int:
        return self.vectors(size) * self.variant.lanes


class ConvolutionPlan(NamedTuple):
    """The tiling and packing of a convolution: the last fields of ``Winograd`` in c/kernels.h."""

    tile: int
    blocks: int
    panel: int
    depth: int
    packing: Packing

    def pieces(self, problem: Problem) -> int:
        return self.blocks * _parts(problem.filters, self.panel)


class GradientPlan(NamedTuple):
    """The tiling of a filter gradient: the last fields of ``FilterGradient`` in c/kernels.h."""

    tile: int
    parts: int
    block: int
    filter_range: int
    channel_range: int

    def pieces(self, problem: Problem) -> int:
        channel_ranges = _parts(problem.depth(self.tile), self.channel_range)
        return self.parts * _parts(problem.filters, self.filter_range) * channel_ranges


def _parts(size: int, part: int) -> int:
    return -(-size // part)


def _cells(tile: int) -> int:
    return (tile + 2) ** 2 if tile else 1


def _even_range(problem: Problem, size: int, most: int) -> int:
    """The length, in whole vectors, of the fewest equal ranges that are no longer than ``most``."""
    return problem.padded(_parts(size, _parts(size, most)))


def _product_cost(problem: Problem, rows: float, columns: int, depth: int) -> float:
    """Estimate a matrix product's cost. A narrow or short register block costs more, in loads."""
    vectors = problem.vectors(columns)
    rows_at_once = min(rows, problem.variant.rows)
    loads_a_product = 1 / vectors + 1 / rows_at_once
    return rows * depth * vectors * math.sqrt(max(1, 1.4 * loads_a_product))


def _usual_block(problem: Problem, tile: int, packing: Packing) -> int:
    """Return how many tiles to multiply at once. With more, each filter is fetched less often."""
    tile_bytes = _cells(tile) * problem.padded(problem.depth(tile)) * _FLOAT_BYTES
    if packing is not Packing.EACH:
        usual = 24 if 24 * tile_bytes <= 0.4 * problem.cache_bytes else 54
    else:  # their sums stay in the cache from one chunk of channels to the next
        sums_bytes = _cells(tile) * problem.variant.panel * _FLOAT_BYTES
        usual = min(128, max(24, int(0.6 * problem.cache_bytes / sums_bytes)))
    return max(1, min(usual, _MOST_BLOCK_BYTES // tile_bytes))


def _chunk(problem: Problem, tile: int, packing: Packing) -> int:
    """Return how many channels to multiply at once, so that their packed filters fit the cache."""
    deepest = 4096 // problem.variant.panel if packing is Packing.EACH else 512
    if tile == TILES[-1]:  # whole runs, so that every plan gives the same bits
        return min(problem.padded(problem.channels), max(RUN, deepest))
    return _even_range(problem, problem.channels, deepest)


def _convolution_plans(
    problem: Problem, tile: int, packings: tuple[Packing, ...]
) -> Iterator[ConvolutionPlan]:
    variant = problem.variant
    tiles = problem.tiles(tile)
    widths = {max(variant.lanes, variant.panel // shrink) for shrink in (1, 2, 4)}
    panels = sorted({_even_range(problem, problem.filters, most) for most in widths}, reverse=True)
    for packing, panel in product(packings, panels):
        depth = _chunk(problem, tile, packing)
        fewest = _parts(tiles, _usual_block(problem, tile, packing))
        enough = _parts(problem.threads, _parts(problem.filters, panel))
        for blocks in sorted({fewest, _parts(fewest, enough) * enough}):
            plan = ConvolutionPlan(tile, min(blocks, tiles), panel, depth, packing)
            if _shared_bytes(problem, plan) <= MOST_SHARED_BYTES:
                yield plan


def _shared_bytes(problem: Problem, plan: ConvolutionPlan) -> int:
    if plan.packing is Packing.EACH:
        return 0
    matrices = _parts(problem.filters, plan.panel) * _parts(problem.channels, plan.depth)
    return matrices * _cells(plan.tile) * (plan.depth * plan.panel + 32) * _FLOAT_BYTES


def _convolution_cost(problem: Problem, plan: ConvolutionPlan) -> float:
    """Estimate the cost of a convolution plan for its busiest thread."""
    panels = _parts(problem.filters, plan.panel)
    rows = problem.tiles(plan.tile) / plan.blocks
    pieces = _parts(plan.pieces(problem), problem.threads)
    panel_size = problem.channels * problem.vectors(plan.panel)
    piece = _product_cost(problem, rows, plan.panel, problem.channels)
    piece += _PIXEL_TRANSFORM * rows * problem.vectors(plan.panel)
    filters = 0.0
    packing = _PACKING / _cells(plan.tile)
    if plan.packing is Packing.EACH:
        piece += (packing + _OWN_FILTER_TRANSFORM) * panel_size
    else:  # fetching them mostly overlaps with the product
        streams = problem.threads / plan.blocks
        fetching = _FETCH * panel_size * max(1, streams / _THREADS_THAT_FILL_MEMORY)
        piece = max(piece, fetching) + 0.1 * fetching
    if plan.packing is Packing.FIRST:
        parts = _parts(problem.channels, _SHARED_AT_ONCE)
        rounds = _parts(panels * parts, problem.threads)
        filters = (packing + _SHARED_FILTER_TRANSFORM) * panel_size / parts * rounds
    shares_tiles = plan.blocks < problem.threads
    blocks = plan.blocks / problem.threads if shares_tiles else _parts(pieces, panels)
    inputs = _PIXEL_TRANSFORM * rows * problem.vectors(problem.channels) * blocks
    return _cells(plan.tile) * (pieces * piece + filters + inputs)


def _gradient_plans(problem: Problem, tile: int) -> Iterator[GradientPlan]:
    depth = problem.depth(tile)
    tiles = problem.tiles(tile)
    part_bytes = problem.filters * (problem.taps * problem.channels + 17) * _FLOAT_BYTES
    most_parts = min(tiles, 1 + MOST_SHARED_BYTES // part_bytes)
    for most_filters, most_channels in _GRADIENT_RANGES:
        filter_range = _even_range(problem, problem.filters, most_filters)
        channel_range = _even_range(problem, depth, most_channels if tile else depth)
        tile_bytes = _cells(tile) * (filter_range + channel_range) * _FLOAT_BYTES
        block = 54 if tile else max(32, min(128, problem.cache_bytes // (4 * tile_bytes)))
        ranges = _parts(problem.filters, filter_range) * _parts(depth, channel_range)
        # Several pieces for each thread let a quick one relieve a slow one.
        for pieces in (4 * problem.threads, problem.threads):
            parts = min(most_parts, _parts(pieces, ranges)) if problem.threads > 1 else 1
            yield GradientPlan(tile, parts, block, filter_range, channel_range)


def _gradient_cost(problem: Problem, plan: GradientPlan) -> float:
    tiles = problem.tiles(plan.tile) / plan.parts
    vectors = problem.vectors(plan.channel_range)
    columns = min(plan.channel_range, problem.variant.panel)
    piece = _product_cost(problem, plan.filter_range, columns, 1) * tiles
    piece *= vectors / problem.vectors(columns)
    pixel = _PIXEL_TRANSFORM if plan.tile else _COPY
    piece += pixel * tiles * (vectors + _GATED * problem.vectors(plan.filter_range))
    piece += _PIXEL_TRANSFORM * plan.filter_range * vectors
    sums_bytes = _cells(plan.tile) * plan.filter_range * plan.channel_range * _FLOAT_BYTES
    piece *= 1 + _SPILLING * max(0, sums_bytes / problem.cache_bytes - 1)
    pieces = plan.pieces(problem) / problem.threads
    waiting = 0.05 if problem.threads > 1 else 0  # for the slowest thread's last piece
    return _cells(plan.tile) * piece * (math.ceil(pieces) + waiting)


def _rank(problem: Problem, plan: ConvolutionPlan | GradientPlan) -> tuple[bool, float]:
    """Return a plan's sort key: whether it leaves a thread without work, and then its cost."""
    if isinstance(plan, ConvolutionPlan):
        cost = _convolution_cost(problem, plan)
    else:
        cost = _gradient_cost(problem, plan)
    penalty = _LARGE_TILE_PENALTY if plan.tile == TILES[-1] else 1
    return plan.pieces(problem) < problem.threads, cost * penalty


def _best(problem: Problem, tiles: tuple[int, ...], *packings: Packing) -> ConvolutionPlan | None:
    plans = (plan for tile in tiles for plan in _convolution_plans(problem, tile, packings))
    return min(plans, key=lambda plan: _rank(problem, plan), default=None)


def convolution(problem: Problem, tiles: tuple[int, ...]) -> ConvolutionPlan:
    """Return the cheapest Winograd plan whose tile size is one of ``tiles``."""
    plan = _best(problem, tiles, Packing.EACH, Packing.FIRST)
    assert plan is not None
    return plan


def with_kept_filters(problem: Problem, usual: ConvolutionPlan) -> ConvolutionPlan | None:
    """Return the best plan for filters that an earlier call has packed, or None if it gains little.

    The plan has the same tile size as ``usual``, so its result is the same bit for bit.
    """
    plan = _best(problem, (usual.tile,), Packing.NEVER)
    if plan is None:
        return None
    checking = _CHECKSUM * problem.taps * problem.channels * problem.vectors(problem.filters)
    cost = _convolution_cost(problem, plan) + checking / min(
        problem.threads, _THREADS_THAT_FILL_MEMORY
    )
    gain = cost / _convolution_cost(problem, usual)
    return plan if gain < _WORTH_KEEPING else None


@lru_cache(maxsize=4096)
def filter_gradient(problem: Problem, tiles: tuple[int, ...]) -> GradientPlan:
    plans = (plan for tile in tiles for plan in _gradient_plans(problem, tile))
    return min(plans, key=lambda plan: _rank(problem, plan))
