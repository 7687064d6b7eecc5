#include "multiply.h"

/* How far the fetching has come. */
typedef struct {
    uintptr_t at[2], step[2];
    Lines lines;
} Prefetch;

INLINE void fetch(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

INLINE void add_step(Vector sums[][PANEL_VECTORS], const float *left, i64 row_step,
                     const float *panel, const int rows, const int vectors) {
    Vector right[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) right[v] = load(panel + v * LANES);
    UNROLLED for (int r = 0; r < rows; r++) {
        Vector factor = splat(left[r * row_step]);
        UNROLLED for (int v = 0; v < vectors; v++) {
            Vector sum = sums[r][v] + factor * right[v];
#ifdef __clang__ /* it would load the operands of two steps first, and run out of registers */
            __asm__ volatile("" : IN_A_REGISTER(sum));
#endif
            sums[r][v] = sum;
        }
    }
}

INLINE void store_finished(const Product *p, i64 row, const int rows, const int vectors,
                           Vector sums[][PANEL_VECTORS]) {
    const Epilogue e = *p->epilogue;
    const i64 step = p->output_step;
    float *const output = p->output + row * step;
    UNROLLED for (int v = 0; v < vectors; v++) {
        i64 column = v * LANES;
        i64 lanes = v + 1 < vectors ? LANES : p->columns - column;
        Vector scale = e.scale ? load_some(e.scale + column, lanes) : splat(1);
        Vector shift = e.shift ? load_some(e.shift + column, lanes) : splat(0);
        UNROLLED for (int r = 0; r < rows; r++) {
            Vector value = sums[r][v] * scale + shift;
            if (e.residual)
                value += e.weight * load_some(e.residual + (row + r) * step + column, lanes);
            value = at_most(splat(e.high), at_least(splat(e.low), value));
            if (e.uncached) store_uncached(output + r * step + column, value);
            else store_some(output + r * step + column, value, lanes);
        }
    }
}

/* `groups` register blocks of this size, one below the other, from `row` on. */
INLINE void blocks(const Product *p, i64 row, i64 groups, Prefetch *prefetch, const int rows,
                   const int vectors) {
    const i64 row_step = p->row_step, depth_step = p->depth_step, output_step = p->output_step;
    const i64 width = vectors * LANES;
    const float *const end = p->panel + p->depth / 2 * 2 * width;
    Prefetch ahead = *prefetch;
    for (; groups; groups--, row += rows) {
        const float *left = p->left + row * row_step;
        const float *panel = p->panel;
        float *output = p->output + row * output_step;
        Vector sums[8][PANEL_VECTORS];
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
        if (p->add)
            UNROLLED for (int r = 0; r < rows; r++)
                UNROLLED for (int c = 0; c < vectors * LANES; c += LINE)
                    __builtin_prefetch(output + r * output_step + c);
        if (p->resume)
            UNROLLED for (int r = 0; r < rows; r++)
                UNROLLED for (int v = 0; v < vectors; v++)
                    sums[r][v] = load(output + r * output_step + v * LANES);
        for (; panel != end; panel += 2 * width) {
            add_step(sums, left, row_step, panel, rows, vectors);
            left += depth_step;
            OPAQUE(left);
            fetch(ahead.at[0]);
            fetch(ahead.at[1]);
            add_step(sums, left, row_step, panel + width, rows, vectors);
            left += depth_step;
            OPAQUE(left);
            fetch(ahead.at[0] + 64);
            fetch(ahead.lines.addresses[ahead.lines.at >> FRACTION_BITS]);
            ahead.at[0] += ahead.step[0];
            ahead.at[1] += ahead.step[1];
            ahead.lines.at += ahead.lines.pace;
        }
        if (p->depth % 2) add_step(sums, left, row_step, panel, rows, vectors);
        if (p->epilogue) {
            store_finished(p, row, rows, vectors, sums);
        } else if (p->add) {
            UNROLLED for (int r = 0; r < rows; r++, output += output_step)
                UNROLLED for (int v = 0; v < vectors; v++)
                    store(output + v * LANES, load(output + v * LANES) + sums[r][v]);
        } else {
            UNROLLED for (int r = 0; r < rows; r++, output += output_step)
                UNROLLED for (int v = 0; v < vectors; v++) store(output + v * LANES, sums[r][v]);
        }
    }
    *prefetch = ahead;
}

/* One function for each size of block, so that its sums stay in registers. */
#define EACH_HEIGHT(apply, v) \
    apply(1, v) apply(2, v) apply(3, v) apply(4, v) apply(5, v) apply(6, v) apply(7, v) apply(8, v)
#define EACH_SIZE(apply) \
    EACH_HEIGHT(apply, 1) EACH_HEIGHT(apply, 2) EACH_HEIGHT(apply, 3) EACH_HEIGHT(apply, 4)
#define DEFINE(r, v)                                                                          \
    static void blocks_##r##x##v(const Product *p, i64 row, i64 groups, Prefetch *prefetch) { \
        if (v <= PANEL_VECTORS && r <= MOST_ROWS(v)) blocks(p, row, groups, prefetch, r, v);  \
    }
#define NAME(r, v) [v][r] = blocks_##r##x##v,

EACH_SIZE(DEFINE)
static void (*const BLOCKS[5][9])(const Product *, i64, i64, Prefetch *) = {EACH_SIZE(NAME)};

void multiply(const Product *p) {
    i64 vectors = parts_of(p->columns, LANES);
    i64 groups = parts_of(p->rows, MOST_ROWS(vectors));
    i64 fetches = larger(1, groups * (p->depth / 2));
    Address here = (uintptr_t)p; /* fetching what is in the cache is cheaper than a branch */
    Prefetch prefetch = {.at = {here, here}, .lines = {.addresses = &here}};
    for (int i = 0; i < 2; i++) {
        if (!p->ahead[i].size) continue;
        prefetch.at[i] = (uintptr_t)p->ahead[i].start;
        prefetch.step[i] = smaller(parts_of(p->ahead[i].size * 4, fetches), 128);
    }
    if (p->lines && p->lines->count) prefetch.lines = *p->lines;
    /* Blocks differ by one row at most, as a very short one would leave the multipliers idle. */
    i64 rows = p->rows / groups;
    i64 taller = p->rows % groups;
    if (taller) BLOCKS[vectors][rows + 1](p, 0, taller, &prefetch);
    BLOCKS[vectors][rows](p, taller * (rows + 1), groups - taller, &prefetch);
    if (p->lines) p->lines->at = prefetch.lines.at;
}
