/* Winograd's transforms along one axis. `m` is the output's length, known at compile time.
 *
 * The interpolation points are 0, then m / 2 pairs +p and -p, then infinity. These pairs give the
 * least rounding error among eighths: for m = 4, under half of what the textbook 1 and 2 give. The
 * Lagrange denominators are applied with the output, since filters are transformed more often.
 */
#pragma once

#include "vector.h"

INLINE float point(const int m, const int pair) {
    if (m == 2) return 1;
    if (m == 4) return pair ? 1.5f : 0.625f;
    return pair == 0 ? 0.5f : (float)pair;
}

INLINE float square(const int m, const int pair) { return point(m, pair) * point(m, pair); }

/* The coefficient of x^(2 * power) in the product of (x^2 - p^2) over all pairs but `except`. */
INLINE float coefficient(const int m, const int except, const int power) {
    float terms[4] = {1, 0, 0, 0};
    UNROLLED for (int pair = 0; pair < m / 2; pair++)
        UNROLLED for (int i = 3; i >= 0; i--) if (pair != except) terms[i] =
            (i ? terms[i - 1] : 0) - square(m, pair) * terms[i];
    return terms[power];
}

/* The weight of a pair's two cells in output `at`, apart from the sign of the second. */
INLINE float weight(const int m, const int pair, const int at) {
    double result = 0.5 / square(m, pair);
    UNROLLED for (int other = 0; other < m / 2; other++) if (other != pair) result /=
        square(m, pair) - square(m, other);
    UNROLLED for (int i = 0; i < m; i++) if (i < at) result *= point(m, pair);
    return (float)result;
}

INLINE float weight_of_zero(const int m) { return 1 / coefficient(m, -1, 0); }

/* The sum of every second value, weighted by the polynomial that `coefficient` describes. */
INLINE Vector alternate_sum(const Vector *values, const int m, const int except) {
    const int degree = m / 2 - (except >= 0);
    Vector sum = values[2 * degree];
    UNROLLED for (int power = 0; power < 3; power++) if (power < degree) sum +=
        coefficient(m, except, power) * values[2 * power];
    return sum;
}

INLINE void input_line(Vector *cells, const Vector *pixels, const int m) {
    cells[0] = alternate_sum(pixels, m, -1);
    cells[m + 1] = alternate_sum(pixels + 1, m, -1);
    UNROLLED for (int pair = 0; pair < m / 2; pair++) {
        Vector even = alternate_sum(pixels + 2, m, pair);
        Vector odd = alternate_sum(pixels + 1, m, pair);
        cells[2 * pair + 1] = even + point(m, pair) * odd;
        cells[2 * pair + 2] = even + -point(m, pair) * odd;
    }
}

INLINE void filter_line(Vector *cells, const Vector *taps, const int m) {
    cells[0] = taps[0];
    cells[m + 1] = taps[2];
    UNROLLED for (int pair = 0; pair < m / 2; pair++) {
        Vector even = taps[0] + square(m, pair) * taps[2];
        cells[2 * pair + 1] = even + point(m, pair) * taps[1];
        cells[2 * pair + 2] = even + -point(m, pair) * taps[1];
    }
}

INLINE void output_line(Vector *pixels, const Vector *cells, const int m) {
    UNROLLED for (int at = 0; at < m; at++) {
        Vector sum = at == 0 ? weight_of_zero(m) * cells[0] : cells[m + 1];
        UNROLLED for (int pair = 0; pair < m / 2; pair++) {
            Vector plus = cells[2 * pair + 1], minus = cells[2 * pair + 2];
            Vector term = weight(m, pair, at) * (at % 2 ? plus - minus : plus + minus);
            sum = pair || at == 0 || at == m - 1 ? sum + term : term;
        }
        pixels[at] = sum;
    }
}

/* The transpose of output_line. */
INLINE void gradient_line(Vector *cells, const Vector *pixels, const int m) {
    cells[0] = weight_of_zero(m) * pixels[0];
    cells[m + 1] = pixels[m - 1];
    UNROLLED for (int pair = 0; pair < m / 2; pair++) {
        Vector even = weight(m, pair, 0) * pixels[0];
        Vector odd = weight(m, pair, 1) * pixels[1];
        UNROLLED for (int at = 2; at < m; at += 2) {
            even += weight(m, pair, at) * pixels[at];
            odd += weight(m, pair, at + 1) * pixels[at + 1];
        }
        cells[2 * pair + 1] = even + odd;
        cells[2 * pair + 2] = even - odd;
    }
}

/* The transpose of filter_line. */
INLINE void taps_line(Vector *taps, const Vector *cells, const int m) {
    taps[0] = cells[0];
    taps[1] = splat(0);
    taps[2] = cells[m + 1];
    UNROLLED for (int pair = 0; pair < m / 2; pair++) {
        Vector plus = cells[2 * pair + 1], minus = cells[2 * pair + 2];
        taps[0] += plus + minus;
        taps[1] += point(m, pair) * (plus - minus);
        taps[2] += square(m, pair) * (plus + minus);
    }
}
