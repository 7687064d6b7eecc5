/* A ring buffer of an image's last few rows, for a range of channels, with explicit padding.
 *
 * The direct convolutions read their input from here. They then need no care at the edges, and
 * their pixels do not compete for cache sets, however many channels the image has.
 */
#pragma once

#include "team.h"

enum { MOST_PIXELS = 8 /* pixels that a direct kernel computes at once */ };

typedef struct {
    const Window *window;
    i64 height, width;        /* the image's */
    i64 spacing_y, spacing_x; /* from one of its pixels to the next, with zeros between them */
    i64 slots, pixels;        /* its rows, and the pixels of each */
    i64 pixel_stride, row_stride;
    float *data;
    i64 filled; /* the first of the image's rows that has not been put in yet */
} Ring;

INLINE Ring new_ring(const Images *input, const Window *w, i64 spacing_y, i64 spacing_x,
                     i64 channels) {
    Ring ring = {w, input->height, input->width, spacing_y, spacing_x, .data = NULL};
    ring.slots = (w->height - 1) * w->dilation_y + 1;
    ring.pixels = (w->output_width + MOST_PIXELS) * w->stride_x + (w->width - 1) * w->dilation_x;
    ring.pixel_stride = odd_lines(channels);
    ring.row_stride = odd_lines(ring.pixels * ring.pixel_stride);
    return ring;
}

INLINE i64 ring_size(const Ring *ring) { return ring->slots * ring->row_stride; }

/* The image's row that one row of the kernel meets, or -1 if it meets only zeros. */
INLINE i64 row_under(const Ring *ring, i64 output_row, i64 kernel_row) {
    const Window *w = ring->window;
    i64 y = output_row * w->stride_y - w->padding_y + kernel_row * w->dilation_y;
    if (y < 0 || (ring->spacing_y > 1 && y % ring->spacing_y)) return -1;
    if (ring->spacing_y > 1) y /= ring->spacing_y;
    return y < ring->height ? y : -1;
}

INLINE float *slot_of(const Ring *ring, i64 row) {
    return ring->data + row % ring->slots * ring->row_stride;
}

/* The image's columns that lie in the ring. A negative padding crops it. */
INLINE Range columns_in_ring(const Ring *ring) {
    i64 padding = ring->window->padding_x;
    i64 first = ceil_div(max(0, -padding), ring->spacing_x);
    i64 end = min(ring->width, ceil_div(max(0, ring->pixels - padding), ring->spacing_x));
    return (Range){first, max(0, end - first)};
}

INLINE float *pixel_in_ring(const Ring *ring, i64 row, i64 column) {
    i64 place = column * ring->spacing_x + ring->window->padding_x;
    return slot_of(ring, row) + place * ring->pixel_stride;
}

/* The rows that are still to be put in before this row of the output can be computed. */
INLINE Range rows_to_fill(Ring *ring, i64 output_row) {
    const Window *w = ring->window;
    i64 top = output_row * w->stride_y - w->padding_y;
    i64 first = max(ring->filled, ceil_div(max(0, top), ring->spacing_y));
    ring->filled = min(ring->height, ceil_div(max(0, top + ring->slots), ring->spacing_y));
    return (Range){first, ring->filled - first};
}

/* Copies one row in, and starts to fetch the next. */
INLINE void fill_row(const Ring *ring, const Images *input, i64 image, i64 row, Range channels) {
    Range columns = columns_in_ring(ring);
    const i64 step = input->pixel_stride, below = input->row_stride * sizeof(float);
    const float *from = input->data + image * input->image_stride + row * input->row_stride +
                        columns.first * step + channels.first;
    float *to = pixel_in_ring(ring, row, columns.first);
    for (i64 x = 0; x < columns.count;
         x++, from += step, to += ring->spacing_x * ring->pixel_stride) {
        i64 c = 0;
        for (; c + LINE <= channels.count; c += LINE) {
            prefetch(from + c, below);
            UNROLLED for (int lane = 0; lane < LINE; lane += LANES)
                store(to + c + lane, load(from + c + lane));
        }
        for (; c < channels.count; c += LANES)
            store(to + c, load_some(from + c, min(LANES, channels.count - c)));
    }
}

/* How many bands of rows to cut each image into, if there are so many pieces without that. Each
 * band fills `overlap` rows that the one above has filled too. */
INLINE i64 bands_for(const Team *team, i64 pieces, i64 rows, double overlap) {
    i64 best = 1;
    double least = __builtin_inf();
    for (i64 bands = 1; bands <= rows && team->threads > 1; bands++) {
        double each = ceil_div(pieces * bands, team->threads) + 0.25;
        double cost = each * (ceil_div(rows, bands) + overlap);
        if (cost < least) least = cost, best = bands;
        if (pieces * bands >= 16 * team->threads) break;
    }
    return best;
}
