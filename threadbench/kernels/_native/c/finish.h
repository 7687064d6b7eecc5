/* The steps of a Finish, for one vector of channels. */
#pragma once

#include "vector.h"

typedef struct {
    Vector scale, shift;
    i64 lanes;
} Channels;

INLINE Channels channels_at(const Finish *f, i64 channel, i64 lanes) {
    Channels c = {splat(1), splat(0), lanes};
    if (f->scale) c.scale = load_some(f->scale + channel, lanes);
    if (f->shift) c.shift = load_some(f->shift + channel, lanes);
    return c;
}

INLINE Vector scaled(Channels c, Vector sum) { return sum * c.scale + c.shift; }

INLINE Vector clamped(const Finish *f, Vector value) {
    return at_most(splat(f->high), at_least(splat(f->low), value));
}

/* Applies every step of a Finish except the pooling. `offset` is the position in the residual. */
INLINE Vector finished(const Finish *f, Channels c, Vector sum, i64 offset) {
    Vector value = scaled(c, sum);
    if (f->residual) value += load_some(f->residual + offset, c.lanes);
    return clamped(f, value);
}

/* Stores the largest of four pixels and, if asked, which one it was. As in torch, the first of
 * equals wins, and a NaN beats anything. */
INLINE void store_largest(const Finish *f, Channels c, const Vector values[4], float *output,
                          i64 offset) {
    Vector best = values[0], winner = splat(0);
    UNROLLED for (int i = 1; i < 4; i++) {
        Integers wins = (Integers)(values[i] > best) | (Integers)(values[i] != values[i]);
        best = choose(wins, values[i], best);
        winner = choose(wins, splat((float)i), winner);
    }
    store_some(output + offset, best, c.lanes);
    if (!f->winners) return;
    if (f->low > -__builtin_inff())
        winner = choose((Integers)(best <= splat(f->low)), splat(4), winner);
    Bytes codes = __builtin_convertvector(__builtin_convertvector(winner, Integers), Bytes);
    if (c.lanes == LANES)
        memcpy(f->winners + offset, &codes, LANES);
    else
        memcpy(f->winners + offset, &codes, c.lanes);
}
