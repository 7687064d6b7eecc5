/* NEON on 64-bit Arm: 32 registers of 4 floats. */
#include <arm_neon.h>

enum { LANES = 4, PANEL_VECTORS = 4 };
#define MOST_ROWS(vectors) ((vectors) == 4 ? 5 : (vectors) == 3 ? 6 : 8)
#define IN_A_REGISTER "+w"
typedef float32x4_t Vector;
typedef int32_t Integers __attribute__((vector_size(16)));
typedef uint16_t Shorts __attribute__((vector_size(8)));

INLINE Vector splat(float value) { return vdupq_n_f32(value); }
INLINE Vector at_least(Vector low, Vector value) { return vmaxq_f32(low, value); }
INLINE Vector at_most(Vector high, Vector value) { return vminq_f32(high, value); }

INLINE Vector load_some(const float *from, i64 lanes) {
    if (lanes == LANES) return vld1q_f32(from);
    return (Vector){lanes > 0 ? from[0] : 0, lanes > 1 ? from[1] : 0, lanes > 2 ? from[2] : 0, 0};
}

INLINE void store_some(float *to, Vector value, i64 lanes) {
    if (lanes == LANES)
        vst1q_f32(to, value);
    else
        UNROLLED for (int i = 0; i < LANES - 1; i++) if (i < lanes) to[i] = value[i];
}

/* Arm's cores notice by themselves when whole lines are being overwritten. */
INLINE void store_uncached(float *to, Vector value) { vst1q_f32(to, value); }
INLINE void finish_uncached(void) {}

INLINE Vector square_root(Vector value) { return vsqrtq_f32(value); }
INLINE Vector permuted(Vector value, Integers lanes) {
    return (Vector)vqtbl1q_u8((uint8x16_t)value, (uint8x16_t)(lanes * 0x04040404 + 0x03020100));
}

INLINE Vector splat_group(const float *from) { return vld1q_f32(from); }
INLINE Vector added_in_pairs(Vector a, Vector b) { return vpaddq_f32(a, b); }

INLINE Integers widened(Shorts value) { return (Integers)vmovl_u16((uint16x4_t)value); }
INLINE Vector from_float16(Shorts value) { return vcvt_f32_f16((float16x4_t)value); }
INLINE Shorts to_float16(Vector value) { return (Shorts)vcvt_f16_f32(value); }

INLINE void transpose(Vector rows[LANES]) {
    UNROLLED for (int round = 0; round < 2; round++) {
        Vector zipped[LANES];
        UNROLLED for (int i = 0; i < 2; i++) {
            zipped[2 * i] = vzip1q_f32(rows[i], rows[i + 2]);
            zipped[2 * i + 1] = vzip2q_f32(rows[i], rows[i + 2]);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
}
