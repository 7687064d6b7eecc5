#include "strip.h"

#include "finish.h"
#include "register_block.h"

typedef struct {
    uintptr_t at, pace;
} Fetch;

/* Returns the memory for one register block to prefetch. With none left it returns an address that
 * is in the cache, since fetching that is cheaper than a branch. */
INLINE Fetch next_fetch(Strip *s, i64 fetches) {
    Upcoming *from = s->near.rows > 0 ? &s->near : &s->far;
    if (from->rows <= 0) return (Fetch){(uintptr_t)s, 0};
    Fetch fetch = {from->start + from->done, from->pace};
    from->done += from->pace * fetches;
    if (from->done >= from->size) {
        from->start += from->step;
        from->done = 0;
        from->rows--;
    }
    return fetch;
}

/* Prefetches the same columns of the next strip. */
INLINE void fetch_below(const float *data, i64 step, const int rows, const int vectors) {
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int c = 0; c < vectors * LANES; c += LINE)
        prefetch(data, ((rows + r) * step + c) * sizeof(float));
}

INLINE void store_block(const Strip *s, i64 first, Vector sums[][PANEL_VECTORS], const int rows,
                        const int vectors, const bool is_whole) {
    const i64 step = s->output_stride;
    float *const output = s->output + first;
#define LANES_OF(v) (is_whole || (v) + 1 < vectors ? LANES : s->columns - first - (v) * LANES)
#define EACH_SUM UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
    if (s->earlier) {
        const float *earlier = s->earlier + first;
        const i64 earlier_stride = s->earlier_stride;
        EACH_SUM sums[r][v] += load(earlier + r * earlier_stride + v * LANES);
    }
    if (s->finish) {
        const Finish *f = s->finish;
        UNROLLED for (int v = 0; v < vectors; v++) {
            Channels c = channels_at(f, s->column + first + v * LANES, LANES_OF(v));
            UNROLLED for (int r = 0; r < rows; r++) sums[r][v] = scaled(c, sums[r][v]);
        }
        if (s->residual) {
            const float *residual = s->residual + first;
            const i64 residual_stride = s->residual_stride;
            EACH_SUM sums[r][v] +=
                load_some(residual + r * residual_stride + v * LANES, LANES_OF(v));
        }
        EACH_SUM sums[r][v] = clamped(f, sums[r][v]);
    }
    if (s->is_uncached)
        EACH_SUM store_uncached(output + r * step + v * LANES, sums[r][v]);
    else if (is_whole || !s->is_exact)
        EACH_SUM store(output + r * step + v * LANES, sums[r][v]);
    else
        EACH_SUM store_some(output + r * step + v * LANES, sums[r][v], LANES_OF(v));
}

/* Computes register blocks of this size side by side, for the columns from `first` to `end`. The
 * usual case has contiguous rows and packed panels, whose strides are then constants. */
INLINE void blocks(Strip *s, i64 first, i64 end, const int rows, const int vectors,
                   const bool is_usual) {
    const i64 row_stride = s->row_stride, depth_stride = is_usual ? 1 : s->depth_stride,
              depth = s->depth;
    const i64 right_stride = !is_usual && s->right_stride ? s->right_stride : vectors * LANES;
    const i64 fetches = (uint64_t)depth / STEPS_FOR_A_FETCH;
    for (; first < end; first += vectors * LANES) {
        if (s->is_exact && !s->is_uncached)
            fetch_below(s->output + first, s->output_stride, rows, vectors);
        if (s->residual) fetch_below(s->residual + first, s->residual_stride, rows, vectors);
        if (s->earlier) fetch_below(s->earlier + first, s->earlier_stride, rows, vectors);
        Fetch one = next_fetch(s, fetches), other = next_fetch(s, fetches);
        const float *starts[8], *right = s->right + (s->right_stride ? first : first * depth);
        find_rows(starts, s->left, row_stride, rows);
        Vector sums[8][PANEL_VECTORS];
        EACH_SUM sums[r][v] = splat(0);
        i64 index = 0;
        for (const float *stop = right + fetches * STEPS_FOR_A_FETCH * right_stride;
             right != stop;) {
            UNROLLED for (int i = 0; i < STEPS_FOR_A_FETCH; i++) {
                add_step(sums, starts, index, right, rows, vectors);
                index += depth_stride;
                right += right_stride;
                if (!is_usual || i == STEPS_FOR_A_FETCH - 1) {
                    OPAQUE(index);
                    OPAQUE(right);
                }
                if (i == 0) __builtin_prefetch((const void *)one.at, 0, 2);
                if (i == 2) __builtin_prefetch((const void *)other.at, 0, 2);
            }
            one.at += one.pace;
            other.at += other.pace;
        }
        for (i64 count = depth % STEPS_FOR_A_FETCH; count; count--) {
            add_step(sums, starts, index, right, rows, vectors);
            index += depth_stride;
            right += right_stride;
        }
        if (first + vectors * LANES <= s->columns)
            store_block(s, first, sums, rows, vectors, true);
        else
            store_block(s, first, sums, rows, vectors, false);
    }
}

#define DEFINE(r, v)                                                                               \
    static void blocks_##r##x##v(Strip *s, i64 first, i64 end) {                                   \
        if (v > PANEL_VECTORS || r > MOST_ROWS(v)) return;                                         \
        if (r >= ROWS - 1 && s->depth_stride == 1 && !s->right_stride)                             \
            blocks(s, first, end, r, v, true);                                                     \
        else                                                                                       \
            blocks(s, first, end, r, v, false);                                                    \
    }
#define NAME(r, v) [v][r] = blocks_##r##x##v,

EACH_SIZE(DEFINE)
static void (*const BLOCKS[5][9])(Strip *, i64, i64) = {EACH_SIZE(NAME)};

void multiply_strip(Strip *s) {
    i64 whole = s->columns / PANEL * PANEL;
    if (whole) BLOCKS[PANEL_VECTORS][s->rows](s, 0, whole);
    if (whole < s->columns)
        BLOCKS[ceil_div(s->columns - whole, LANES)][s->rows](s, whole, s->columns);
}
