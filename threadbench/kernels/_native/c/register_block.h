/* The micro-kernel's inner step: a block of sums that stays in registers. */
#pragma once

#include "vector.h"

/* sum + factor * other, in the sum's own register. Left to itself, the compiler loads the operands
 * of several steps first and moves the sums about, and then runs out of registers. */
INLINE Vector add_product(Vector sum, Vector factor, Vector other) {
#if defined(__FMA__)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(factor), "v"(other));
#else
    sum += factor * other;
    __asm__ volatile("" : IN_A_REGISTER(sum));
#endif
    return sum;
}

/* Puts each row's address in a register, so that one index serves all the rows. */
INLINE void find_rows(const float *starts[], const float *left, i64 row_stride, const int rows) {
    UNROLLED for (int r = 0; r < rows; r++) {
        starts[r] = left + r * row_stride;
        OPAQUE(starts[r]);
    }
}

/* Adds the product of the rows' values at `index` and one row of the panel. */
INLINE void add_step(Vector sums[][PANEL_VECTORS], const float *const starts[], i64 index,
                     const float *panel, const int rows, const int vectors) {
    Vector right[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) right[v] = load(panel + v * LANES);
    UNROLLED for (int r = 0; r < rows; r++) {
        Vector factor = splat(starts[r][index]);
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] =
            add_product(sums[r][v], factor, right[v]);
    }
}

/* Each size of block needs a function of its own, or its sums would not stay in registers. */
#define EACH_HEIGHT(apply, v)                                                                      \
    apply(1, v) apply(2, v) apply(3, v) apply(4, v) apply(5, v) apply(6, v) apply(7, v) apply(8, v)
#define EACH_SIZE(apply)                                                                           \
    EACH_HEIGHT(apply, 1) EACH_HEIGHT(apply, 2) EACH_HEIGHT(apply, 3) EACH_HEIGHT(apply, 4)
