/* The matrix product for few rows, as in generating text or embedding one sentence. Packing the
 * right matrix would cost as much as multiplying by it, so it is read once, from where it lies.
 *
 * Very few rows are multiplied one by one. With more, the two matrices swap roles: the few rows are
 * packed as the micro-kernel's panels, and the result is transposed back. Rows that would fill at
 * most half a panel are multiplied in groups of the depth. A piece is a range of columns.
 */
#include "depth_groups.h"
#include "finish.h"
#include "formula.h"
#include "gemm.h"
#include "one_row.h"
#include "pack.h"
#include "strip.h"

enum {
    VERY_FEW = 3,
    FEW = 64,
    MOST_PACKED = 1 << 16, /* floats of the left matrix, unless it is a single panel */
    UNIT = 48,             /* columns: whole cache lines, and whole strips */
    DEEPEST = 1024,        /* the depth of one sum, and of a strip that has to be converted */
    WORK_FOR_A_WEIGHT = 8, /* reading one from memory takes as long as this many multiply-adds */
};

typedef struct {
    const Multiplication *m;
    bool in_groups;
    i64 unit, chunk; /* columns: what pieces are made of, and what is finished at once */
    i64 pieces;      /* of one matrix */
    i64 width;       /* the rows, rounded up to whole vectors */
    i64 left_stride, sums_stride;
    i64 left_size, sums_size, swapped_size;
} Layout;

bool has_few_rows(const Multiplication *m) {
    if (m->convolution) return false;
    if (m->rows <= VERY_FEW) return m->right.row_stride == 1 || m->right.column_stride == 1;
    bool fits = m->rows <= PANEL || m->rows * m->depth <= MOST_PACKED;
    return m->right.row_stride == 1 && m->rows <= FEW && fits && m->columns >= 2 * m->rows;
}

static void stage_left(const Layout *l, const void *from, float *to, float *scratch) {
    const Multiplication *m = l->m;
    const Matrices *left = &m->left;
    if (m->rows <= VERY_FEW) {
        copy_rows(to, l->left_stride, from, left->type, left->row_stride, left->column_stride,
                  m->rows, m->depth);
        return;
    }
    if (l->in_groups) {
        pack_groups(m, from, to, scratch);
        return;
    }
    for (i64 k = 0; k < m->depth; k += DEEPEST)
        pack_panels(to + k * l->width, element(from, left->type, k * left->column_stride),
                    left->type, left->column_stride, left->row_stride, min(DEEPEST, m->depth - k),
                    m->rows);
}

static void row_by_row(const Layout *l, const float *left, const void *right, i64 columns,
                       float *sums) {
    const Multiplication *m = l->m;
    const Matrices *r = &m->right;
    /* With more than one row, a few lines of the matrix serve them all while they are in the cache.
     */
    i64 count = r->row_stride == 1 ? columns : m->depth, batch = m->rows == 1 ? count : 4;
    if (r->row_stride != 1) memset(sums, 0, m->rows * l->sums_stride * sizeof(float));
    for (i64 at = 0; at < count; at += batch)
        for (i64 row = 0; row < m->rows; row++) {
            const float *x = left + row * l->left_stride;
            float *to = sums + row * l->sums_stride;
            if (r->row_stride == 1)
                dot_rows(to + at, x, element(right, r->type, at * r->column_stride), r->type,
                         r->column_stride, min(batch, count - at), m->depth);
            else
                add_rows(to, x + at, element(right, r->type, at * r->row_stride), r->type,
                         r->row_stride, min(batch, count - at), columns);
        }
}

static void in_strips(const Layout *l, const float *panels, const void *right, i64 columns,
                      float *transposed, float *converted) {
    const Multiplication *m = l->m;
    const i64 type = m->right.type, step = m->right.column_stride, bytes = bytes_of(type);
    const i64 height = MOST_ROWS(min(l->width, PANEL) / LANES);
    Strip s = {
        .row_stride = type == FLOAT32 ? step : DEEPEST + LINE,
        .depth_stride = 1,
        .columns = m->rows,
        .earlier_stride = l->width,
        .output_stride = l->width,
    };
    i64 blocks = ceil_div(m->rows, PANEL) * ceil_div(m->depth, DEEPEST);
    i64 depth = m->depth / ceil_div(m->depth, DEEPEST);
    const Upcoming below = upcoming(0, height, step * bytes, m->depth * bytes, depth, blocks);
    for (i64 first = 0; first < columns; first += height) {
        s.rows = min(height, columns - first);
        s.output = transposed + first * l->width;
        s.near = below;
        s.near.start = (uintptr_t)right + (first + s.rows) * step * bytes;
        for (i64 k = 0; k < m->depth; k += DEEPEST) {
            const void *from = element(right, type, first * step + k);
            s.depth = min(DEEPEST, m->depth - k);
            if (type != FLOAT32)
                copy_rows(converted, s.row_stride, from, type, step, 1, s.rows, s.depth);
            s.left = type == FLOAT32 ? from : converted;
            s.right = panels + k * l->width;
            s.earlier = k ? s.output : NULL;
            multiply_strip(&s);
        }
    }
}

static void swapped(const Layout *l, const float *left, const void *right, i64 columns, float *sums,
                    float *transposed) {
    float *scratch = transposed + (l->chunk + ROWS) * l->width;
    if (l->in_groups)
        multiply_groups(l->m, left, right, columns, transposed, scratch);
    else
        in_strips(l, left, right, columns, transposed, scratch);
    copy_rows(sums, l->sums_stride, transposed, FLOAT32, 1, l->width, l->m->rows, columns);
}

static void finish_block(const Multiplication *m, Block b, float *scratch) {
    bool is_direct = !m->formula->length;
    for (i64 c = 0; c < b.columns.count; c += LANES) {
        i64 column = b.columns.first + c;
        Channels channels = channels_at(m->finish, column, min(LANES, b.columns.count - c));
        for (i64 row = 0; row < b.rows.count; row++) {
            i64 offset = (b.rows.first + row) * m->columns + column;
            float *sum = b.sums + row * b.sums_stride + c;
            Vector value = finished(m->finish, channels, load_some(sum, channels.lanes), offset);
            if (is_direct)
                store_some(m->output + offset, value, channels.lanes);
            else
                store(sum, value);
        }
    }
    if (!is_direct) apply_formula(m->formula, b, scratch);
}

static void multiply_piece(const void *context, i64 piece, Worker *worker) {
    const Layout *l = context;
    const Multiplication *m = l->m;
    i64 matrix = piece / l->pieces, outer = matrix / m->inner, inner = matrix % m->inner;
    float *left = worker->scratch, *sums = left + l->left_size, *rest = sums + l->sums_size;
    if (worker->holds != matrix) stage_left(l, matrix_at(&m->left, outer, inner, 0, 0), left, rest);
    worker->holds = matrix;
    Range units = even_part(ceil_div(m->columns, l->unit), l->pieces, piece % l->pieces);
    i64 end = min(m->columns, (units.first + units.count) * l->unit);
    for (i64 first = units.first * l->unit; first < end; first += l->chunk) {
        Range columns = {first, min(l->chunk, end - first)};
        const void *right = matrix_at(&m->right, outer, inner, 0, first);
        if (m->rows <= VERY_FEW)
            row_by_row(l, left, right, columns.count, sums);
        else
            swapped(l, left, right, columns.count, sums, rest);
        finish_block(m, (Block){{matrix * m->rows, m->rows}, columns, sums, l->sums_stride},
                     rest + l->swapped_size);
    }
}

bool multiply_few_rows(const Multiplication *m, Team *team) {
    Layout l = {.m = m, .width = rounded_up(m->rows, LANES), .left_stride = odd_lines(m->depth)};
    bool is_swapped = m->rows > VERY_FEW;
    i64 matrices = m->outer * m->inner;
    i64 work = matrices * m->columns * m->depth * (m->rows + WORK_FOR_A_WEIGHT);
    l.unit = is_swapped && m->columns >= 4 * UNIT * team->threads ? UNIT : LINE;
    l.chunk = is_swapped ? 2 * UNIT : 2048;
    i64 units = ceil_div(m->columns, l.unit);
    i64 most = m->right.row_stride == 1 ? matrices * units : min(matrices * units, team->threads);
    l.pieces = ceil_div(pieces_for(team, work, most), matrices);
    l.sums_stride = odd_lines(l.chunk);
    /* Strips read all of the packed rows each time, so those have to stay in the cache. */
    bool is_large = m->rows <= PANEL && l.width * m->depth > team->cache * 3 / 4;
    l.in_groups = is_swapped && (m->rows <= PANEL / 2 || is_large);
    l.left_size = (is_swapped ? l.width : m->rows) * l.left_stride;
    l.sums_size = m->rows * l.sums_stride;
    i64 staged = l.in_groups ? groups_scratch(m) : 8 * (DEEPEST + LINE);
    l.swapped_size = is_swapped ? rounded_up((l.chunk + ROWS) * l.width + staged, LINE) : 0;
    if (!reserve(team, 0, l.left_size + l.sums_size + l.swapped_size + formula_scratch(l.chunk)))
        return false;
    run_pieces(team, matrices * l.pieces, multiply_piece, &l);
    return true;
}
