/* Elementary functions of a vector, each good to a few units in the last place. A NaN gives a NaN.
 * The polynomials are minimax fits on the ranges that their callers use. */
#pragma once

#include "vector.h"

#define POLYNOMIAL(x, ...)                                                                         \
    polynomial(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

/* Evaluates a polynomial by Horner's rule. The highest power's coefficient comes first. */
INLINE Vector polynomial(Vector x, const float *coefficients, const int count) {
    Vector value = splat(coefficients[0]);
    UNROLLED for (int i = 1; i < count; i++) value = value * x + coefficients[i];
    return value;
}

/* Adding this rounds a small number to an integer, which is then the sum's low bits. */
static const float ROUNDING = 12582912.0f;

INLINE Vector power_of_two(Integers exponent) { return (Vector)((Words)(exponent + 127) << 23); }

/* Returns r and sets `exponent`, such that exp(x) = r * 2^exponent. */
INLINE Vector reduced_exp(Vector x, Integers *exponent) {
    Vector shifted = x * 1.44269504f + ROUNDING, whole = shifted - ROUNDING;
    *exponent = (Integers)((Words)shifted - (Words)splat(ROUNDING));
    Vector rest = x - whole * 0.693359375f + whole * 2.12194440e-4f;
    return POLYNOMIAL(rest, 0.00138146121f, 0.00836871801f, 0.041668388f, 0.166665206f,
                      0.499999934f, 1, 1);
}

/* Returns exp(x). The power of two is applied in halves, so that overflow and denormal results are
 * right. */
INLINE Vector exp_of(Vector x) {
    Integers exponent;
    Vector value = reduced_exp(at_most(splat(89), at_least(splat(-104), x)), &exponent);
    Integers half = exponent >> 1;
    return value * power_of_two(half) * power_of_two(exponent - half);
}

/* Returns exp(x) for x <= 0, with 0 in place of a denormal result. */
INLINE Vector exp_of_negative(Vector x) {
    Integers exponent;
    Vector value = reduced_exp(at_least(splat(-87), x), &exponent) * power_of_two(exponent);
    return choose((Integers)(x < splat(-87)), splat(0), value);
}

INLINE Vector with_sign_of(Vector value, Vector sign) {
    return (Vector)((Words)value | ((Words)sign & 0x80000000u));
}

/* Returns 1 + exp(-x), the denominator of a sigmoid. Where exp(-x) is negligible beside 1, it is
 * kept from being denormal. */
INLINE Vector one_plus_exp_of_minus(Vector x) { return 1 + exp_of(at_least(splat(-30), -x)); }

INLINE Vector tanh_of(Vector x) {
    Vector size = magnitude(x);
    Vector near = size * POLYNOMIAL(x * x, -0.00590581666f, 0.0208053441f, -0.0537866728f,
                                    0.133319581f, -0.333332993f, 1);
    Vector far = 1 - 2 / (exp_of(size + size) + 1);
    return with_sign_of(choose((Integers)(size < splat(0.6f)), near, far), x);
}

/* The chance that a standard normal value exceeds `size`, which is not negative, to within 1e-7.
 * It is 0 from 6 on. The first polynomial is its logarithm to base 2. */
INLINE Vector normal_tail(Vector size) {
    Vector logarithm =
        POLYNOMIAL(at_most(splat(6), size), 2.93792939e-06f, -6.27679448e-06f, -0.000573393309f,
                   0.00761499158f, -0.0528492264f, -0.459106884f, -1.15111448f, -1);
    Vector shifted = logarithm + ROUNDING;
    Vector fraction = POLYNOMIAL(logarithm - (shifted - ROUNDING), 0.00132647423f, 0.00967151798f,
                                 0.0555073376f, 0.24022242f, 0.693146978f, 1);
    Words tail = (Words)fraction + ((Words)shifted << 23);
    return (Vector)(tail & (Words)(size < splat(6)));
}

INLINE Vector gelu_of(Vector x) {
    Vector size = magnitude(x);
    return at_least(splat(0), x) - size * normal_tail(size);
}

INLINE Vector tanh_gelu_of(Vector x) {
    return x / one_plus_exp_of_minus(x * (1.59576912f + 0.0713548163f * x * x));
}

INLINE Vector erf_of(Vector x) {
    Vector size = magnitude(x);
    Vector near = size * POLYNOMIAL(x * x, 0.00451611979f, -0.0266497064f, 0.112810533f,
                                    -0.376125171f, 1.12837916f);
    Vector far = 1 - 2 * normal_tail(size * 1.41421356f);
    return with_sign_of(choose((Integers)(size >= splat(0.6f)), far, near), x);
}
