/* The micro-kernel's inner step: a block of sums that stays in registers. */
#pragma once

#include "vector.h"

/* Adds the product of one column of `left` and one row of the panel. */
INLINE void add_step(Vector sums[][PANEL_VECTORS], const float *left, i64 row_step,
                     const float *panel, const int rows, const int vectors) {
    Vector right[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) right[v] = load(panel + v * LANES);
    UNROLLED for (int r = 0; r < rows; r++) {
        Vector factor = splat(left[r * row_step]);
        UNROLLED for (int v = 0; v < vectors; v++) {
            Vector sum = sums[r][v] + factor * right[v];
#ifdef __clang__ /* it would load the operands of two steps first, and run out of registers */
            __asm__ volatile("" : IN_A_REGISTER(sum));
#endif
            sums[r][v] = sum;
        }
    }
}

/* Each size of block needs a function of its own, or its sums would not stay in registers. */
#define EACH_HEIGHT(apply, v) \
    apply(1, v) apply(2, v) apply(3, v) apply(4, v) apply(5, v) apply(6, v) apply(7, v) apply(8, v)
#define EACH_SIZE(apply) \
    EACH_HEIGHT(apply, 1) EACH_HEIGHT(apply, 2) EACH_HEIGHT(apply, 3) EACH_HEIGHT(apply, 4)
