/* A dense layer on one row, as in generating text. Each weight is read once, from where it lies, so
 * memory sets the pace. A piece is a range of outputs.
 */
#include "team.h"

enum { STREAMS = 4 /* of the weight's rows, read side by side */ };
enum { LONG_ROW = 8192, AHEAD = 512 }; /* floats */

/* The address is an integer, as it may lie past the weight. */
INLINE void fetch(const float *at, i64 distance) {
    __builtin_prefetch((const void *)((uintptr_t)at + distance * sizeof(float)), 0, 3);
}

/* The weight has a row for each output. */
INLINE void dot_rows(const OneRow *job, i64 first, int rows) {
    const float *weight = job->weight + first * job->inputs;
    /* The same place in the next rows, unless that would leave the cache before it is used. */
    i64 distance = job->inputs < LONG_ROW ? STREAMS * job->inputs : AHEAD;
    Vector sums[STREAMS] = {0};
    for (i64 at = 0; at < job->inputs; at += LANES) {
        i64 lanes = smaller(LANES, job->inputs - at);
        Vector x = load_some(job->input + at, lanes);
        UNROLLED for (int row = 0; row < rows; row++) {
            fetch(weight + row * job->inputs + at, distance);
            sums[row] += x * load_some(weight + row * job->inputs + at, lanes);
        }
    }
    UNROLLED for (int row = 0; row < rows; row++) job->output[first + row] += sum_of(sums[row]);
}

/* The weight has a row for each input. */
INLINE void add_rows(const OneRow *job, Range outputs, i64 first, int rows) {
    const float *weight = job->weight + first * job->outputs + outputs.first;
    float *output = job->output + outputs.first;
    Vector x[STREAMS];
    UNROLLED for (int row = 0; row < rows; row++) x[row] = splat(job->input[first + row]);
    for (i64 at = 0; at < outputs.count; at += LANES) {
        i64 lanes = smaller(LANES, outputs.count - at);
        Vector sum = {0};
        UNROLLED for (int row = 0; row < rows; row++) {
            fetch(weight + row * job->outputs + at, STREAMS * job->outputs);
            sum += x[row] * load_some(weight + row * job->outputs + at, lanes);
        }
        store_some(output + at, load_some(output + at, lanes) + sum, lanes);
    }
}

static void one_row_piece(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const OneRow *job = context;
    Range outputs = fixed_part(job->outputs, job->block, piece);
    for (i64 at = outputs.first; at < outputs.first + outputs.count; at++)
        job->output[at] = job->bias ? job->bias[at] : 0;
    if (job->is_transposed) {
        i64 row = 0;
        for (; row + STREAMS <= job->inputs; row += STREAMS) add_rows(job, outputs, row, STREAMS);
        for (; row < job->inputs; row++) add_rows(job, outputs, row, 1);
    } else {
        i64 row = outputs.first, end = outputs.first + outputs.count;
        for (; row + STREAMS <= end; row += STREAMS) dot_rows(job, row, STREAMS);
        for (; row < end; row++) dot_rows(job, row, 1);
    }
}

i64 one_row(const OneRow *job, const Team *team) {
    run_pieces(team, parts_of(job->outputs, job->block), one_row_piece, job, 0, 0);
    return 0;
}
