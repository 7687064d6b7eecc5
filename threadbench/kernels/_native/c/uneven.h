/* Finding the Winograd tiles that must not be trusted, and computing their outputs directly.
 *
 * Winograd mixes all of a tile's pixels into each of its outputs. The rounding error of an output
 * is then small beside the whole tile, but not beside its own 3 x 3 window if that is far smaller,
 * as it is next to a fill value or in a black background. A NaN would spread over the tile.
 *
 * A pixel's mass is the sum of its channels' magnitudes. A window is light if the tile's mass is
 * over MOST_RATIO times its own, where in an even tile of the largest size it is 7 times.
 */
#pragma once

#include "transforms.h"

enum { MOST_RATIO = 256, MOST_OUTPUTS = 36, MOST_PACKED = 128 /* channels packed at once */ };

/* The outputs of a tile that must be replaced. Bit y * tile + x stands for one output. */
typedef struct {
    uint64_t zero;   /* its window holds nothing but zeros */
    uint64_t direct; /* its window is light, or the tile has a value that is not finite */
} Repairs;

/* Returns the smallest probe, which is a lower bound on the mass of every window of the tile. */
INLINE float lightest_probe(const Mass *mass) {
    float least = mass->probes[0];
    for (int i = 1; i < PROBES; i++) least = mass->probes[i] < least ? mass->probes[i] : least;
    return least;
}

/* Returns the outputs of a tile that must be replaced. `mass` is the tile's, over all channels, and
 * for most tiles it is enough to show that there are none. */
Repairs repairs_of(const Winograd *job, i64 tile, const Mass *mass);

/* The floats of scratch memory that sum_directly needs. */
INLINE i64 direct_scratch_size(const Winograd *job) {
    return MOST_OUTPUTS * (job->panel + odd_lines(MOST_PACKED)) +
           TAPS * odd_lines(MOST_PACKED * job->panel);
}

/* Computes some of a tile's outputs by direct convolution. Returns their sums, one after another,
 * each in a row as wide as the job's panel. */
const float *sum_directly(const Winograd *job, i64 tile, uint64_t outputs, Range filters,
                          float *scratch);

/* Transforms and stores one tile as transform_output does, with its repairs applied. `row` is the
 * tile's row in `from`. */
void store_repaired(Cells from, i64 row, const Winograd *job, i64 tile, Range panel,
                    Repairs repairs, const float *direct);
