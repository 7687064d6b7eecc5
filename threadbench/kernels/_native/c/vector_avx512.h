/* AVX-512: 32 registers of 16 floats. */
#include <immintrin.h>

enum { LANES = 16, PANEL_VECTORS = 4 };
#define MOST_ROWS(vectors) ((vectors) == 4 ? 6 : 8)
#ifndef IN_A_REGISTER /* the tests emulate these vectors in memory */
#define IN_A_REGISTER "+v"
#endif
typedef float Vector __attribute__((vector_size(64)));
typedef int32_t Integers __attribute__((vector_size(64)));
typedef uint16_t Shorts __attribute__((vector_size(32)));

INLINE Vector splat(float value) { return _mm512_set1_ps(value); }
INLINE Vector at_least(Vector low, Vector value) { return _mm512_max_ps(low, value); }
INLINE Vector at_most(Vector high, Vector value) { return _mm512_min_ps(high, value); }

INLINE Vector load_some(const float *from, i64 lanes) {
    return _mm512_maskz_loadu_ps((__mmask16)((1u << lanes) - 1), from);
}

INLINE void store_some(float *to, Vector value, i64 lanes) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << lanes) - 1), value);
}

INLINE void store_uncached(float *to, Vector value) { _mm512_stream_ps(to, value); }
INLINE void finish_uncached(void) { _mm_sfence(); }

INLINE Vector square_root(Vector value) { return _mm512_sqrt_ps(value); }
INLINE Vector permuted(Vector value, Integers lanes) {
    return _mm512_permutexvar_ps((__m512i)lanes, value);
}

INLINE Vector splat_group(const float *from) { return _mm512_broadcast_f32x4(_mm_loadu_ps(from)); }
INLINE Vector added_in_pairs(Vector a, Vector b) {
    const __m512i even =
        _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    const __m512i odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
    return _mm512_permutex2var_ps(a, even, b) + _mm512_permutex2var_ps(a, odd, b);
}

INLINE Integers widened(Shorts value) { return (Integers)_mm512_cvtepu16_epi32((__m256i)value); }
INLINE Vector from_float16(Shorts value) { return _mm512_cvtph_ps((__m256i)value); }
INLINE Shorts to_float16(Vector value) { return (Shorts)_mm512_maskz_cvtps_ph(0xffff, value, 0); }

INLINE void transpose(Vector rows[LANES]) {
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    UNROLLED for (int round = 0; round < 4; round++) {
        Vector zipped[LANES];
        UNROLLED for (int i = 0; i < 8; i++) {
            zipped[2 * i] = _mm512_permutex2var_ps(rows[i], low, rows[i + 8]);
            zipped[2 * i + 1] = _mm512_permutex2var_ps(rows[i], high, rows[i + 8]);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
}
