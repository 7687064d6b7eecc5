/* Applying a Formula to a block of rows. */
#pragma once

#include "vector.h"

typedef struct {
    Range rows, columns; /* as the operands number them */
    float *sums;         /* the kernel's own results for the block, in whole vectors */
    i64 sums_stride;
} Block;

/* The floats of scratch memory that blocks with so many columns need. */
i64 formula_scratch(i64 columns);

void apply_formula(const Formula *formula, Block block, float *scratch);

/* Starts to fetch the operands' part of a block that a kernel is about to compute. */
void prefetch_operands(const Formula *formula, Range rows, Range columns);
