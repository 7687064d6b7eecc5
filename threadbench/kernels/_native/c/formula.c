/* The interpreter of formulas. Each instruction is a loop over a block that fits in the first-level
 * cache, so about a thousand values share the cost of interpreting it. */
#include "formula.h"

#include "functions.h"
#include "pack.h"
#include "team.h"

enum { VALUES_IN_A_BLOCK = 1024, MOST_BLOCK_ROWS = 64, WORK_FOR_A_VALUE = 8 /* multiply-adds */ };

/* Where a register's values are. With a `step` of 0, each row is one vector of equal lanes. */
typedef struct {
    const float *data;
    i64 row_stride, step;
} View;

typedef struct {
    float *data;
    i64 row_stride;
} Target;

static i64 register_size(i64 columns) {
    return odd_lines(max(VALUES_IN_A_BLOCK, columns) + MOST_BLOCK_ROWS * LANES);
}

i64 formula_scratch(i64 columns) { return REGISTERS * register_size(columns); }

/* The first element of a row, and how many rows from that one on are evenly spaced. */
INLINE void *row_of(const Operand *o, i64 row, i64 column, i64 *evenly_spaced) {
    i64 offset = column * o->column_stride, axis = 0;
    *evenly_spaced = o->sizes[0] ? o->sizes[0] - row % o->sizes[0] : MOST_BLOCK_ROWS;
    for (; axis < 3 && o->sizes[axis]; row /= o->sizes[axis++])
        offset += row % o->sizes[axis] * o->steps[axis];
    return element(o->data, o->type, offset + row * o->steps[axis]);
}

/* Returns the block's address in an operand if it can be used directly as whole vectors of floats,
 * or else NULL. */
INLINE float *in_place(const Operand *o, const Block *b) {
    if (o->type != FLOAT32 || o->column_stride != 1 || b->columns.count % LANES) return NULL;
    i64 run;
    float *start = row_of(o, b->rows.first, b->columns.first, &run);
    return run >= b->rows.count ? start : NULL;
}

static View loaded(const Operand *o, const Block *b, Target wide, float *narrow) {
    float *there = in_place(o, b);
    if (there) return (View){there, o->steps[0], 1};
    i64 rows = o->sizes[0] || o->steps[0] ? b->rows.count : 1;
    for (i64 row = 0, run; row < rows; row += run) {
        const void *from = row_of(o, b->rows.first + row, b->columns.first, &run);
        run = min(run, rows - row);
        if (o->column_stride)
            copy_rows(wide.data + row * wide.row_stride, wide.row_stride, from, o->type,
                      o->steps[0], o->column_stride, run, b->columns.count);
        else
            for (i64 i = 0; i < run; i++)
                store(narrow + (row + i) * LANES, splat(value_at(o->type, from, i * o->steps[0])));
    }
    return o->column_stride ? (View){wide.data, rows > 1 ? wide.row_stride : 0, 1}
                            : (View){narrow, rows > 1 ? LANES : 0, 0};
}

#define AT(view) load((view).data + row * (view).row_stride + c * (view).step)

/* Stores a register's rows as `type`. Where rows follow each other with no gap, a row's last vector
 * may run on into the next rows. */
INLINE void store_rows(const i64 type, void *to, i64 step, View from, i64 rows, i64 columns) {
    for (i64 row = 0; row < rows; row++) {
        i64 c = 0, room = step == columns ? (rows - row) * columns : columns;
        for (; c < columns && c + LANES <= room; c += LANES)
            store_as(type, to, row * step + c, AT(from), LANES);
        if (c < columns) store_as(type, to, row * step + c, AT(from), columns - c);
    }
}

/* Stores rows to an operand whose columns are not contiguous. With a `column_stride` of 0 the
 * operand has only one column. */
static void store_scattered(const Operand *o, void *to, View from, i64 rows, i64 columns) {
    for (i64 row = 0; row < rows; row++)
        for (i64 c = 0; c < (o->column_stride ? columns : 1); c++) {
            float value = from.data[row * from.row_stride + c * from.step];
            i64 index = row * o->steps[0] + c * o->column_stride;
            if (o->type == FLOAT32)
                ((float *)to)[index] = value;
            else
                store_as(o->type, to, index, splat(value), 1);
        }
}

static void stored(const Operand *o, const Block *b, View from) {
    i64 columns = b->columns.count, step = o->steps[0];
    for (i64 row = 0, run; row < b->rows.count; row += run, from.data += run * from.row_stride) {
        void *to = row_of(o, b->rows.first + row, b->columns.first, &run);
        run = min(run, b->rows.count - row);
        if (to == from.data) continue; /* the instruction before has put it there */
        if (o->column_stride != 1)
            store_scattered(o, to, from, run, columns);
        else if (o->type == FLOAT32)
            store_rows(FLOAT32, to, step, from, run, columns);
        else if (o->type == BFLOAT16)
            store_rows(BFLOAT16, to, step, from, run, columns);
        else
            store_rows(FLOAT16, to, step, from, run, columns);
    }
}

static void elementwise(const Instruction *i, Target to, View first, View second, View third,
                        i64 rows, i64 columns) {
    const Vector x = splat(i->x), y = splat(i->y);
#define CASE(operation, result)                                                                    \
    case operation:                                                                                \
        for (i64 row = 0; row < rows; row++)                                                       \
            for (i64 c = 0; c < columns; c += LANES) {                                             \
                Vector a = AT(first);                                                              \
                store(to.data + row * to.row_stride + c, result);                                  \
            }                                                                                      \
        break;
    switch (i->operation) {
        CASE(ADD, a + AT(second))
        CASE(SUBTRACT, a - AT(second))
        CASE(MULTIPLY, a * AT(second))
        CASE(DIVIDE, a / AT(second))
        CASE(SELECT, choose((Integers)(a != splat(0)), AT(second), AT(third)))
        CASE(CLAMP, at_most(y, at_least(x, a)))
        CASE(LEAKY_RELU, choose((Integers)(a > splat(0)), a, a * x))
        CASE(TO_BFLOAT16, (Vector)bfloat16_bits(a))
        CASE(TO_FLOAT16, from_float16(to_float16(a)))
        CASE(ABS, magnitude(a))
        CASE(SQRT, square_root(a))
        CASE(EXP, exp_of(a))
        CASE(TANH, tanh_of(a))
        CASE(ERF, erf_of(a))
        CASE(SIGMOID, 1 / one_plus_exp_of_minus(a))
        CASE(SILU, a / one_plus_exp_of_minus(a))
        CASE(GELU, gelu_of(a))
        CASE(GELU_TANH, tanh_gelu_of(a))
    }
}

/* The sum of (value - centre), or of its square. Short runs are summed first, which rounds less. */
INLINE float row_sum(const float *row, i64 step, i64 columns, float centre, const bool squares) {
    enum { CHAINS = 4, RUN = 32 * CHAINS * LANES };
    Vector total = splat(0);
    i64 c = 0;
    while (c + CHAINS * LANES <= columns) {
        Vector sums[CHAINS] = {0};
        for (i64 end = min(columns, c + RUN); c + CHAINS * LANES <= end; c += CHAINS * LANES)
            UNROLLED for (int k = 0; k < CHAINS; k++) {
                Vector value = load(row + (c + k * LANES) * step) - centre;
                sums[k] += squares ? value * value : value;
            }
        total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    for (; c < columns; c += LANES) {
        Vector value = first_of(load(row + c * step) - centre, min(LANES, columns - c), 0);
        total += squares ? value * value : value;
    }
    return sum_of(total);
}

/* Normalizes a row to mean 0 and variance 1. Summing around the first value keeps a large offset
 * out of the rounding. */
static void normalize(float *to, const float *from, i64 step, i64 columns, float epsilon) {
    float mean = from[0] + row_sum(from, step, columns, from[0], false) / columns;
    float variance = row_sum(from, step, columns, mean, true) / columns;
    float scale = 1 / __builtin_sqrtf(variance + epsilon);
    for (i64 c = 0; c < columns; c += LANES) store(to + c, (load(from + c * step) - mean) * scale);
}

static void softmax(float *to, const float *from, i64 step, i64 columns) {
    Vector largest = splat(-__builtin_inff());
    for (i64 c = 0; c < columns; c += LANES)
        largest = at_least(
            largest, first_of(load(from + c * step), min(LANES, columns - c), -__builtin_inff()));
    float shift = largest_of(largest);
    for (i64 c = 0; c < columns; c += LANES) {
        Vector x = load(from + c * step) - shift;
        Integers vanishes = (Integers)(x < splat(-104)); /* an underflow is slow on some CPUs */
        store(to + c, choose(vanishes, splat(0), exp_of(choose(vanishes, splat(0), x))));
    }
    float scale = 1 / row_sum(to, 1, columns, 0, false);
    for (i64 c = 0; c < columns; c += LANES) store(to + c, load(to + c) * scale);
}

static void along_rows(const Instruction *i, Target to, View from, i64 rows, i64 columns) {
    for (i64 row = 0; row < rows; row++, to.data += to.row_stride, from.data += from.row_stride) {
        if (i->operation == NORMALIZE) {
            normalize(to.data, from.data, from.step, columns, i->x);
        } else if (i->operation == SOFTMAX) {
            softmax(to.data, from.data, from.step, columns);
        } else {
            float sum = row_sum(from.data, from.step, columns, 0, false);
            store(to.data, splat(i->operation == MEAN ? sum / columns : sum));
        }
    }
}

/* Returns where the next instruction would store this one's result, if the result can be written
 * there directly. Otherwise the target's data is NULL. */
static Target final_place(const Formula *f, i64 number, const Block *b) {
    const Instruction *next = &f->instructions[number + 1];
    if (number + 1 == f->length || next->operation != STORE ||
        next->first != f->instructions[number].to)
        return (Target){0};
    if (next->second < 0) return (Target){b->sums, b->sums_stride};
    const Operand *o = &f->operands[next->second];
    return (Target){in_place(o, b), o->steps[0]};
}

static void apply_to_block(const Formula *f, const Block *b, float *scratch) {
    const i64 rows = b->rows.count, columns = b->columns.count;
    const i64 size = register_size(columns);
    View views[REGISTERS];
    for (i64 number = 0; number < f->length; number++) {
        const Instruction *i = &f->instructions[number];
        Target narrow = {scratch + i->to * size, LANES};
        Target wide = {narrow.data + MOST_BLOCK_ROWS * LANES, rounded_up(columns, LANES)};
        if (i->operation == LOAD) {
            views[i->to] = loaded(&f->operands[i->second], b, wide, narrow.data);
        } else if (i->operation == STORE && i->second >= 0) {
            stored(&f->operands[i->second], b, views[i->first]);
        } else if (i->operation == STORE) {
            if (views[i->first].data != b->sums)
                store_rows(FLOAT32, b->sums, b->sums_stride, views[i->first], rows, columns);
        } else if (i->operation == SUMS) {
            views[i->to] = (View){b->sums, b->sums_stride, 1};
        } else if (i->operation == CONSTANT) {
            store(narrow.data, splat(i->x));
            views[i->to] = (View){narrow.data, 0, 0};
        } else {
            View first = views[i->first];
            View second = i->operation <= SELECT ? views[i->second] : first;
            View third = i->operation == SELECT ? views[i->third] : first;
            bool is_wide = i->operation >= SUM ? i->operation >= NORMALIZE
                                               : first.step || second.step || third.step;
            Target to = is_wide ? final_place(f, number, b) : narrow;
            if (!to.data) to = wide;
            if (i->operation >= SUM)
                along_rows(i, to, first, rows, columns);
            else
                elementwise(i, to, first, second, third, rows, is_wide ? columns : 1);
            views[i->to] = (View){to.data, to.row_stride, is_wide};
        }
    }
}

void apply_formula(const Formula *formula, Block whole, float *scratch) {
    i64 fitting = VALUES_IN_A_BLOCK / rounded_up(whole.columns.count, LANES);
    i64 rows = max(1, min(MOST_BLOCK_ROWS, fitting));
    Block b = whole;
    for (i64 done = 0; done < whole.rows.count; done += rows) {
        b.rows = (Range){whole.rows.first + done, min(rows, whole.rows.count - done)};
        b.sums = whole.sums ? whole.sums + done * whole.sums_stride : NULL;
        apply_to_block(formula, &b, scratch);
    }
}

void prefetch_operands(const Formula *formula, Range rows, Range columns) {
    for (i64 number = 0; number < formula->length; number++) {
        const Instruction *i = &formula->instructions[number];
        if (i->operation > STORE || i->second < 0) continue;
        const Operand *o = &formula->operands[i->second];
        if (o->column_stride != 1 || !o->steps[0]) continue;
        i64 run, bytes = bytes_of(o->type);
        const void *start = row_of(o, rows.first, columns.first, &run);
        for (i64 row = 0; row < min(run, rows.count); row++)
            for (i64 c = 0; c < columns.count * bytes; c += 64)
                prefetch(start, row * o->steps[0] * bytes + c);
    }
}

/* A piece is a range of tiles, each of which is `height` rows of `width` columns. */
typedef struct {
    const Rowwise *job;
    i64 height, width, across, tiles, pieces;
} Tiling;

static void rowwise_piece(const void *context, i64 piece, Worker *worker) {
    const Tiling *t = context;
    Range tiles = even_part(t->tiles, t->pieces, piece);
    for (i64 tile = tiles.first; tile < tiles.first + tiles.count; tile++) {
        Block block = {.rows = fixed_part(t->job->rows, t->height, tile / t->across),
                       .columns = fixed_part(t->job->columns, t->width, tile % t->across)};
        apply_to_block(&t->job->formula, &block, worker->scratch);
    }
}

bool rowwise(const Rowwise *job, Team *team) {
    const Formula *f = &job->formula;
    i64 widest = VALUES_IN_A_BLOCK;
    bool needs_whole_rows = false;
    for (i64 number = 0; number < f->length; number++) {
        const Instruction *i = &f->instructions[number];
        needs_whole_rows |= i->operation >= SUM;
        if (i->operation <= STORE &&
            f->operands[i->second].column_stride > 1) /* it is transposed */
            widest = VALUES_IN_A_BLOCK / (2 * LINE);
    }
    Tiling t = {.job = job, .width = needs_whole_rows ? job->columns : min(job->columns, widest)};
    t.height = max(1, min(MOST_BLOCK_ROWS, VALUES_IN_A_BLOCK / rounded_up(t.width, LANES)));
    t.across = ceil_div(job->columns, t.width);
    t.tiles = ceil_div(job->rows, t.height) * t.across;
    i64 values = job->rows * rounded_up(job->columns, LANES);
    t.pieces = pieces_for(team, values * (WORK_FOR_A_VALUE + 2 * f->length), t.tiles);
    if (!reserve(team, 0, formula_scratch(t.width))) return false;
    run_pieces(team, t.pieces, rowwise_piece, &t);
    return true;
}
