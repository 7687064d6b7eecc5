/* Winograd's transforms from pixels to cells, and from filters to cells and back. */
#include "squares.h"

/* Returns a square of `side` x `side` pixels, in place if possible. Otherwise they are copied to
 * `spare`, gated, and with zeros around the image. The next tile is `step` pixels on. */
INLINE Square pixels_at(const Images *images, Place corner, Range channels, i64 done, Vector *spare,
                        const int side, const int step) {
    i64 offset = offset_of(images, corner.image, corner.y, corner.x) + channels.first + done;
    i64 lanes = min(LANES, channels.count - done);
    i64 to_next_tile = step * images->pixel_stride - done / LINE * LINE;
    i64 ahead = done + LINE < channels.count ? LINE : to_next_tile;
    bool inside = corner.y >= 0 && corner.y + side <= images->height && corner.x >= 0 &&
                  corner.x + side <= images->width;
    if (inside && lanes == LANES && !images->gate) {
        float *first = (float *)images->data + offset;
        return (Square){first, images->row_stride, images->pixel_stride, ahead};
    }
    for (i64 y = 0; y < side; y++, offset += images->row_stride) {
        bool row_inside = (uint64_t)(corner.y + y) < (uint64_t)images->height;
        UNROLLED for (int x = 0; x < side; x++) {
            i64 at = offset + x * images->pixel_stride;
            bool exists = row_inside && (uint64_t)(corner.x + x) < (uint64_t)images->width;
            spare[y * side + x] = exists ? load_gated(images, at, lanes) : splat(0);
            fetch_near(images->data, at + ahead);
            if (images->gate) fetch_near(images->gate, at + ahead);
        }
    }
    return local_square(spare, side);
}

/* Returns the row or column of a tile at which a probe lies. Every window includes the tile's third
 * or sixth row. A row in the padding is replaced by the nearest row of the image, which the same
 * windows include. */
INLINE i64 probe_line(int which, i64 corner, i64 size, const int m) {
    return max(0, min(which ? min(5, m + 1) : 2, size - 1 - corner));
}

INLINE void input_tiles(Cells to, Mass *masses, const Images input, const Window w, Range tiles,
                        Range channels, const int m) {
    i64 down = ceil_div(w.output_height, m), across = ceil_div(w.output_width, m);
    Place at = place_of(tiles.first, down, across);
    for (i64 tile = 0; tile < tiles.count; tile++, at = next_place(at, down, across)) {
        Place corner = {at.image, at.y * m - w.padding_y, at.x * m - w.padding_x};
        Vector total = splat(0), probes[PROBES] = {0};
        for (i64 c = 0; c < channels.count; c += LANES) {
            Vector spare[MOST_CELLS];
            Square pixels = pixels_at(&input, corner, channels, c, spare, m + 2, m);
            Square cells = cells_at(to, tile, c, m);
            WEIGHING_BOTH_AXES(input_line, cells, m + 2, pixels, m + 2, m, &total);
            UNROLLED for (int i = 0; i < PROBES; i++) {
                i64 y = probe_line(i / 2, corner.y, input.height, m);
                i64 x = probe_line(i % 2, corner.x, input.width, m);
                probes[i] +=
                    magnitude(load(pixels.data + y * pixels.row_stride + x * pixels.column_stride));
            }
        }
        masses[tile].total += sum_of(total);
        UNROLLED for (int i = 0; i < PROBES; i++) masses[tile].probes[i] += sum_of(probes[i]);
    }
}

void transform_input(Cells to, Mass *masses, const Images *input, const Window *window, i64 tile,
                     Range tiles, Range channels) {
    FOR_TILE(tile, input_tiles, to, masses, *input, *window, tiles, channels);
}

INLINE void filter_row(float *to, i64 cell_stride, Taps taps, i64 row, bool uncached, const int m) {
    const float p = row && row <= m ? point(m, (int)(row - 1) / 2) * (row % 2 ? 1 : -1) : 0;
    const float *first = taps.data + (row == m + 1 ? 6 * taps.step : 0);
    for (i64 i = 0; i < taps.size; i += LANES) {
        Vector mixed[3], cells[MOST_SIDE];
        UNROLLED for (int x = 0; x < 3; x++) {
            const float *column = first + x * taps.step + i;
            mixed[x] = load(column);
            if (p != 0)
                mixed[x] += p * (load(column + 3 * taps.step) + p * load(column + 6 * taps.step));
        }
        filter_line(cells, mixed, m);
        UNROLLED for (int x = 0; x < m + 2; x++) {
            if (uncached)
                store_uncached(to + x * cell_stride + i, cells[x]);
            else
                store(to + x * cell_stride + i, cells[x]);
        }
    }
    if (uncached) finish_uncached();
}

void transform_filters(float *to, i64 cell_stride, Taps taps, i64 tile, i64 row, bool uncached) {
    FOR_TILE(tile, filter_row, to, cell_stride, taps, row, uncached);
}

INLINE void gradient_tiles(Cells to, float *totals, float *masses, const Images gradient,
                           Range tiles, Range channels, const int m) {
    i64 down = ceil_div(gradient.height, m), across = ceil_div(gradient.width, m);
    Place at = place_of(tiles.first, down, across);
    for (i64 tile = 0; tile < tiles.count; tile++, at = next_place(at, down, across)) {
        Place corner = {at.image, at.y * m, at.x * m};
        Vector mass = splat(0);
        for (i64 c = 0; c < channels.count; c += LANES) {
            Vector spare[MOST_CELLS], total = splat(0);
            Square pixels = pixels_at(&gradient, corner, channels, c, spare, m, m);
            for (int y = 0; y < m; y++) {
                Vector sum = splat(0);
                UNROLLED for (int x = 0; x < m; x++) sum +=
                    load(pixels.data + y * pixels.row_stride + x * pixels.column_stride);
                total += sum;
            }
            store(totals + c, load(totals + c) + total);
            Square cells = cells_at(to, tile, c, m);
            WEIGHING_BOTH_AXES(gradient_line, cells, m + 2, pixels, m, m, &mass);
        }
        masses[tile] = sum_of(mass);
    }
}

void transform_gradient(Cells to, float *totals, float *masses, const Images *gradient, i64 tile,
                        Range tiles, Range channels) {
    FOR_TILE(tile, gradient_tiles, to, totals, masses, *gradient, tiles, channels);
}

INLINE void filter_taps(float *to, i64 tap_stride, Cells from, i64 filter, i64 count, const int m) {
    for (i64 c = 0; c < count; c += LANES) {
        Vector sums[TAPS];
        Square cells = cells_at(from, filter, c, m);
        Square taps = local_square(sums, 3);
        BOTH_AXES(taps_line, taps, 3, cells, m + 2, m);
        for (int tap = 0; tap < TAPS; tap++)
            store_some(to + tap * tap_stride + c, sums[tap], min(LANES, count - c));
    }
}

void transform_to_taps(float *to, i64 tap_stride, Cells from, i64 tile, i64 filter, i64 count) {
    FOR_TILE(tile, filter_taps, to, tap_stride, from, filter, count);
}

void add_tile_lines(Lines *list, const Images *images, Grid grid, Range tiles, Range channels) {
    for (i64 done = 0, count; done < tiles.count; done += count) {
        Place at = place_of(tiles.first + done, grid.down, grid.across);
        count = min(tiles.count - done, grid.across - at.x);
        i64 y = at.y * grid.side, x = at.x * grid.side;
        i64 top = y ? y + grid.overhang : 0;
        i64 height = min(images->height, y + grid.side + grid.overhang) - top;
        i64 width = min(images->width, x + count * grid.side + grid.overhang) - x;
        bool one_stretch = channels.count == images->pixel_stride;
        i64 size = one_stretch ? width * channels.count : channels.count;
        for (i64 row = 0; row < height; row++) {
            i64 offset = offset_of(images, at.image, top + row, x) + channels.first;
            i64 stretches = one_stretch ? 1 : width;
            add_lines(list, images->data, offset, size, stretches, images->pixel_stride);
            if (images->gate)
                add_lines(list, images->gate, offset, size, stretches, images->pixel_stride);
        }
    }
}
