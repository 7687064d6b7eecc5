/* Winograd's transforms along both axes of a square of vectors. */
#pragma once

#include "lines.h"
#include "transforms.h"

/* Calls an inline function with the tile's side as its last argument, known at compile time. */
#define FOR_TILE(tile, function, ...)                                                              \
    do {                                                                                           \
        if ((tile) == 2)                                                                           \
            function(__VA_ARGS__, 2);                                                              \
        else if ((tile) == 4)                                                                      \
            function(__VA_ARGS__, 4);                                                              \
        else                                                                                       \
            function(__VA_ARGS__, 6);                                                              \
    } while (0)

typedef struct {
    float *data;
    i64 row_stride, column_stride;
    i64 ahead; /* the offset of the square to prefetch meanwhile, or 0 */
} Square;

INLINE Square local_square(Vector *vectors, i64 side) {
    return (Square){(float *)vectors, side * LANES, LANES, 0};
}

INLINE Square cells_at(Cells cells, i64 tile, i64 channel, const int m) {
    float *first = cells.data + tile * cells.tile_stride + channel;
    return (Square){first, (m + 2) * cells.cell_stride, cells.cell_stride, 2 * LINE};
}

INLINE void fetch_near(const float *data, i64 offset) {
    __builtin_prefetch((const void *)((uintptr_t)data + offset * sizeof(float)));
}

INLINE void fetch_ahead(Square square, const float *at) {
    if (!__builtin_constant_p(square.ahead) || square.ahead) fetch_near(at, square.ahead);
}

INLINE void weigh(Vector *mass, const Vector *values, const int count) {
    if (!mass) return;
    Vector sum = magnitude(values[0]);
    UNROLLED for (int i = 1; i < count; i++) sum += magnitude(values[i]);
    *mass += sum;
}

/* Applies `line`, which takes `inputs` values to `outputs`, down the columns and along the rows. */
#define BOTH_AXES(line, to, outputs, from, inputs, m)                                              \
    WEIGHING_BOTH_AXES(line, to, outputs, from, inputs, m, NULL)

/* Applies `line` as BOTH_AXES does, and adds the magnitudes of all its inputs to `*mass`. */
#define WEIGHING_BOTH_AXES(line, to, outputs, from, inputs, m, mass)                               \
    do {                                                                                           \
        Vector half[MOST_SIDE][MOST_SIDE], before[MOST_SIDE], after[MOST_SIDE];                    \
        UNROLLED for (int x = 0; x < (inputs); x++) {                                              \
            const float *source = (from).data + x * (from).column_stride;                          \
            OPAQUE(source);                                                                        \
            UNROLLED for (int y = 0; y < (inputs); y++) {                                          \
                before[y] = load(source + y * (from).row_stride);                                  \
                fetch_ahead(from, source + y * (from).row_stride);                                 \
            }                                                                                      \
            weigh(mass, before, inputs);                                                           \
            line(after, before, m);                                                                \
            UNROLLED for (int y = 0; y < (outputs); y++) half[y][x] = after[y];                    \
        }                                                                                          \
        UNROLLED for (int y = 0; y < (outputs); y++) {                                             \
            float *target = (to).data + y * (to).row_stride;                                       \
            OPAQUE(target);                                                                        \
            line(after, half[y], m);                                                               \
            UNROLLED for (int x = 0; x < (outputs); x++) {                                         \
                store(target + x * (to).column_stride, after[x]);                                  \
                fetch_ahead(to, target + x * (to).column_stride);                                  \
            }                                                                                      \
        }                                                                                          \
    } while (0)
