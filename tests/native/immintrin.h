/* Stands in for the compiler's header on a CPU without AVX-512: the intrinsics that
 * vector_avx512.h uses, lane by lane, as Intel's manual defines them. */
#pragma once

#include <stdint.h>

#define IN_A_REGISTER "+m"
typedef float __m512 __attribute__((vector_size(64)));
typedef int32_t __m512i __attribute__((vector_size(64)));
typedef uint16_t __m256i __attribute__((vector_size(32)));
typedef float __m128 __attribute__((vector_size(16)));
typedef uint16_t __mmask16;

#define LANEWISE(Type, name, parameters, lane)                                                     \
    static __attribute__((noinline, unused)) Type name parameters {                                \
        Type result = {0};                                                                         \
        for (int i = 0; i < 16; i++) result[i] = lane;                                             \
        return result;                                                                             \
    }

typedef union {
    uint16_t bits;
    _Float16 value;
} Half;

LANEWISE(__m512, _mm512_set1_ps, (float a), a)
LANEWISE(__m512, _mm512_broadcast_f32x4, (__m128 a), a[i % 4])
LANEWISE(__m512i, _mm512_set1_epi32, (int a), a)
LANEWISE(__m512i, _mm512_add_epi32, (__m512i a, __m512i b), a[i] + b[i])
LANEWISE(__m512, _mm512_max_ps, (__m512 a, __m512 b), a[i] > b[i] ? a[i] : b[i])
LANEWISE(__m512, _mm512_min_ps, (__m512 a, __m512 b), a[i] < b[i] ? a[i] : b[i])
LANEWISE(__m512, _mm512_sqrt_ps, (__m512 a), __builtin_sqrtf(a[i]))
LANEWISE(__m512, _mm512_maskz_loadu_ps, (__mmask16 k, const float *p), k >> i & 1 ? p[i] : 0)
LANEWISE(__m512, _mm512_permutexvar_ps, (__m512i at, __m512 a), a[at[i] & 15])
LANEWISE(__m512, _mm512_permutex2var_ps, (__m512 a, __m512i at, __m512 b),
         (at[i] & 16 ? b : a)[at[i] & 15])
LANEWISE(__m512i, _mm512_cvtepu16_epi32, (__m256i a), a[i])
LANEWISE(__m512, _mm512_cvtph_ps, (__m256i a), ((Half){.bits = a[i]}).value)
LANEWISE(__m256i, _mm512_maskz_cvtps_ph, (__mmask16 k, __m512 a, int rounding),
         k >> i & 1 && !rounding ? ((Half){.value = a[i]}).bits : 0)

#define _mm512_setr_epi32(...) ((__m512i){__VA_ARGS__})
#define _mm_loadu_ps(p) ((__m128){(p)[0], (p)[1], (p)[2], (p)[3]})
#define _mm_sfence() __sync_synchronize()

static
    __attribute__((noinline, unused)) void _mm512_mask_storeu_ps(float *p, __mmask16 k, __m512 a) {
    for (int i = 0; i < 16; i++)
        if (k >> i & 1) p[i] = a[i];
}

static inline void _mm512_stream_ps(float *p, __m512 a) {
    if ((uintptr_t)p % 64) __builtin_trap();
    *(__m512 *)p = a;
}
