/* Memory that will be needed soon. The micro-kernel fetches it while it multiplies, so that the
 * transforms, which would otherwise wait for it, find it in the cache.
 *
 * Addresses are integers here: they are never read, and may lie outside any object.
 */
#pragma once

#include "vector.h"

/* One stretch of floats, fetched evenly during one product. */
typedef struct {
    const void *start;
    i64 size;
} Stretch;

enum { MOST_LINES = 1 << 15, LINES_SIZE = 2 * MOST_LINES + LINE /* a list's scratch memory */ };
enum { FRACTION_BITS = 16 };

typedef uintptr_t __attribute__((may_alias)) Address;

/* Scattered cache lines, fetched evenly during several products. */
typedef struct {
    Address *addresses;
    i64 count;
    i64 at, pace; /* in the list, and for each fetch, both with FRACTION_BITS */
} Lines;

INLINE Lines no_lines(float *scratch) { return (Lines){.addresses = (Address *)scratch}; }

/* Adds the cache lines of `rows` stretches of `size` floats, `step` apart, to the list. Lines that
 * do not fit in the list are left out. */
INLINE void add_lines(Lines *list, const float *data, i64 offset, i64 size, i64 rows, i64 step) {
    for (i64 row = 0; row < rows && size > 0 && list->count < MOST_LINES; row++) {
        uintptr_t start = (uintptr_t)data + (offset + row * step) * sizeof(float);
        i64 lines = ceil_div(start % 64 / sizeof(float) + size, LINE);
        Address *addresses = list->addresses + list->count;
        lines = min(lines, MOST_LINES - list->count);
        for (i64 line = 0; line < lines; line++) addresses[line] = start + 64 * line;
        list->count += lines;
    }
}

/* Spreads the list over this many fetches. If they are too few, its end is left out. */
INLINE void pace_lines(Lines *list, i64 fetches) {
    list->pace = min((list->count << FRACTION_BITS) / max(1, fetches), 1 << FRACTION_BITS);
}
