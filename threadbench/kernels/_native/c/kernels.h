/* What Python calls. jobs.py has the same structures, field for field.
 *
 * Nothing here checks its arguments or allocates. Each kernel returns how many floats of scratch
 * memory it needs, and does its work only if the team has at least that many. Sizes and steps count
 * floats. Images have their channels innermost.
 */
#pragma once

#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

typedef int64_t i64;

/* The threads to run on, and their scratch memory, which is aligned to 64 bytes. */
typedef struct {
    /* Calls `work` on disjoint ranges that cover begin..end, and returns when all are done. */
    int32_t (*parallel_for)(i64 begin, i64 end, i64 grain, void (*work)(i64, i64, void *), void *);
    i64 threads;
    float *scratch;
    i64 scratch_size;
} Team;

typedef struct {
    const float *data;
    const float *gate; /* optional, with the same steps: where it is 0 or less, data counts as 0 */
    i64 count, height, width, channels;
    i64 image_step, row_step, pixel_step;
} Images;

typedef struct {
    const float *data;
    i64 count;
    i64 filter_step, channel_step, tap_step;
    i64 mirrored; /* whether the taps are read from last to first */
} Filters;

/* How a kernel moves over its input. A negative padding crops. */
typedef struct {
    i64 height, width;
    i64 stride_y, stride_x, dilation_y, dilation_x, padding_y, padding_x;
    i64 output_height, output_width;
} Window;

/* What is done to each sum before it is stored, in this order. Each pointer may be null. */
typedef struct {
    const float *scale, *shift; /* one value for each channel */
    const float *residual;      /* laid out as the output is before any pooling */
    float low, high;            /* clamp to these */
    i64 pool;                   /* keep only the largest of each 2 x 2 pixels. Not in im2col */
    uint8_t *winners;           /* which of the four that was, or 4 if `low` replaced it */
} Finish;

/* A piece of work is a block of tiles times a panel of filters. */
typedef struct {
    Images input;
    Filters filters;
    Window window;
    Finish finish;
    float *output;
    i64 tile;          /* Winograd's output side: 2, 4 or 6. With 0 a tile is one pixel's patch */
    i64 blocks;        /* how many blocks the tiles are cut into */
    i64 panel;         /* filters multiplied at once: whole vectors, within the register block */
    i64 depth;         /* channels multiplied at once, in whole vectors. For Winograd only */
    i64 packing;       /* one of the four below */
    float *packed;     /* for the last two: packed_size floats, aligned to 64 bytes */
} Convolution;

/* When the filters are packed: by each piece as it goes, all first, now for later calls and nothing
 * else is done, or by such a call. Only the tile, the panel and the depth need be the same then.
 * Winograd always needs the filters themselves too. */
enum { PACK_EACH, PACK_FIRST, PACK_ONLY, PACK_NEVER };

/* A piece of work is a part of the tiles, times a range of filters, times a range of channels. */
typedef struct {
    Images input, gradient;
    Window window;
    float *weight; /* shaped (filter, tap, channel) */
    float *bias;   /* optional */
    i64 *is_uneven; /* set to 1 if Winograd's result must not be trusted. See uneven.h */
    i64 planar;    /* the gradient is (image, filter, pixel). For patches, with no bias or gate */
    i64 tile;
    i64 parts, block; /* how many parts the tiles are cut into, and how many are done at once */
    i64 filter_range, channel_range; /* in whole vectors. Patches have all channels in one range */
} FilterGradient;

typedef struct {
    const float *data;
    i64 matrix_step, row_step, column_step;
} Matrices;

/* output = alpha * left @ right + beta * output, where output is contiguous. */
typedef struct {
    Matrices left, right;
    float *output;
    i64 count, rows, columns, depth;
    float alpha, beta;
    i64 blocks; /* how many blocks each matrix's rows are cut into */
} Products;

/* One row times a contiguous weight, plus a bias if there is one. */
typedef struct {
    const float *input, *weight, *bias;
    float *output;
    i64 inputs, outputs;
    i64 is_transposed; /* whether the weight has a row for each input */
    i64 block;         /* the outputs in a piece */
} OneRow;

/* Finish contiguous images that are there already. The sizes are those of the input. */
typedef struct {
    const float *input;
    float *output;
    i64 count, height, width, channels;
    Finish finish;
} Finishing;

/* Spread a pooled gradient over the pixels that won. The sizes are those of the output. */
typedef struct {
    const float *gradient;
    const uint8_t *winners;
    float *output;
    i64 count, height, width, channels;
} Unpooling;

/* Move the channels of contiguous (image, channel, pixel) data innermost. With the two sizes
 * swapped, it moves them back. */
typedef struct {
    const float *input;
    float *output;
    i64 count, channels, pixels;
} Interleaving;

/* For each channel, with v = input - centre: the sums of v and of v * v or, if there is a gradient,
 * of g and of g * v. Where the optional gate is 0 or less, g counts as 0. */
typedef struct {
    const float *input, *centre, *gradient, *gate;
    double *sums; /* shaped (2, channel) */
    i64 pixels, channels;
} ChannelSums;

/* output = max(low, v * scale + shift + g * gradient_scale), with v and g as above. */
typedef struct {
    const float *input, *centre, *gradient, *gate;
    const float *scale, *shift, *gradient_scale;
    float *output;
    i64 pixels, channels;
    float low;
} ChannelScaling;

/* One hash for each of some nearly equal pieces of the values. */
typedef struct {
    const float *data;
    uint64_t *hashes;
    i64 count, pieces;
} Checksum;

EXPORT i64 cpu_runs_this(void);
EXPORT i64 packed_size(const Convolution *job);
EXPORT i64 winograd(const Convolution *job, const Team *team);
EXPORT i64 im2col(const Convolution *job, const Team *team);
EXPORT i64 filter_gradient(const FilterGradient *job, const Team *team);
EXPORT i64 products(const Products *job, const Team *team);
EXPORT i64 one_row(const OneRow *job, const Team *team);
EXPORT i64 finishing(const Finishing *job, const Team *team);
EXPORT i64 unpooling(const Unpooling *job, const Team *team);
EXPORT i64 interleaving(const Interleaving *job, const Team *team);
EXPORT i64 channel_sums(const ChannelSums *job, const Team *team);
EXPORT i64 channel_scaling(const ChannelScaling *job, const Team *team);
EXPORT i64 checksum(const Checksum *job, const Team *team);
