/* The largest or the average value in each window. A piece is a range of (output pixel, channels).
 */
#include "pack.h"
#include "team.h"

enum { VECTORS = 4, CHANNELS = VECTORS * LANES, WORK_FOR_A_VALUE = 4 /* multiply-adds */ };

typedef struct {
    const Pooling *job;
    i64 ranges, count, pieces;
} Layout;

/* The window's part that lies in the image, along one axis. */
INLINE Range inside(i64 at, i64 stride, i64 padding, i64 length, i64 size) {
    i64 first = max(0, at * stride - padding);
    return (Range){first, min(size, at * stride - padding + length) - first};
}

/* Pools one window for some channels. As in torch, a NaN is the largest. Each row is summed by
 * itself, which rounds less. */
INLINE void pool(const Pooling *job, float *to, const float *from, i64 rows, i64 columns,
                 i64 channels, const int vectors, const bool is_largest) {
    Vector results[VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) results[v] =
        splat(is_largest ? -__builtin_inff() : 0);
    for (i64 y = 0; y < rows; y++, from += job->input.row_stride) {
        Vector sums[VECTORS] = {0};
        for (i64 x = 0; x < columns; x++) UNROLLED for (int v = 0; v < vectors; v++) {
                Vector value = load_some(from + x * job->input.pixel_stride + v * LANES,
                                         vectors == 1 ? channels : LANES);
                if (!is_largest)
                    sums[v] += value;
                else
                    results[v] =
                        choose((Integers)(value != value), value, at_least(value, results[v]));
            }
        UNROLLED for (int v = 0; v < vectors; v++) if (!is_largest) results[v] += sums[v];
    }
    float count = job->kind == AVERAGE ? rows * columns : job->window.height * job->window.width;
    UNROLLED for (int v = 0; v < vectors; v++)
        store_some(to + v * LANES, is_largest ? results[v] : results[v] / count,
                   vectors == 1 ? channels : LANES);
}

static void pool_piece(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const Layout *l = context;
    const Pooling *job = l->job;
    const Window *w = &job->window;
    Range items = even_part(l->count, l->pieces, piece);
    i64 pixel = items.first / l->ranges, range = items.first % l->ranges;
    Place at = place_of(pixel, w->output_height, w->output_width);
    for (i64 item = 0; item < items.count; item++) {
        Range rows = inside(at.y, w->stride_y, w->padding_y, w->height, job->input.height);
        Range columns = inside(at.x, w->stride_x, w->padding_x, w->width, job->input.width);
        Range channels = fixed_part(job->input.channels, CHANNELS, range);
        const float *from = job->input.data +
                            offset_of(&job->input, at.image, rows.first, columns.first) +
                            channels.first;
        float *to = job->output + pixel * job->input.channels + channels.first;
        if (channels.count < CHANNELS)
            for (i64 c = 0; c < channels.count; c += LANES)
                pool(job, to + c, from + c, rows.count, columns.count,
                     min(LANES, channels.count - c), 1, job->kind == LARGEST);
        else if (job->kind == LARGEST)
            pool(job, to, from, rows.count, columns.count, 0, VECTORS, true);
        else
            pool(job, to, from, rows.count, columns.count, 0, VECTORS, false);
        if (++range < l->ranges) continue;
        range = 0;
        pixel++;
        at = next_place(at, w->output_height, w->output_width);
    }
}

bool pooling(const Pooling *job, Team *team) {
    const Window *w = &job->window;
    Layout l = {.job = job, .ranges = ceil_div(job->input.channels, CHANNELS)};
    l.count = job->input.count * w->output_height * w->output_width * l.ranges;
    l.pieces =
        pieces_for(team, l.count * CHANNELS * w->height * w->width * WORK_FOR_A_VALUE, l.count);
    run_pieces(team, l.pieces, pool_piece, &l);
    return true;
}
