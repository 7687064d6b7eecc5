#include "gemm_ukernel.h"

#include "register_block.h"

/* The progress of prefetching during one product. */
typedef struct {
    uintptr_t at[2], step[2];
    Lines lines;
} Prefetch;

INLINE void fetch(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

/* Computes `groups` register blocks of this size, one below the other, from `row` on. */
INLINE void blocks(const Product *p, i64 row, i64 groups, Prefetch *prefetch, const int rows,
                   const int vectors) {
    const i64 row_stride = p->row_stride, depth_stride = p->depth_stride,
              output_stride = p->output_stride;
    const i64 width = vectors * LANES;
    const float *const end = p->panel + p->depth / 2 * 2 * width;
    Prefetch ahead = *prefetch;
    for (; groups; groups--, row += rows) {
        const float *starts[8];
        find_rows(starts, p->left + row * row_stride, row_stride, rows);
        i64 index = 0;
        const float *panel = p->panel;
        float *output = p->output + row * output_stride;
        Vector sums[8][PANEL_VECTORS];
        UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
            sums[r][v] = splat(0);
        if (p->add)
            UNROLLED for (int r = 0; r < rows; r++)
                UNROLLED for (int c = 0; c < vectors * LANES; c += LINE)
                    __builtin_prefetch(output + r * output_stride + c);
        if (p->resume)
            UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
                sums[r][v] = load(output + r * output_stride + v * LANES);
        for (; panel != end; panel += 2 * width) {
            add_step(sums, starts, index, panel, rows, vectors);
            index += depth_stride;
            OPAQUE(index);
            fetch(ahead.at[0]);
            fetch(ahead.at[1]);
            add_step(sums, starts, index, panel + width, rows, vectors);
            index += depth_stride;
            OPAQUE(index);
            fetch(ahead.at[0] + 64);
            fetch(ahead.lines.addresses[ahead.lines.at >> FRACTION_BITS]);
            ahead.at[0] += ahead.step[0];
            ahead.at[1] += ahead.step[1];
            ahead.lines.at += ahead.lines.pace;
        }
        if (p->depth % 2) add_step(sums, starts, index, panel, rows, vectors);
        if (p->add) {
            UNROLLED for (int r = 0; r < rows; r++, output += output_stride)
                UNROLLED for (int v = 0; v < vectors; v++)
                    store(output + v * LANES, load(output + v * LANES) + sums[r][v]);
        } else {
            UNROLLED for (int r = 0; r < rows; r++, output += output_stride)
                UNROLLED for (int v = 0; v < vectors; v++) store(output + v * LANES, sums[r][v]);
        }
    }
    *prefetch = ahead;
}

#define DEFINE(r, v)                                                                               \
    static void blocks_##r##x##v(const Product *p, i64 row, i64 groups, Prefetch *prefetch) {      \
        if (v <= PANEL_VECTORS && r <= MOST_ROWS(v)) blocks(p, row, groups, prefetch, r, v);       \
    }
#define NAME(r, v) [v][r] = blocks_##r##x##v,

EACH_SIZE(DEFINE)
static void (*const BLOCKS[5][9])(const Product *, i64, i64, Prefetch *) = {EACH_SIZE(NAME)};

void gemm_ukernel(const Product *p) {
    i64 vectors = ceil_div(p->columns, LANES);
    i64 groups = ceil_div(p->rows, MOST_ROWS(vectors));
    i64 fetches = max(1, groups * (p->depth / 2));
    Address here = (uintptr_t)p; /* fetching what is in the cache is cheaper than a branch */
    Prefetch prefetch = {.at = {here, here}, .lines = {.addresses = &here}};
    for (int i = 0; i < 2; i++) {
        if (!p->ahead[i].size) continue;
        prefetch.at[i] = (uintptr_t)p->ahead[i].start;
        prefetch.step[i] = min(ceil_div(p->ahead[i].size * 4, fetches), 128);
    }
    if (p->lines && p->lines->count) prefetch.lines = *p->lines;
    /* Blocks differ by one row at most, as a very short one would leave the multipliers idle. */
    i64 rows = p->rows / groups;
    i64 taller = p->rows % groups;
    if (taller) BLOCKS[vectors][rows + 1](p, 0, taller, &prefetch);
    BLOCKS[vectors][rows](p, taller * (rows + 1), groups - taller, &prefetch);
    if (p->lines) p->lines->at = prefetch.lines.at;
}
