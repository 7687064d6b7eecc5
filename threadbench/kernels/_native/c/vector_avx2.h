/* AVX2 with FMA: 16 registers of 8 floats. */
#include <immintrin.h>

enum { LANES = 8, PANEL_VECTORS = 2 };
#define MOST_ROWS(vectors) ((vectors) == 2 ? 6 : 8)
#define IN_A_REGISTER "+x"
typedef float Vector __attribute__((vector_size(32)));
typedef int32_t Integers __attribute__((vector_size(32)));
typedef uint16_t Shorts __attribute__((vector_size(16)));

INLINE Vector splat(float value) { return _mm256_set1_ps(value); }
INLINE Vector at_least(Vector low, Vector value) { return _mm256_max_ps(low, value); }
INLINE Vector at_most(Vector high, Vector value) { return _mm256_min_ps(high, value); }

INLINE __m256i first_lanes(i64 lanes) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)lanes),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE Vector load_some(const float *from, i64 lanes) {
    return lanes == LANES ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first_lanes(lanes));
}

INLINE void store_some(float *to, Vector value, i64 lanes) {
    if (lanes == LANES)
        _mm256_storeu_ps(to, value);
    else
        _mm256_maskstore_ps(to, first_lanes(lanes), value);
}

INLINE void store_uncached(float *to, Vector value) { _mm256_stream_ps(to, value); }
INLINE void finish_uncached(void) { _mm_sfence(); }

INLINE Vector square_root(Vector value) { return _mm256_sqrt_ps(value); }
INLINE Vector permuted(Vector value, Integers lanes) {
    return _mm256_permutevar_ps(value, (__m256i)lanes);
}

INLINE Vector splat_group(const float *from) {
    double pair;
    memcpy(&pair, from, sizeof pair);
    return (Vector)_mm256_set1_pd(pair);
}
INLINE Vector added_in_pairs(Vector a, Vector b) {
    return (Vector)_mm256_permute4x64_pd((__m256d)_mm256_hadd_ps(a, b), 0xd8);
}

INLINE Integers widened(Shorts value) { return (Integers)_mm256_cvtepu16_epi32((__m128i)value); }
INLINE Vector from_float16(Shorts value) { return _mm256_cvtph_ps((__m128i)value); }
INLINE Shorts to_float16(Vector value) { return (Shorts)_mm256_cvtps_ph(value, 0); }

INLINE void transpose(Vector rows[LANES]) {
    UNROLLED for (int round = 0; round < 2; round++) { /* within each 4 x 4 quarter */
        Vector zipped[LANES];
        UNROLLED for (int half = 0; half < LANES; half += 4) UNROLLED for (int i = 0; i < 2; i++) {
            zipped[half + 2 * i] = _mm256_unpacklo_ps(rows[half + i], rows[half + i + 2]);
            zipped[half + 2 * i + 1] = _mm256_unpackhi_ps(rows[half + i], rows[half + i + 2]);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        Vector upper = rows[i];
        rows[i] = _mm256_permute2f128_ps(upper, rows[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(upper, rows[i + 4], 0x31);
    }
}
