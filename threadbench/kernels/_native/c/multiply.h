/* The micro-kernel: any number of rows, times one packed panel of columns. */
#pragma once

#include "prefetch.h"

/* The sums become clamp(sum * scale + shift + weight * residual). Each pointer may be null. */
typedef struct {
    const float *scale, *shift;
    const float *residual; /* with the output's steps */
    float weight, low, high;
    bool uncached; /* needs whole, aligned vectors */
} Epilogue;

typedef struct {
    const float *left;
    i64 row_step, depth_step;
    const float *panel; /* `depth` rows, each of `columns` rounded up to whole vectors */
    float *output;
    i64 output_step;
    i64 rows, columns, depth;
    bool add;                 /* the sums to what the output holds, which rounds less */
    bool resume;              /* start from that, which gives the bits of one longer product */
    const Epilogue *epilogue; /* without one, whole vectors are stored */
    Stretch ahead[2];         /* the first may have two lines for each fetch, the second one */
    Lines *lines;             /* optional */
} Product;

void multiply(const Product *product);

/* How many times the micro-kernel fetches ahead during a product of this size. */
INLINE i64 fetches_of(i64 rows, i64 columns, i64 depth) {
    return parts_of(rows, MOST_ROWS(parts_of(columns, LANES))) * (depth / 2);
}
