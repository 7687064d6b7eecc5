/* The GEMM's micro-kernel: a strip of a few rows, times any number of panels of columns. */
#pragma once

#include "vector.h"

/* Rows of memory that will be read soon. Strips fetch them bit by bit while they multiply. */
typedef struct {
    uintptr_t start;
    i64 rows, step, size; /* the last two in bytes */
    i64 pace;             /* bytes for each fetch */
    i64 done;             /* of the first row */
} Upcoming;

enum { STEPS_FOR_A_FETCH = 4 };

/* Returns rows to prefetch, paced over `blocks` register blocks of this depth where possible. */
INLINE Upcoming upcoming(uintptr_t start, i64 rows, i64 step, i64 size, i64 depth, i64 blocks) {
    i64 fetches = max(1, depth / STEPS_FOR_A_FETCH);
    if (step != size) return (Upcoming){start, rows, step, size, min(64, size / fetches + 1), 0};
    i64 pace = min(64, rows * size / (2 * blocks * fetches) + 1);
    return (Upcoming){start, rows > 0, 0, rows * size, pace, 0};
}

/* The operands of one strip: output = left @ right + earlier. Strides count floats. */
typedef struct {
    const float *left;
    i64 row_stride, depth_stride;
    const float *right; /* whole vectors of it are read */
    i64 right_stride;   /* from one row to the next, or 0 if pack_panels has packed it */
    i64 rows, columns, depth;
    const float *earlier; /* optional, in whole vectors */
    i64 earlier_stride;
    float *output; /* it gets whole vectors, unless `is_exact` */
    i64 output_stride;
    bool is_exact;
    bool is_uncached;     /* needs whole, aligned vectors */
    const Finish *finish; /* optional, with `column` the first column's place in its vectors */
    i64 column;
    const float *residual; /* in place of the finish's own */
    i64 residual_stride;
    Upcoming near, far; /* the second is fetched once the first is done */
} Strip;

/* Multiplies one strip. Its `rows` is at most ROWS or, with less than a whole panel, MOST_ROWS for
 * its vectors. */
void multiply_strip(Strip *strip);

INLINE bool does_anything(const Finish *f) {
    return f->scale || f->shift || f->residual || f->low > -__builtin_inff() ||
           f->high < __builtin_inff();
}
