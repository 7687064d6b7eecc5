/* The product of a few rows and a weight that is read in place, a group of the depth at a time.
 *
 * With one vector across the rows, every multiply-add would need a load of its own, and loads would
 * be the bottleneck. Here a vector holds PANEL_VECTORS steps of the depth for some of the rows, and
 * as many weights are broadcast at once. LANES rows then fill a whole register block.
 */
#pragma once

#include "gemm.h"

/* The floats of scratch memory that each of these two functions needs. */
i64 groups_scratch(const Multiplication *m);

/* Packs a left matrix of up to PANEL rows. Each LANES of them take LANES * odd_lines(depth). */
void pack_groups(const Multiplication *m, const void *left, float *to, float *scratch);

/* Multiplies by `columns` contiguous columns of the right matrix. The result is transposed, with
 * rows of whole vectors, and up to ROWS - 1 further rows are written. */
void multiply_groups(const Multiplication *m, const float *packed, const void *right, i64 columns,
                     float *transposed, float *scratch);
