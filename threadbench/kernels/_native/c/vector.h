/* A vector of floats. Each instruction set's header gives its size, the register block of the
 * micro-kernel, and the few operations that C's vector extension lacks. at_least and at_most keep a
 * NaN in `value`, and load_some gives 0 in the lanes that it does not read. store_uncached needs an
 * aligned address, and other threads may not see it before finish_uncached. `permuted` may move a
 * value only within a group of lanes that is at most half a vector, or four lanes. splat_group
 * repeats PANEL_VECTORS adjacent floats over a vector. added_in_pairs gives the sums of
 * neighbouring lanes, first those of `a` and then those of `b`.
 */
#pragma once

#include <string.h>

#include "kernels.h"

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

/* Hides where a pointer came from, or the compiler works out every address derived from it in
 * advance, and runs out of registers. */
#define OPAQUE(pointer) __asm__ volatile("" : "+r"(pointer))

#if defined(VARIANT_avx512)
#include "vector_avx512.h"
#elif defined(VARIANT_avx2)
#include "vector_avx2.h"
#elif defined(VARIANT_neon)
#include "vector_neon.h"
#endif

enum { ROWS = MOST_ROWS(PANEL_VECTORS) };
enum { PANEL = PANEL_VECTORS * LANES, LINE = 16 /* floats in a cache line */ };
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint8_t Bytes __attribute__((vector_size(LANES)));
typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4)));

INLINE Vector load(const float *from) { return *(const Unaligned *)from; }
INLINE void store(float *to, Vector value) { *(Unaligned *)to = value; }

INLINE Vector choose(Integers where, Vector yes, Vector no) {
    return (Vector)((where & (Integers)yes) | (~where & (Integers)no));
}

INLINE Vector magnitude(Vector value) { return (Vector)((Integers)value & 0x7fffffff); }

INLINE Integers lane_numbers(void) {
    Integers numbers;
    UNROLLED for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

/* The first `lanes` of a value, and `other` in the rest. */
INLINE Vector first_of(Vector value, i64 lanes, float other) {
    return choose(lane_numbers() < (int32_t)lanes, value, splat(other));
}

/* Prefetches `bytes` past `base`. The address is computed as an integer, since it is never read and
 * may lie outside any object. */
INLINE void prefetch(const void *base, i64 bytes) {
    __builtin_prefetch((const void *)((uintptr_t)base + bytes));
}

/* Returns the sum of the lanes. They are added in halves, on ever narrower vectors. */
INLINE float sum_of(Vector value) {
    typedef float Quad __attribute__((vector_size(16)));
    Quad quads[LANES / 4];
    memcpy(quads, &value, sizeof value);
    for (int half = LANES / 8; half; half /= 2)
        for (int i = 0; i < half; i++) quads[i] += quads[i + half];
    return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

/* Returns the largest lane. A NaN may or may not count as the largest. */
INLINE float largest_of(Vector value) {
    typedef float Quad __attribute__((vector_size(16)));
    typedef int32_t Mask __attribute__((vector_size(16)));
    Quad quads[LANES / 4];
    memcpy(quads, &value, sizeof value);
    for (int i = 1; i < LANES / 4; i++) {
        Mask wins = quads[i] > quads[0];
        quads[0] = (Quad)((wins & (Mask)quads[i]) | (~wins & (Mask)quads[0]));
    }
    float left = quads[0][0] > quads[0][1] ? quads[0][0] : quads[0][1];
    float right = quads[0][2] > quads[0][3] ? quads[0][2] : quads[0][3];
    return left > right ? left : right;
}

INLINE i64 min(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 max(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 ceil_div(i64 size, i64 part) { return (size + part - 1) / part; }
INLINE i64 rounded_up(i64 size, i64 unit) { return ceil_div(size, unit) * unit; }

/* Rounds a size up to an odd number of cache lines, so that rows this far apart do not compete for
 * one cache set. */
INLINE i64 odd_lines(i64 size) { return (ceil_div(size, LINE) | 1) * LINE; }

typedef struct {
    i64 first, count;
} Range;

/* One of `parts` nearly equal ranges that cover `size`. */
INLINE Range even_part(i64 size, i64 parts, i64 part) {
    i64 each = size / parts;
    i64 longer = size % parts;
    return (Range){part * each + min(part, longer), each + (part < longer)};
}

/* One of the ranges of `length` that cover `size`. The last may be shorter. */
INLINE Range fixed_part(i64 size, i64 length, i64 part) {
    return (Range){part * length, min(length, size - part * length)};
}
