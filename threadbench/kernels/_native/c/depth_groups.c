#include "depth_groups.h"

#include "pack.h"
#include "register_block.h"

enum {
    GROUP = PANEL_VECTORS,
    DEEPEST = 512, /* so much of the depth of LANES packed rows stays in the first-level cache */
    COPY_STRIDE = DEEPEST + LINE,
};

/* The weights to prefetch: for each line of the depth, `count` addresses that are `spacing` bytes
 * apart, and that then move on by `pace` bytes. */
typedef struct {
    uintptr_t at;
    i64 count, spacing, pace;
} Ahead;

/* One register block: up to LANES packed rows, times ROWS columns of the weight. */
typedef struct {
    const float *packed;
    const float *weights[ROWS]; /* each is read up to a whole group */
    i64 depth;
    float *output;
    i64 output_stride;
    bool adds; /* the sums are added to the output */
    Ahead ahead;
} GroupBlock;

/* The vectors that one group of the depth takes, for the panel that starts at this row. */
INLINE i64 vectors_from(const Multiplication *m, i64 row) {
    return ceil_div(min(LANES, m->rows - row) * GROUP, LANES);
}

i64 groups_scratch(const Multiplication *m) { return max(ROWS * COPY_STRIDE, odd_lines(m->depth)); }

void pack_groups(const Multiplication *m, const void *left, float *to, float *scratch) {
    const i64 type = m->left.type, depth = m->depth, size = odd_lines(depth);
    for (i64 first = 0; first < m->rows; first += LANES, to += LANES * size) {
        const i64 step = vectors_from(m, first) * LANES;
        for (i64 row = 0; row < step / GROUP; row++) {
            if (first + row < m->rows)
                copy_rows(scratch, 0, element(left, type, (first + row) * m->left.row_stride), type,
                          0, m->left.column_stride, 1, depth);
            else
                memset(scratch, 0, size * sizeof(float));
            float *group = to + row * GROUP;
            for (i64 k = 0; k < depth; k += GROUP, group += step)
                memcpy(group, scratch + k, GROUP * sizeof(float));
        }
    }
}

INLINE void add_group(Vector sums[][GROUP], const float *const weights[], i64 k,
                      const float *packed, const int vectors) {
    Vector inputs[GROUP];
    UNROLLED for (int v = 0; v < vectors; v++) inputs[v] = load(packed + v * LANES);
    UNROLLED for (int r = 0; r < ROWS; r++) {
        Vector factor = splat_group(weights[r] + k);
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] =
            add_product(sums[r][v], factor, inputs[v]);
    }
}

INLINE void multiply_block(const GroupBlock *b, const int vectors) {
    const float *weights[ROWS], *packed = b->packed;
    const i64 depth = b->depth;
    Ahead ahead = b->ahead;
    Vector sums[ROWS][GROUP];
    UNROLLED for (int r = 0; r < ROWS; r++) {
        weights[r] = b->weights[r];
        UNROLLED for (int v = 0; v < GROUP; v++) sums[r][v] = splat(0);
    }
    i64 k = 0;
    for (; k + LINE <= depth; k += LINE, ahead.at += ahead.pace) {
        OPAQUE(k);
        uintptr_t line = ahead.at;
        UNROLLED for (int i = 0; i < LINE / GROUP; i++, packed += vectors * LANES) {
            UNROLLED for (int r = i; r < ROWS; r += LINE / GROUP) {
                OPAQUE(line);
                if (r >= ahead.count) continue;
                __builtin_prefetch((const void *)line);
                line += ahead.spacing;
            }
            add_group(sums, weights, k + i * GROUP, packed, vectors);
        }
    }
    for (; k < depth; k += GROUP, packed += vectors * LANES)
        add_group(sums, weights, k, packed, vectors);
    UNROLLED for (int r = 0; r < ROWS; r++) {
        UNROLLED for (int count = GROUP / 2; count; count /= 2)
            UNROLLED for (int v = 0; v < count; v++) sums[r][v] =
                added_in_pairs(sums[r][2 * v], sums[r][2 * v + 1]);
        float *to = b->output + r * b->output_stride;
        store(to, b->adds ? load(to) + sums[r][0] : sums[r][0]);
    }
}

static __attribute__((noinline)) void multiply_any_block(const GroupBlock *b, i64 vectors) {
    UNROLLED for (int each = 1; each <= GROUP; each++) if (vectors == each) multiply_block(b, each);
}

void multiply_groups(const Multiplication *m, const float *packed, const void *right, i64 columns,
                     float *transposed, float *scratch) {
    const i64 type = m->right.type, step = m->right.column_stride, bytes = bytes_of(type);
    const i64 panels = ceil_div(m->rows, LANES), share = ceil_div(ROWS, panels);
    const i64 deepest = rounded_up(ceil_div(m->depth, ceil_div(m->depth, DEEPEST)), LINE);
    const bool is_copied = type != FLOAT32 || m->depth % GROUP;
    /* Each panel's block fetches a share of the next strip of weights. A strip with no gaps is
     * fetched from start to end, which memory delivers sooner. */
    const bool has_gaps = step != m->depth || m->depth > deepest;
    GroupBlock b = {.output_stride = panels * LANES};
    b.ahead = has_gaps ? (Ahead){0, share, step * bytes, LINE * bytes}
                       : (Ahead){0, share, LINE * bytes, share * LINE * bytes};
    for (i64 k = 0; k < m->depth; k += deepest) {
        b.depth = min(deepest, m->depth - k);
        b.adds = k > 0;
        for (i64 first = 0; first < columns; first += ROWS) {
            const i64 count = min(ROWS, columns - first), end = first + count;
            const void *from = element(right, type, first * step + k);
            if (is_copied) copy_rows(scratch, COPY_STRIDE, from, type, step, 1, count, b.depth);
            for (i64 r = 0; r < ROWS; r++) /* a short strip repeats its last column */
                b.weights[r] = is_copied ? scratch + min(r, count - 1) * COPY_STRIDE
                                         : (const float *)from + min(r, count - 1) * step;
            i64 next = end < columns            ? end * step + k
                       : k + b.depth < m->depth ? k + b.depth
                                                : end * step;
            b.ahead.at = (uintptr_t)right + next * bytes;
            for (i64 row = 0; row < m->rows; row += LANES, b.ahead.at += share * step * bytes) {
                const i64 vectors = vectors_from(m, row);
                b.packed = packed + row * odd_lines(m->depth) + k / GROUP * vectors * LANES;
                b.output = transposed + first * b.output_stride + row;
                multiply_any_block(&b, vectors);
            }
        }
    }
}
