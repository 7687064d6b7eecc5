/* Declarations shared by the GEMM for few rows and the blocked GEMM. */
#pragma once

#include "team.h"

/* A matrix product, from a Gemm or an Im2col job. An Im2col's depth runs over taps and channels. */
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
