/* A GEMM micro-kernel for any number of rows times one packed panel of columns. It stores whole
 * vectors. */
#pragma once

#include "prefetch.h"

typedef struct {
    const float *left;
    i64 row_stride, depth_stride;
    const float *panel; /* `depth` rows, each of `columns` rounded up to whole vectors */
    float *output;
    i64 output_stride;
    i64 rows, columns, depth;
    bool add;         /* add the sums to the output at the end, which rounds less */
    bool resume;      /* start from the output, which gives the bits of one longer product */
    Stretch ahead[2]; /* the first may have two lines for each fetch, the second one */
    Lines *lines;     /* optional */
} Product;

void gemm_ukernel(const Product *product);

/* How many times the micro-kernel fetches ahead during a product of this size. */
INLINE i64 fetches_of(i64 rows, i64 columns, i64 depth) {
    return ceil_div(rows, MOST_ROWS(ceil_div(columns, LANES))) * (depth / 2);
}
