/* The matrix product for many rows. A piece is a block of rows times a block of columns.
 *
 * For each block of the depth, a piece packs its part of the right matrix, which then stays in the
 * second-level cache, and passes strips of the left matrix over it. Rows of floats are read where
 * they lie. The depth's blocks depend on nothing but the depth, so neither do the result's bits.
 */
#include "formula.h"
#include "gemm.h"
#include "pack.h"
#include "strip.h"

enum {
    DEEPEST = PANEL > 16 ? 512 : 768,
    DEEPEST_STAGED = PANEL > 16 ? 576 : 384, /* for a left matrix that is copied */
    WIDEST = 512,
    MOST_SUMS = 1 << 18,    /* sums that a piece keeps from one block of the depth to the next */
    STAGED_ROWS = 8 * ROWS, /* rows at once of a left matrix that has to be copied */
    SHORT_ROW = 64,         /* floats */
    SMALL_MATRIX = 1 << 12, /* floats. Such a right matrix is not packed */
    PAGE = 1024,            /* floats. Rows this far apart compete for one set of the cache */
    THIN = 48,              /* up to this depth, writing the output is the bottleneck */
    LARGE_OUTPUT = 1 << 21, /* floats */
};

typedef enum { IN_PLACE, PATCHES, TRANSPOSED, COPIED } Staging;

typedef struct {
    const Multiplication *m;
    Staging staging;
    i64 taps;                     /* 1 unless it is a convolution */
    i64 channels, channel_blocks; /* a block of the depth is so many channels of every tap */
    i64 row_blocks, column_blocks, matrices_in_a_piece;
    i64 sums_stride, staged_stride;
    i64 packed_size, staged_size, sums_size;
    bool packs_right, is_uncached;
} Layout;

/* One block of one matrix. */
typedef struct {
    i64 matrix, outer, inner;
    Range rows, columns, channels;
} Part;

static Range columns_in(const Layout *l, i64 block) {
    Range panels = even_part(ceil_div(l->m->columns, PANEL), l->column_blocks, block);
    i64 first = panels.first * PANEL;
    return (Range){first, min(panels.count * PANEL, l->m->columns - first)};
}

static Range channels_in(const Layout *l, i64 block) {
    return fixed_part(l->m->depth / l->taps, l->channels, block);
}

static Part part_of(const Layout *l, i64 matrix, i64 column_block, i64 row_block) {
    Range strips = even_part(ceil_div(l->m->rows, ROWS), l->row_blocks, row_block);
    i64 first = strips.first * ROWS;
    Range rows = {first, min(strips.count * ROWS, l->m->rows - first)};
    return (Part){matrix, matrix / l->m->inner,        matrix % l->m->inner,
                  rows,   columns_in(l, column_block), channels_in(l, 0)};
}

/* Packs filters whose taps are contiguous. They are transposed in memory order, and each vector is
 * then stored in its row. */
static void pack_planar(float *to, i64 width, const float *from, i64 filter_stride, i64 lanes,
                        i64 channels, i64 taps) {
    for (i64 done = 0, tap = 0, channel = 0; done < channels * taps; done += LANES) {
        i64 count = min(LANES, channels * taps - done);
        Vector rows[LANES];
        UNROLLED for (int lane = 0; lane < LANES; lane++) rows[lane] =
            lane < lanes ? load_some(from + lane * filter_stride + done, count) : splat(0);
        transpose(rows);
        UNROLLED for (int i = 0; i < LANES; i++) {
            if (i < count) store(to + (tap * channels + channel) * width, rows[i]);
            if (++tap == taps) tap = 0, channel++;
        }
    }
}

static void pack_right(const Layout *l, const Part *p, float *to) {
    const Matrices *right = &l->m->right;
    if (l->taps == 1) {
        pack_panels(to, matrix_at(right, p->outer, p->inner, p->channels.first, p->columns.first),
                    right->type, right->row_stride, right->column_stride, p->channels.count,
                    p->columns.count);
        return;
    }
    const Filters *f = &l->m->convolution->filters;
    for (i64 c = 0; c < p->columns.count; c += LANES) {
        i64 panel = c / PANEL * PANEL, filter = p->columns.first + c;
        i64 width = rounded_up(min(PANEL, p->columns.count - panel), LANES);
        float *start = to + panel * p->channels.count * l->taps + c - panel;
        if (f->tap_stride == 1 && f->channel_stride == l->taps && !f->mirrored)
            pack_planar(
                start, width, f->data + filter * f->filter_stride + p->channels.first * l->taps,
                f->filter_stride, min(LANES, f->count - filter), p->channels.count, l->taps);
        else
            pack_taps(start, width, p->channels.count * width, f, filter, p->channels, l->taps);
    }
}

/* The memory that pack_right will read for this part. */
static Upcoming right_of(const Layout *l, const Part *p, i64 depth, i64 blocks) {
    const Matrices *right = &l->m->right;
    i64 bytes = bytes_of(right->type);
    uintptr_t start =
        (uintptr_t)matrix_at(right, p->outer, p->inner, p->channels.first, p->columns.first);
    if (right->row_stride == l->taps)
        return upcoming(start, p->columns.count, right->column_stride * bytes,
                        p->channels.count * l->taps * bytes, depth, blocks);
    if (right->column_stride != 1) return (Upcoming){0};
    return upcoming(start, p->channels.count, right->row_stride * bytes, p->columns.count * bytes,
                    depth, blocks);
}

/* Copies rows of a left matrix whose columns are contiguous, a square of vectors at a time. */
static void stage_transposed(float *to, i64 to_stride, const float *from, i64 step, i64 rows,
                             i64 depth) {
    for (i64 k = 0; k < depth; k += LANES, from += LANES * step) {
        for (i64 ahead = LANES; ahead < 2 * LANES; ahead++)
            UNROLLED for (int line = 0; line <= STAGED_ROWS; line += LINE)
                prefetch(from, (ahead * step + line) * sizeof(float));
        pack_vectors(to + k, to_stride, from, 1, step, min(LANES, depth - k), rows);
    }
}

static void stage_left(const Layout *l, const Part *p, Range rows, float *to) {
    const Matrices *left = &l->m->left;
    if (l->staging == PATCHES) {
        Images input = l->m->convolution->input;
        input.data += p->channels.first;
        if (input.gate) input.gate += p->channels.first;
        input.channels = p->channels.count;
        pack_patches(to, l->staged_stride, &input, &l->m->convolution->window, rows);
        return;
    }
    const void *from = matrix_at(left, p->outer, p->inner, rows.first, p->channels.first);
    if (l->staging == TRANSPOSED)
        stage_transposed(to, l->staged_stride, from, left->column_stride, rows.count,
                         p->channels.count);
    else
        copy_rows(to, l->staged_stride, from, left->type, left->row_stride, left->column_stride,
                  rows.count, p->channels.count);
}

/* The pixels that the patches from `row` on are the first to read: those under the last taps. */
static Upcoming pixels_of(const Layout *l, const Part *p, i64 row, i64 depth, i64 blocks) {
    const Images *input = &l->m->convolution->input;
    const Window *w = &l->m->convolution->window;
    Place at = place_of(row, w->output_height, w->output_width);
    i64 y = at.y * w->stride_y - w->padding_y + (w->height - 1) * w->dilation_y;
    i64 offset = offset_of(input, at.image, y, at.x * w->stride_x) + p->channels.first;
    i64 spacing = w->width == 1 ? w->stride_x : 1;
    return upcoming((uintptr_t)input->data + offset * sizeof(float), ROWS * w->stride_x / spacing,
                    spacing * input->pixel_stride * sizeof(float),
                    p->channels.count * sizeof(float), depth, blocks);
}

/* Points the strip at the left matrix's rows from `done` on, and copies more of them if need be. */
INLINE void find_left(const Layout *l, const Part *p, i64 done, float *staged, Strip *s) {
    const Matrices *left = &l->m->left;
    if (l->staging == IN_PLACE) {
        s->left = matrix_at(left, p->outer, p->inner, p->rows.first + done, p->channels.first);
        return;
    }
    /* Short rows are copied many at a time, since each copy first works out where they lie. */
    bool is_batched = l->staging == TRANSPOSED || s->depth <= SHORT_ROW;
    i64 batch = is_batched ? STAGED_ROWS : ROWS, row = is_batched ? done % STAGED_ROWS : 0;
    if (!row)
        stage_left(l, p, (Range){p->rows.first + done, min(batch, p->rows.count - done)}, staged);
    s->left = staged + row * l->staged_stride;
}

/* Multiplies one part over one block of the depth. `next` is the part whose right matrix will be
 * packed next, if any. */
static void multiply_part(const Layout *l, const Part *p, const Part *next, float *scratch) {
    const Multiplication *m = l->m;
    float *staged = scratch + l->packed_size, *sums = staged + l->staged_size;
    bool is_first = !p->channels.first;
    bool is_last = (p->channels.first + p->channels.count) * l->taps == m->depth;
    bool is_direct = is_last && !m->formula->length;
    Strip s = {
        .row_stride = l->staging == IN_PLACE ? m->left.row_stride : l->staged_stride,
        .depth_stride = l->staging == IN_PLACE ? m->left.column_stride : 1,
        .right = l->packs_right ? scratch
                                : matrix_at(&m->right, p->outer, p->inner, 0, p->columns.first),
        .right_stride = l->packs_right ? 0 : m->right.row_stride,
        .columns = p->columns.count,
        .depth = p->channels.count * l->taps,
        .earlier_stride = l->sums_stride,
        .output_stride = is_direct ? m->columns : l->sums_stride,
        .is_exact = is_direct,
        .is_uncached = l->is_uncached,
        .finish = is_last && does_anything(m->finish) ? m->finish : NULL,
        .column = p->columns.first,
        .residual_stride = m->columns,
    };
    i64 panels = ceil_div(s.columns, PANEL);
    if (next) s.far = right_of(l, next, s.depth, ceil_div(panels * p->rows.count, 2 * ROWS));
    Upcoming below = {0};
    const i64 bytes = bytes_of(m->left.type);
    if (l->staging != PATCHES && m->left.column_stride == 1)
        below = upcoming(0, ROWS, m->left.row_stride * bytes, s.depth * bytes, s.depth,
                         ceil_div(panels, 2));
    uintptr_t source =
        (uintptr_t)matrix_at(&m->left, p->outer, p->inner, p->rows.first, p->channels.first);
    for (i64 done = 0; done < p->rows.count; done += ROWS) {
        i64 row = p->matrix * m->rows + p->rows.first + done;
        i64 offset = row * m->columns + p->columns.first;
        float *own = sums + (l->channel_blocks > 1 ? done * l->sums_stride : 0);
        find_left(l, p, done, staged, &s);
        s.rows = min(ROWS, p->rows.count - done);
        s.near = below;
        s.near.start = source + (done + s.rows) * m->left.row_stride * bytes;
        if (l->staging == PATCHES && p->channels.count >= LINE)
            s.near = pixels_of(l, p, row + s.rows, s.depth, ceil_div(panels, 2));
        s.earlier = is_first ? NULL : own;
        s.output = is_direct ? m->output + offset : own;
        s.residual = is_last && m->finish->residual ? m->finish->residual + offset : NULL;
        if (is_last && !is_direct) prefetch_operands(m->formula, (Range){row, s.rows}, p->columns);
        multiply_strip(&s);
        if (is_last && !is_direct)
            apply_formula(m->formula, (Block){{row, s.rows}, p->columns, own, l->sums_stride},
                          sums + l->sums_size);
    }
}

static void multiply_piece(const void *context, i64 piece, Worker *worker) {
    const Layout *l = context;
    const Multiplication *m = l->m;
    i64 row_block = piece % l->row_blocks, column_block = piece / l->row_blocks % l->column_blocks;
    i64 count = m->outer * m->inner;
    Range matrices =
        fixed_part(count, l->matrices_in_a_piece, piece / l->row_blocks / l->column_blocks);
    bool is_shared = !m->right.outer_stride && !m->right.inner_stride;
    for (i64 matrix = matrices.first; matrix < matrices.first + matrices.count; matrix++) {
        Part part = part_of(l, matrix, column_block, row_block);
        for (i64 block = 0; block < l->channel_blocks; block++) {
            part.channels = channels_in(l, block);
            i64 name =
                ((is_shared ? 0 : matrix) * l->column_blocks + column_block) * l->channel_blocks +
                block;
            if (l->packs_right && worker->holds != name) pack_right(l, &part, worker->scratch);
            worker->holds = name;
            Part next = part;
            bool has_next = true;
            if (block + 1 < l->channel_blocks)
                next.channels = channels_in(l, block + 1);
            else if (row_block + 1 < l->row_blocks)
                next.channels = channels_in(l, 0), has_next = block > 0;
            else if (column_block + 1 < l->column_blocks)
                next = part_of(l, matrix, column_block + 1, 0);
            else if (matrix + 1 < count)
                next = part_of(l, matrix + 1, 0, 0);
            else
                has_next = false;
            multiply_part(l, &part, has_next ? &next : NULL, worker->scratch);
        }
    }
    if (l->is_uncached) finish_uncached();
}

/* The time of the busiest thread, in multiply-adds for each step of the depth. */
static double cost_of(const Layout *l, i64 row_blocks, i64 column_blocks, i64 threads) {
    const Multiplication *m = l->m;
    double rows = ceil_div(ceil_div(m->rows, ROWS), row_blocks) * ROWS;
    double columns = ceil_div(ceil_div(m->columns, PANEL), column_blocks) * PANEL;
    double packing = LANES * columns, reading = (l->staging == IN_PLACE ? 0.5 : 1.5) * LANES * rows;
    double piece = rows * columns + reading + (double)LEAST_WORK / 8 / m->depth;
    i64 each = ceil_div(m->outer * m->inner * row_blocks * column_blocks, threads);
    i64 packings = l->channel_blocks > 1 ? each : ceil_div(each, row_blocks);
    /* Threads do not run at quite the same speed, so some wait for the last piece. */
    return (each + (threads > 1 ? 0.3 : 0)) * piece + packings * packing;
}

static void divide(Layout *l, const Team *team) {
    const Multiplication *m = l->m;
    i64 matrices = m->outer * m->inner, work = m->rows * m->columns * m->depth;
    i64 threads = max(1, min(team->threads, matrices * work / LEAST_WORK));
    i64 strips = ceil_div(m->rows, ROWS), panels = ceil_div(m->columns, PANEL);
    i64 fitting = team->cache * 2 / 5 / (l->channels * l->taps);
    i64 widest = max(1, min(WIDEST, fitting) / PANEL);
    double least = __builtin_inf();
    for (i64 width = min(widest, panels); width; width = width * 3 / 4) {
        i64 column_blocks = ceil_div(panels, width);
        i64 fewest = l->channel_blocks > 1 ? ceil_div(m->rows * width * PANEL, MOST_SUMS) : 1;
        for (i64 each = 1; each <= (threads > 1 ? 32 : 1); each *= 2) {
            i64 wanted = each * threads / (matrices * column_blocks);
            i64 row_blocks = min(strips, max(fewest, wanted));
            double cost = cost_of(l, row_blocks, column_blocks, threads);
            if (cost >= least) continue;
            least = cost;
            l->row_blocks = row_blocks;
            l->column_blocks = column_blocks;
        }
        if (threads == 1 || matrices >= 8 * threads) break;
    }
    bool is_whole = l->row_blocks * l->column_blocks == 1;
    i64 groups = pieces_for(team, matrices * work, matrices);
    l->matrices_in_a_piece = is_whole ? ceil_div(matrices, groups) : 1;
}

static Staging staging_for(const Multiplication *m) {
    if (m->convolution) return PATCHES;
    if (m->left.type != FLOAT32) return COPIED;
    if (m->left.column_stride == 1 && m->left.row_stride % PAGE == 0) return COPIED;
    if (m->left.column_stride == 1 || m->rows * m->depth <= SMALL_MATRIX) return IN_PLACE;
    return m->left.row_stride == 1 ? TRANSPOSED : COPIED;
}

/* Whether the product is shallow with a large output, so that writing is the bottleneck. Writing
 * past the cache then saves reading each line first. */
static bool is_bound_by_writing(const Multiplication *m) {
    bool whole_lines = (uintptr_t)m->output % 64 == 0 && m->columns % LINE == 0;
    bool is_large = m->rows * m->columns >= LARGE_OUTPUT;
    return whole_lines && is_large && m->depth <= THIN && !m->finish->residual &&
           !m->formula->length;
}

bool multiply_in_blocks(const Multiplication *m, Team *team) {
    Layout l = {
        .m = m, .staging = staging_for(m), .taps = 1, .is_uncached = is_bound_by_writing(m)};
    if (m->convolution) l.taps = m->convolution->window.height * m->convolution->window.width;
    /* A left matrix is copied once for each block of columns, and less depth makes those wider.
     * More depth makes the copies of a convolution's taps longer, and so cheaper. */
    i64 deepest = l.staging == IN_PLACE     ? DEEPEST
                  : l.staging == TRANSPOSED ? DEEPEST / 2
                                            : DEEPEST_STAGED;
    i64 channels = m->depth / l.taps, most = max(LINE, deepest / l.taps / LINE * LINE);
    l.channels = min(channels, rounded_up(ceil_div(channels, ceil_div(channels, most)), LINE));
    l.channel_blocks = ceil_div(channels, l.channels);
    l.packs_right = m->convolution || m->right.type != FLOAT32 || m->right.column_stride != 1 ||
                    m->right.row_stride < 1 || m->columns % LANES || l.channel_blocks > 1 ||
                    m->depth * m->right.row_stride > SMALL_MATRIX;
    divide(&l, team);

    i64 depth = l.channels * l.taps, widest = rounded_up(columns_in(&l, 0).count, PANEL);
    i64 tallest = l.channel_blocks > 1 ? part_of(&l, 0, 0, 0).rows.count : ROWS;
    l.sums_stride = odd_lines(widest);
    l.staged_stride = odd_lines(depth + LANES);
    l.packed_size = rounded_up(depth * widest, LINE);
    l.staged_size = l.staging == IN_PLACE ? 0 : STAGED_ROWS * l.staged_stride;
    l.sums_size = tallest * l.sums_stride;
    if (!reserve(team, 0, l.packed_size + l.staged_size + l.sums_size + formula_scratch(widest)))
        return false;
    i64 groups = ceil_div(m->outer * m->inner, l.matrices_in_a_piece);
    run_pieces(team, groups * l.column_blocks * l.row_blocks, multiply_piece, &l);
    return true;
}
