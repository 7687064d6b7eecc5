#include "one_row.h"

#include "elements.h"

enum { STREAMS = 4 /* rows of the matrix that are read side by side */ };
enum { LONG_ROW = 32768, AHEAD = 2048 }; /* bytes */

INLINE void dot_some(const i64 type, float *to, const float *x, const void *matrix, i64 step,
                     const int rows, i64 columns) {
    /* The next rows are fetched, unless they would leave the cache before they are used. If they
     * have no gaps, they are fetched from start to end, which memory delivers sooner. */
    const i64 bytes = bytes_of(type);
    const bool is_long = columns * bytes >= LONG_ROW, in_order = !is_long && step == columns;
    const i64 distance = is_long ? AHEAD : STREAMS * step * bytes;
    const i64 pace = in_order ? rows * bytes : bytes, spacing = in_order ? 64 : step * bytes;
    const int vectors = 64 / bytes / LANES < 2 ? 2 : 64 / bytes / LANES;
    Vector sums[STREAMS][2] = {0};
    i64 at = 0;
    for (; at + vectors * LANES <= columns; at += vectors * LANES)
        UNROLLED for (int v = 0; v < vectors; v++) {
            Vector factor = load(x + at + v * LANES);
            UNROLLED for (int row = 0; row < rows; row++) {
                i64 index = row * step + at + v * LANES;
                if (v * LANES * bytes % 64 == 0)
                    prefetch(matrix, distance + (at + v * LANES) * pace + row * spacing);
                sums[row][v % 2] += factor * load_as(type, matrix, index, LANES);
            }
        }
    for (; at < columns; at += LANES)
        UNROLLED for (int row = 0; row < rows; row++) sums[row][0] +=
            load(x + at) * load_as(type, matrix, row * step + at, min(LANES, columns - at));
    UNROLLED for (int row = 0; row < rows; row++) to[row] = sum_of(sums[row][0] + sums[row][1]);
}

INLINE void dot_all(const i64 type, float *to, const float *x, const void *matrix, i64 step,
                    i64 rows, i64 columns) {
    i64 row = 0;
    for (; row + STREAMS <= rows; row += STREAMS)
        dot_some(type, to + row, x, element(matrix, type, row * step), step, STREAMS, columns);
    for (; row < rows; row++)
        dot_some(type, to + row, x, element(matrix, type, row * step), step, 1, columns);
}

void dot_rows(float *to, const float *x, const void *matrix, i64 type, i64 step, i64 rows,
              i64 columns) {
    if (type == FLOAT32)
        dot_all(FLOAT32, to, x, matrix, step, rows, columns);
    else if (type == BFLOAT16)
        dot_all(BFLOAT16, to, x, matrix, step, rows, columns);
    else
        dot_all(FLOAT16, to, x, matrix, step, rows, columns);
}

INLINE void add_vector(const i64 type, float *to, const Vector *factors, const void *matrix,
                       i64 step, const int rows, i64 at, i64 lanes) {
    Vector sum = splat(0);
    UNROLLED for (int row = 0; row < rows; row++) {
        prefetch(matrix, ((2 * STREAMS + row) * step + at) * bytes_of(type));
        sum += factors[row] * load_as(type, matrix, row * step + at, lanes);
    }
    store(to + at, load(to + at) + sum);
}

INLINE void add_some(const i64 type, float *to, const float *x, const void *matrix, i64 step,
                     const int rows, i64 columns) {
    Vector factors[STREAMS];
    UNROLLED for (int row = 0; row < rows; row++) factors[row] = splat(x[row]);
    i64 at = 0;
    for (; at + LANES <= columns; at += LANES)
        add_vector(type, to, factors, matrix, step, rows, at, LANES);
    if (at < columns) add_vector(type, to, factors, matrix, step, rows, at, columns - at);
}

INLINE void add_all(const i64 type, float *to, const float *x, const void *matrix, i64 step,
                    i64 rows, i64 columns) {
    i64 row = 0;
    for (; row + STREAMS <= rows; row += STREAMS)
        add_some(type, to, x + row, element(matrix, type, row * step), step, STREAMS, columns);
    for (; row < rows; row++)
        add_some(type, to, x + row, element(matrix, type, row * step), step, 1, columns);
}

void add_rows(float *to, const float *x, const void *matrix, i64 type, i64 step, i64 rows,
              i64 columns) {
    if (type == FLOAT32)
        add_all(FLOAT32, to, x, matrix, step, rows, columns);
    else if (type == BFLOAT16)
        add_all(BFLOAT16, to, x, matrix, step, rows, columns);
    else
        add_all(FLOAT16, to, x, matrix, step, rows, columns);
}
