/* Reading and writing elements of each type as floats. */
#pragma once

#include "vector.h"

INLINE i64 bytes_of(i64 type) { return type == FLOAT32 ? 4 : type == BOOLEAN ? 1 : 2; }

INLINE void *element(const void *data, i64 type, i64 index) {
    return (char *)data + index * bytes_of(type);
}

INLINE void *matrix_at(const Matrices *m, i64 outer, i64 inner, i64 row, i64 column) {
    i64 start = outer * m->outer_stride + inner * m->inner_stride;
    return element(m->data, m->type, start + row * m->row_stride + column * m->column_stride);
}

/* The nearest bfloat16, with ties to even, in the upper half of each lane. */
INLINE Words bfloat16_bits(Vector value) {
    Words bits = (Words)value;
    bits = (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
    return (Words)choose((Integers)(value == value), (Vector)bits, splat(__builtin_nanf("")));
}

/* Loads `lanes` elements from `index` on as floats, with 0 in the other lanes. */
INLINE Vector load_as(const i64 type, const void *data, i64 index, i64 lanes) {
    const void *from = element(data, type, index);
    if (type == FLOAT32) return lanes == LANES ? load(from) : load_some(from, lanes);
    if (type == BOOLEAN) {
        Bytes bytes = {0};
        if (lanes == LANES)
            memcpy(&bytes, from, LANES);
        else
            memcpy(&bytes, from, lanes);
        return __builtin_convertvector(widened(__builtin_convertvector(bytes, Shorts)), Vector);
    }
    Shorts bits;
    if (lanes == LANES) {
        memcpy(&bits, from, sizeof bits);
    } else {
        uint16_t some[LANES] = {0};
        for (i64 lane = 0; lane < lanes; lane++) some[lane] = ((const uint16_t *)from)[lane];
        memcpy(&bits, some, sizeof bits);
    }
    return type == FLOAT16 ? from_float16(bits) : (Vector)((Words)widened(bits) << 16);
}

INLINE float value_at(const i64 type, const void *data, i64 index) {
    return type == FLOAT32 ? ((const float *)data)[index] : load_as(type, data, index, 1)[0];
}

/* Stores the first `lanes` values at `index`, as float32, bfloat16 or float16. */
INLINE void store_as(const i64 type, void *data, i64 index, Vector value, i64 lanes) {
    void *to = element(data, type, index);
    if (type == FLOAT32) {
        store_some(to, value, lanes);
        return;
    }
    Shorts bits = type == FLOAT16 ? to_float16(value)
                                  : __builtin_convertvector(bfloat16_bits(value) >> 16, Shorts);
    if (lanes == LANES)
        memcpy(to, &bits, sizeof bits);
    else
        memcpy(to, &bits, lanes * sizeof(uint16_t));
}
