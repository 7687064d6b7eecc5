/* Winograd's output transform: cells go back to pixels, which are finished and stored. */
#include "finish.h"
#include "squares.h"
#include "uneven.h"

/* One vector of channels of the part of a tile that lies within the output. */
typedef struct {
    i64 height, width;
    i64 offset, row_stride, pixel_stride; /* in the output, if it were not pooled */
    i64 pooled_offset, pooled_row_stride;
} Target;

INLINE Target target_of(const Winograd *job, Place at, i64 channel, const int m) {
    i64 height = job->window.output_height, width = job->window.output_width;
    i64 filters = job->filters.count;
    i64 y = at.y * m, x = at.x * m;
    i64 pooled_pixel = (at.image * (height / 2) + y / 2) * (width / 2) + x / 2;
    return (Target){
        .height = min(m, height - y),
        .width = min(m, width - x),
        .offset = ((at.image * height + y) * width + x) * filters + channel,
        .row_stride = width * filters,
        .pixel_stride = filters,
        .pooled_offset = pooled_pixel * filters + channel,
        .pooled_row_stride = width / 2 * filters,
    };
}

INLINE void store_tile(const Winograd *job, Target t, Channels c, const Vector *sums, const int m) {
    for (i64 y = 0; y < t.height; y++) UNROLLED for (int x = 0; x < m; x++) {
            i64 offset = t.offset + y * t.row_stride + x * t.pixel_stride;
            if (x >= t.width) continue;
            Vector value = finished(&job->finish, c, sums[y * m + x], offset);
            store_some(job->output + offset, value, c.lanes);
        }
}

INLINE void store_pooled(const Winograd *job, Target t, Channels c, const Vector *sums,
                         const int m) {
    for (i64 y = 0; y < t.height / 2; y++)
        for (i64 x = 0; x < t.width / 2; x++) {
            Vector values[4];
            UNROLLED for (int i = 0; i < 4; i++) {
                i64 down = 2 * y + i / 2, across = 2 * x + i % 2;
                i64 offset = t.offset + down * t.row_stride + across * t.pixel_stride;
                values[i] = finished(&job->finish, c, sums[down * m + across], offset);
            }
            i64 offset = t.pooled_offset + y * t.pooled_row_stride + x * t.pixel_stride;
            store_largest(&job->finish, c, values, job->output, offset);
        }
}

INLINE void store_sums(const Winograd *job, Place at, Range panel, i64 k, const Vector *sums,
                       const int m) {
    Target t = target_of(job, at, panel.first + k, m);
    Channels c = channels_at(&job->finish, panel.first + k, min(LANES, panel.count - k));
    if (job->finish.pool)
        store_pooled(job, t, c, sums, m);
    else
        store_tile(job, t, c, sums, m);
}

INLINE void output_tiles(Cells from, const Winograd job, Range tiles, Range panel, const int m) {
    Grid grid = output_grid(&job.window, m);
    Place at = place_of(tiles.first, grid.down, grid.across);
    for (i64 tile = 0; tile < tiles.count; tile++, at = next_place(at, grid.down, grid.across))
        for (i64 k = 0; k < panel.count; k += LANES) {
            Vector sums[MOST_CELLS];
            Square cells = cells_at(from, tile, k, m);
            Square pixels = local_square(sums, m);
            BOTH_AXES(output_line, pixels, m, cells, m + 2, m);
            store_sums(&job, at, panel, k, sums, m);
        }
}

void transform_output(Cells from, const Winograd *job, Range tiles, Range panel) {
    FOR_TILE(job->tile, output_tiles, from, *job, tiles, panel);
}

INLINE void repaired_tile(Cells from, i64 row, const Winograd *job, i64 tile, Range panel,
                          Repairs repairs, const float *direct, const int m) {
    Grid grid = output_grid(&job->window, m);
    for (i64 k = 0; k < panel.count; k += LANES) {
        Vector sums[MOST_CELLS];
        Square cells = cells_at(from, row, k, m);
        Square pixels = local_square(sums, m);
        BOTH_AXES(output_line, pixels, m, cells, m + 2, m);
        for (i64 output = 0, done = 0; output < m * m; output++) {
            if (repairs.zero >> output & 1) sums[output] = splat(0);
            if (repairs.direct >> output & 1) sums[output] = load(direct + done++ * job->panel + k);
        }
        store_sums(job, place_of(tile, grid.down, grid.across), panel, k, sums, m);
    }
}

void store_repaired(Cells from, i64 row, const Winograd *job, i64 tile, Range panel,
                    Repairs repairs, const float *direct) {
    FOR_TILE(job->tile, repaired_tile, from, row, job, tile, panel, repairs, direct);
}
