/* One row of floats times a matrix of any type of floats, which is read once, from where it lies.
 */
#pragma once

#include "vector.h"

/* to[i] = the sum over k of x[k] * matrix[i * step + k]. `x` is padded to whole vectors. */
void dot_rows(float *to, const float *x, const void *matrix, i64 type, i64 step, i64 rows,
              i64 columns);

/* to[k] += the sum over i of x[i] * matrix[i * step + k]. `to` has whole vectors. */
void add_rows(float *to, const float *x, const void *matrix, i64 type, i64 step, i64 rows,
              i64 columns);
