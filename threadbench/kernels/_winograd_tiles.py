"""The geometry of Winograd's F(4x4, 3x3): tiles, blocks of tiles, and their transforms.

A channels-last image is a table with one row of channels for each pixel. Cutting it into padded
tiles and transforming them is then a sparse matrix times that table, and so is the way back.
``embedding_bag`` is torch's fast, threaded kernel for exactly that product.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import torch
from torch import Tensor

OUT = 4  # a tile's side in the output
SIDE = OUT + 2  # and in the input
CELLS = SIDE * SIDE

# With these interpolation points the float32 error is near that of a direct convolution (about
# 1e-6). The textbook 0, ±1, ±2 gives several times more.
_POINTS = (0.0, 0.625, -0.625, 1.5, -1.5)


def _vandermonde(columns: int) -> Tensor:
    finite = torch.vander(torch.tensor(_POINTS, dtype=torch.float64), columns, increasing=True)
    return torch.cat([finite, torch.eye(columns, dtype=torch.float64)[-1:]])


@cache
@torch.inference_mode(False)
def filter_transform() -> Tensor:
    """The 36 x 9 matrix that takes a 3x3 filter to a transformed one."""
    return torch.kron(_vandermonde(3), _vandermonde(3)).float()


@dataclass(frozen=True)
class Sparse:
    """A sparse matrix, as coordinates sorted by row."""

    rows: Tensor
    columns: Tensor
    values: Tensor
    shape: tuple[int, int]

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]) -> Sparse:
        rows, order = rows.sort(stable=True)
        return cls(rows, columns[order], values[order], shape)

    @cached_property
    def transposed(self) -> Sparse:
        return Sparse.of(self.columns, self.rows, self.values, self.shape[::-1])

    @cached_property
    def _offsets(self) -> Tensor:
        return torch.searchsorted(self.rows, torch.arange(self.shape[0] + 1), out_int32=True)

    def __matmul__(self, table: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            self.columns,
            table,
            self._offsets,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )


@dataclass(frozen=True)
class Transforms:
    """The sparse matrices from pixels to transformed tiles and back, for one shape of block."""

    tiles: int
    to_tiles: Sparse  # rows in the order (tile, cell), so that a tile's pixels are read once
    to_pixels: Sparse  # columns in the order (cell, tile), as the batched product leaves them

    @cached_property
    def from_tiles(self) -> Sparse:
        """The transpose of ``to_tiles``, with its columns in the order (cell, tile)."""
        forth = self.to_tiles
        columns = forth.rows % CELLS * self.tiles + forth.rows // CELLS
        return Sparse.of(forth.columns, columns, forth.values, forth.shape[::-1])


@dataclass(frozen=True)
class TileBlock:
    """Tiles that are processed together: whole images, or a band across one image."""

    source: slice  # rows of the input table
    target: slice  # rows of the output table
    transforms: Transforms


def _along(matrix: Tensor, tiles: int, size: int, pad: int) -> tuple[Tensor, ...]:
    """Return the tile, cell, pixel and value of each entry of a transform along one axis.

    The padding has no entries.
    """
    keep = matrix.abs() > 1e-12
    cell, offset = keep.nonzero().repeat(tiles, 1).unbind(1)
    tile = torch.arange(tiles).repeat_interleave(int(keep.sum()))
    pixel = tile * OUT + offset - pad
    inside = (pixel >= 0) & (pixel < size)
    return tile[inside], cell[inside], pixel[inside], matrix[cell, offset][inside]


def _entries(
    matrix: Tensor, images: int, grid: tuple[int, int], size: tuple[int, int], pad: tuple[int, int]
) -> tuple[Tensor, ...]:
    """Return the tile, cell, pixel and value of each entry of a 2-D transform of several images."""
    down = [part.view(1, -1, 1) for part in _along(matrix, grid[0], size[0], pad[0])]
    across = [part.view(1, 1, -1) for part in _along(matrix, grid[1], size[1], pad[1])]
    image = torch.arange(images).view(-1, 1, 1)
    parts = torch.broadcast_tensors(
        ((image * grid[0] + down[0]) * grid[1] + across[0]).int(),
        (down[1] * SIDE + across[1]).int(),
        ((image * size[0] + down[2]) * size[1] + across[2]).int(),
        (down[3] * across[3]).float(),
    )
    return tuple(part.flatten() for part in parts)


@lru_cache(maxsize=128)
@torch.inference_mode(False)  # what is cached may serve training later
def _transforms(
    images: int, source: tuple[int, int], target: tuple[int, int], pad: tuple[int, int]
) -> Transforms:
    grid = (-(-target[0] // OUT), -(-target[1] // OUT))
    tiles = images * grid[0] * grid[1]
    inward = torch.linalg.inv(_vandermonde(SIDE)).T
    tile, cell, pixel, value = _entries(inward, images, grid, source, pad)
    shape = (tiles * CELLS, images * source[0] * source[1])
    to_tiles = Sparse.of(tile * CELLS + cell, pixel, value, shape)
    tile, cell, pixel, value = _entries(_vandermonde(OUT), images, grid, target, (0, 0))
    shape = (images * target[0] * target[1], tiles * CELLS)
    return Transforms(tiles, to_tiles, Sparse.of(pixel, cell * tiles + tile, value, shape))


def _even_step(count: int, most: int) -> int:
    """The size of the fewest equal parts of ``count`` that are no larger than ``most``."""
    return -(-count // -(-count // max(1, most)))


@lru_cache(maxsize=256)
def blocks(images: int, size: tuple[int, int], pad: tuple[int, ...], most: int) -> list[TileBlock]:
    """Cover a batch with blocks of about ``most`` tiles at most."""
    height, width = size
    out_height = height + 2 * pad[0] - 2
    out_width = width + 2 * pad[1] - 2
    down = -(-out_height // OUT)
    across = -(-out_width // OUT)
    together = _even_step(images, most // (down * across))
    band = _even_step(down, most // across) * OUT
    cut = []
    for image in range(0, images, together):
        count = min(together, images - image)
        for top in range(0, out_height, band):
            rows = min(band, out_height - top)
            first = max(0, top - pad[0])
            last = min(height, top + rows + 2 - pad[0])
            source = (image * height + first) * width
            target = (image * out_height + top) * out_width
            margin = (first - top + pad[0], pad[1])
            cut.append(
                TileBlock(
                    slice(source, source + count * (last - first) * width),
                    slice(target, target + count * rows * out_width),
                    _transforms(count, (last - first, width), (rows, out_width), margin),
                )
            )
    return cut
