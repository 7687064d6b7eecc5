/* Winograd's F(m x m, 3 x 3) for m = 2, 4 and 6, on vectors of channels.
 *
 * A transformed tile has (m + 2)^2 cells. The convolution is out(filter(g) * in(d)), with the
 * product taken cell by cell. The filters' gradient is the transpose of that with respect to g.
 */
#pragma once

#include "pack.h"
#include "prefetch.h"

enum { MOST_SIDE = 8, MOST_CELLS = MOST_SIDE * MOST_SIDE, TAPS = 9 };

INLINE i64 cells_of(i64 tile) { return (tile + 2) * (tile + 2); }

/* Transformed tiles: a matrix for each cell, with a row of channels for each tile. */
typedef struct {
    float *data;
    i64 cell_stride, tile_stride;
} Cells;

/* Packed filters: for each tap, `size` floats that hold a row of filters for each channel. */
typedef struct {
    float *data;
    i64 step, size;
} Taps;

/* The sum of the magnitudes in a tile of the input, and in four of its pixels. Every 3 x 3 window
 * of the tile holds one of those. See uneven.h. */
enum { PROBES = 4 };
typedef struct {
    float total, probes[PROBES];
} Mass;
enum { MASS_FLOATS = sizeof(Mass) / sizeof(float) };

/* Tiles of `side` pixels that cover an image. Each reads `overhang` more, down and across. */
typedef struct {
    i64 down, across, side, overhang;
} Grid;

INLINE Grid output_grid(const Window *window, i64 tile) {
    i64 down = ceil_div(window->output_height, tile);
    return (Grid){down, ceil_div(window->output_width, tile), tile, 0};
}

INLINE Grid input_grid(const Window *window, i64 tile) {
    Grid grid = output_grid(window, tile);
    grid.overhang = 1;
    return grid;
}

INLINE i64 tiles_of(const Images *input, const Window *window, i64 tile) {
    return input->count * ceil_div(window->output_height, tile) *
           ceil_div(window->output_width, tile);
}

/* Transforms tiles of the input to cells, and adds these channels to each tile's mass. */
void transform_input(Cells to, Mass *masses, const Images *input, const Window *window, i64 tile,
                     Range tiles, Range channels);

/* Transforms packed filters to one row of cells. Each cell gets `taps.size` floats, in the order
 * that the taps have. */
void transform_filters(float *to, i64 cell_stride, Taps taps, i64 tile, i64 row, bool uncached);

/* Transforms one panel of sums back, finishes them, and stores them in the job's output. */
void transform_output(Cells from, const Winograd *job, Range tiles, Range panel);

/* The transpose of the output's transform. It also adds each channel's values to `totals`, and
 * stores the sum of each tile's magnitudes in `masses`. */
void transform_gradient(Cells to, float *totals, float *masses, const Images *gradient, i64 tile,
                        Range tiles, Range channels);

/* The transpose of the filters' transform, for `count` channels of one filter. */
void transform_to_taps(float *to, i64 tap_stride, Cells from, i64 tile, i64 filter, i64 count);

/* Lists the pixels of these tiles, except those that the row of tiles above has read. */
void add_tile_lines(Lines *list, const Images *images, Grid grid, Range tiles, Range channels);
