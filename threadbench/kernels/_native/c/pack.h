/* Copying operands into the order in which the micro-kernel reads them. */
#pragma once

#include "elements.h"

/* Packs `count` vectors. Vector i gets from[i * step + lane * lane_stride] in its first `lanes`. */
void pack_vectors(float *to, i64 to_stride, const float *from, i64 step, i64 lane_stride, i64 lanes,
                  i64 count);

/* Packs vectors as pack_vectors does, from elements of any type. */
void pack_elements(float *to, i64 to_stride, const void *from, i64 type, i64 step, i64 lane_stride,
                   i64 lanes, i64 count);

/* Copies rows of any type and strides to rows of floats, each padded with zeros to whole
 * vectors. */
void copy_rows(float *to, i64 to_stride, const void *from, i64 type, i64 row_stride,
               i64 column_stride, i64 rows, i64 columns);

/* Packs a matrix as consecutive panels of PANEL columns. The last is padded to whole vectors. */
void pack_panels(float *to, const void *from, i64 type, i64 row_stride, i64 column_stride, i64 rows,
                 i64 columns);

/* Packs one vector, across the filters from `filter` on, for each tap of each of these channels. */
void pack_taps(float *to, i64 to_channel_stride, i64 to_tap_stride, const Filters *filters,
               i64 filter, Range channels, i64 taps);

/* Packs a row of (tap, channel) values for each of these output pixels. It may write one vector
 * past the end of a row. */
void pack_patches(float *to, i64 to_stride, const Images *input, const Window *window,
                  Range pixels);

/* The floats in one packed panel of filters, for one cell of one chunk of channels. */
INLINE i64 packed_panel_size(const Winograd *job) { return odd_lines(job->depth * job->panel); }

INLINE Vector load_gated(const Images *images, i64 offset, i64 lanes) {
    Vector value = load_some(images->data + offset, lanes);
    if (!images->gate) return value;
    return choose((Integers)(load_some(images->gate + offset, lanes) <= splat(0)), splat(0), value);
}

/* A place in a grid of tiles or pixels that runs on from one image to the next. */
typedef struct {
    i64 image, y, x;
} Place;

INLINE Place place_of(i64 index, i64 down, i64 across) {
    return (Place){index / (down * across), index / across % down, index % across};
}

INLINE Place next_place(Place at, i64 down, i64 across) {
    if (at.x + 1 < across) return (Place){at.image, at.y, at.x + 1};
    return at.y + 1 < down ? (Place){at.image, at.y + 1, 0} : (Place){at.image + 1, 0, 0};
}

INLINE i64 offset_of(const Images *images, i64 image, i64 y, i64 x) {
    return image * images->image_stride + y * images->row_stride + x * images->pixel_stride;
}
