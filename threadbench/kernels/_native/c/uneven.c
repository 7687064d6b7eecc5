#include "uneven.h"

#include "gemm_ukernel.h"

static const float LARGEST_MASS = 1e30f; /* the transforms may overflow a larger one */

static Place corner_of(const Winograd *job, i64 tile) {
    Grid grid = output_grid(&job->window, job->tile);
    Place at = place_of(tile, grid.down, grid.across);
    return (Place){at.image, at.y * job->tile, at.x * job->tile};
}

/* The offset of an input pixel, counted from the padding's corner. It is -1 in the padding. */
static i64 input_offset(const Winograd *job, i64 image, i64 y, i64 x) {
    y -= job->window.padding_y;
    x -= job->window.padding_x;
    bool exists = y >= 0 && y < job->input.height && x >= 0 && x < job->input.width;
    return exists ? offset_of(&job->input, image, y, x) : -1;
}

static float pixel_mass(const Images *input, i64 offset) {
    Vector sum = splat(0);
    for (i64 c = 0; c < input->channels && offset >= 0; c += LANES)
        sum += magnitude(load_gated(input, offset + c, min(LANES, input->channels - c)));
    return sum_of(sum);
}

Repairs repairs_of(const Winograd *job, i64 tile, const Mass *mass) {
    Repairs repairs = {0, 0};
    /* The margin keeps the answer from depending on the order in which the mass was summed. */
    bool is_even = mass->total <= 0.99f * MOST_RATIO * lightest_probe(mass);
    if (is_even && mass->total < 0.99f * LARGEST_MASS) return repairs;

    const i64 m = job->tile;
    Place corner = corner_of(job, tile);
    float pixels[MOST_SIDE][MOST_SIDE], total = 0;
    for (i64 y = 0; y < m + 2; y++)
        for (i64 x = 0; x < m + 2; x++) {
            i64 offset = input_offset(job, corner.image, corner.y + y, corner.x + x);
            total += pixels[y][x] = pixel_mass(&job->input, offset);
        }
    for (i64 y = 0; y < min(m, job->window.output_height - corner.y); y++)
        for (i64 x = 0; x < min(m, job->window.output_width - corner.x); x++) {
            float window = 0;
            for (int tap = 0; tap < TAPS; tap++) window += pixels[y + tap / 3][x + tap % 3];
            uint64_t bit = (uint64_t)1 << (y * m + x);
            if (window == 0)
                repairs.zero |= bit;
            else if (!(total < LARGEST_MASS && total <= MOST_RATIO * window))
                repairs.direct |= bit;
        }
    return repairs;
}

/* Copies the input pixel under one tap for each of these outputs, as a row of channels. */
static void gather(float *to, i64 row_stride, const Winograd *job, Place corner, uint64_t outputs,
                   int tap, Range channels) {
    for (; outputs; outputs &= outputs - 1, to += row_stride) {
        i64 output = __builtin_ctzll(outputs);
        i64 y = corner.y + output / job->tile + tap / 3,
            x = corner.x + output % job->tile + tap % 3;
        i64 offset = input_offset(job, corner.image, y, x);
        for (i64 c = 0; c < channels.count; c += LANES) {
            i64 lanes = min(LANES, channels.count - c), at = offset + channels.first + c;
            store(to + c, offset < 0 ? splat(0) : load_gated(&job->input, at, lanes));
        }
    }
}

const float *sum_directly(const Winograd *job, i64 tile, uint64_t outputs, Range filters,
                          float *scratch) {
    const i64 row_stride = odd_lines(MOST_PACKED), tap_stride = odd_lines(MOST_PACKED * job->panel);
    const i64 width = rounded_up(filters.count, LANES);
    float *taps = scratch, *rows = taps + TAPS * tap_stride,
          *sums = rows + MOST_OUTPUTS * row_stride;
    Product product = {
        .left = rows,
        .row_stride = row_stride,
        .depth_stride = 1,
        .output = sums,
        .output_stride = job->panel,
        .rows = __builtin_popcountll(outputs),
        .columns = filters.count,
    };
    for (i64 part = 0; part < ceil_div(job->input.channels, MOST_PACKED); part++) {
        Range channels = fixed_part(job->input.channels, MOST_PACKED, part);
        for (i64 k = 0; k < width; k += LANES)
            pack_taps(taps + k, width, tap_stride, &job->filters, filters.first + k, channels,
                      TAPS);
        for (int tap = 0; tap < TAPS; tap++) {
            gather(rows, row_stride, job, corner_of(job, tile), outputs, tap, channels);
            product.panel = taps + tap * tap_stride;
            product.depth = channels.count;
            product.add = part || tap;
            gemm_ukernel(&product);
        }
    }
    return sums;
}
