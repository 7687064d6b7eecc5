/* What the two ways of running a Gemm share. */
#pragma once

#include "team.h"

/* A Gemm, or an Im2col as one. The depth of the second runs over taps and channels. */
typedef struct {
    Matrices left, right;
    float *output;
    i64 outer, inner, rows, columns, depth;
    const Finish *finish;
    const Formula *formula;
    const Im2col *convolution; /* if set, it stands for `left` and `right` */
} Multiplication;

bool has_few_rows(const Multiplication *m);
bool multiply_few_rows(const Multiplication *m, Team *team);
bool multiply_in_blocks(const Multiplication *m, Team *team);
