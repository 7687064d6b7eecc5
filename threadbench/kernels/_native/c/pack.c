#include "pack.h"

i64 packed_size(const Winograd *job) {
    i64 panels = ceil_div(job->filters.count, job->panel);
    i64 cells = (job->tile + 2) * (job->tile + 2);
    return panels * cells * ceil_div(job->input.channels, job->depth) * packed_panel_size(job);
}

INLINE void pack_square(float *to, i64 to_stride, const void *from, const i64 type, i64 lane_stride,
                        i64 lanes, i64 count) {
    Vector rows[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++) rows[lane] =
        lane < lanes ? load_as(type, from, lane * lane_stride, count) : splat(0);
    transpose(rows);
    UNROLLED for (int i = 0; i < LANES; i++) if (i < count) store(to + i * to_stride, rows[i]);
}

INLINE void pack_as(const i64 type, float *to, i64 to_stride, const void *from, i64 step,
                    i64 lane_stride, i64 lanes, i64 count) {
    if (lane_stride == 1) {
        for (i64 i = 0; i < count; i++)
            store(to + i * to_stride, load_as(type, from, i * step, lanes));
    } else if (step == 1) {
        i64 i = 0;
        for (; lanes == LANES && i + LANES <= count; i += LANES)
            pack_square(to + i * to_stride, to_stride, element(from, type, i), type, lane_stride,
                        LANES, LANES);
        for (; i < count; i += LANES)
            pack_square(to + i * to_stride, to_stride, element(from, type, i), type, lane_stride,
                        lanes, min(LANES, count - i));
    } else {
        for (i64 i = 0; i < count; i++)
            for (i64 lane = 0; lane < LANES; lane++)
                to[i * to_stride + lane] =
                    lane < lanes ? value_at(type, from, i * step + lane * lane_stride) : 0;
    }
}

void pack_vectors(float *to, i64 to_stride, const float *from, i64 step, i64 lane_stride, i64 lanes,
                  i64 count) {
    pack_as(FLOAT32, to, to_stride, from, step, lane_stride, lanes, count);
}

void pack_elements(float *to, i64 to_stride, const void *from, i64 type, i64 step, i64 lane_stride,
                   i64 lanes, i64 count) {
    if (type == FLOAT32)
        pack_vectors(to, to_stride, from, step, lane_stride, lanes, count);
    else if (type == BFLOAT16)
        pack_as(BFLOAT16, to, to_stride, from, step, lane_stride, lanes, count);
    else if (type == FLOAT16)
        pack_as(FLOAT16, to, to_stride, from, step, lane_stride, lanes, count);
    else
        pack_as(BOOLEAN, to, to_stride, from, step, lane_stride, lanes, count);
}

INLINE void copy_as(const i64 type, float *to, i64 to_stride, const void *from, i64 row_stride,
                    i64 rows, i64 columns) {
    for (i64 row = 0; row < rows; row++, to += to_stride) {
        i64 c = 0, start = row * row_stride;
        for (; c + LANES <= columns; c += LANES)
            store(to + c, load_as(type, from, start + c, LANES));
        if (c < columns) store(to + c, load_as(type, from, start + c, columns - c));
    }
}

void copy_rows(float *to, i64 to_stride, const void *from, i64 type, i64 row_stride,
               i64 column_stride, i64 rows, i64 columns) {
    if (column_stride != 1)
        for (i64 c = 0; c < columns; c += LANES)
            pack_elements(to + c, to_stride, element(from, type, c * column_stride), type,
                          row_stride, column_stride, min(LANES, columns - c), rows);
    else if (type == FLOAT32)
        copy_as(FLOAT32, to, to_stride, from, row_stride, rows, columns);
    else if (type == BFLOAT16)
        copy_as(BFLOAT16, to, to_stride, from, row_stride, rows, columns);
    else if (type == FLOAT16)
        copy_as(FLOAT16, to, to_stride, from, row_stride, rows, columns);
    else
        copy_as(BOOLEAN, to, to_stride, from, row_stride, rows, columns);
}

void pack_panels(float *to, const void *from, i64 type, i64 row_stride, i64 column_stride, i64 rows,
                 i64 columns) {
    i64 first = 0;
    if (type == FLOAT32 && column_stride == 1) { /* each row is read from start to end */
        first = columns / PANEL * PANEL;
        for (i64 row = 0; row < rows; row++)
            for (i64 c = 0; c < first; c += PANEL)
                UNROLLED for (int lane = 0; lane < PANEL; lane += LANES) {
                    const float *source = (const float *)from + row * row_stride + c + lane;
                    if (lane % LINE == 0) prefetch(source, 4 * row_stride * sizeof(float));
                    store(to + c * rows + row * PANEL + lane, load(source));
                }
    }
    for (; first < columns; first += PANEL) {
        i64 count = min(PANEL, columns - first);
        copy_rows(to + first * rows, rounded_up(count, LANES),
                  element(from, type, first * column_stride), type, row_stride, column_stride, rows,
                  count);
    }
}

void pack_taps(float *to, i64 to_channel_stride, i64 to_tap_stride, const Filters *filters,
               i64 filter, Range channels, i64 taps) {
    const Filters f = *filters;
    const float *from = f.data + filter * f.filter_stride + channels.first * f.channel_stride;
    i64 lanes = min(LANES, f.count - filter);
    if (f.mirrored) {
        to += (taps - 1) * to_tap_stride;
        to_tap_stride = -to_tap_stride;
    }
    if (f.tap_stride == 1 && taps > 1)
        for (i64 c = 0; c < channels.count; c++)
            pack_vectors(to + c * to_channel_stride, to_tap_stride, from + c * f.channel_stride, 1,
                         f.filter_stride, lanes, taps);
    else
        for (i64 tap = 0; tap < taps; tap++)
            pack_vectors(to + tap * to_tap_stride, to_channel_stride, from + tap * f.tap_stride,
                         f.channel_stride, f.filter_stride, lanes, channels.count);
}

INLINE void copy_run(float *to, const Images *input, i64 offset, i64 count) {
    for (i64 i = 0; i < count; i += LANES)
        store(to + i, load_gated(input, offset + i, min(LANES, count - i)));
}

/* Copies the input under one row of the kernel, tap by tap, for the output pixel whose window
 * starts at column `left`. */
static void copy_taps(float *to, const Images *input, const Window *w, i64 image, i64 y, i64 left) {
    for (i64 tap = 0; tap < w->width; tap++, to += input->channels) {
        i64 x = left + tap * w->dilation_x;
        if (y >= 0 && y < input->height && x >= 0 && x < input->width)
            copy_run(to, input, offset_of(input, image, y, x), input->channels);
        else
            for (i64 c = 0; c < input->channels; c += LANES) store(to + c, splat(0));
    }
}

/* Copies the input under one row of the kernel for `count` adjacent output pixels. Away from the
 * edges, each pixel's taps are one contiguous run. */
static void copy_kernel_row(float *to, i64 to_stride, const Images *images, const Window *w,
                            Place at, i64 y, i64 count) {
    const Images input = *images;
    const i64 run = w->width * input.channels, step = w->stride_x * input.pixel_stride;
    i64 first = count, end = count;
    if (w->dilation_x == 1 && input.pixel_stride == input.channels && y >= 0 && y < input.height) {
        i64 room = input.width + w->padding_x - w->width;
        first = min(count, max(0, ceil_div(max(0, w->padding_x), w->stride_x) - at.x));
        end = max(first, min(count, room < 0 ? 0 : room / w->stride_x + 1 - at.x));
    }
    i64 left = at.x * w->stride_x - w->padding_x;
    i64 offset = offset_of(&input, at.image, y, left);
    for (i64 i = 0; i < first; i++)
        copy_taps(to + i * to_stride, images, w, at.image, y, left + i * w->stride_x);
    if (run <= 4 * LANES)
        for (i64 c = 0; c < run; c += LANES) {
            i64 lanes = min(LANES, run - c);
            for (i64 i = first; i < end; i++)
                store(to + i * to_stride + c, load_gated(&input, offset + i * step + c, lanes));
        }
    else
        for (i64 i = first; i < end; i++)
            copy_run(to + i * to_stride, &input, offset + i * step, run);
    for (i64 i = end; i < count; i++)
        copy_taps(to + i * to_stride, images, w, at.image, y, left + i * w->stride_x);
}

void pack_patches(float *to, i64 to_stride, const Images *input, const Window *w, Range pixels) {
    for (i64 done = 0, count; done < pixels.count; done += count) {
        Place at = place_of(pixels.first + done, w->output_height, w->output_width);
        count = min(pixels.count - done, w->output_width - at.x);
        for (i64 row = 0; row < w->height; row++)
            copy_kernel_row(to + done * to_stride + row * w->width * input->channels, to_stride,
                            input, w, at, at.y * w->stride_y - w->padding_y + row * w->dilation_y,
                            count);
    }
}
