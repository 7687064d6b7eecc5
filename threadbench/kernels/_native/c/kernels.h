/* The interface that Python calls. jobs.py has the same structures, field for field.
 *
 * Nothing here checks its arguments or allocates. A kernel that finds too little scratch memory
 * does no work, notes in the team how much it needs, and returns false. Sizes and strides count
 * elements. Images have their channels innermost.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

typedef int64_t i64;

/* The threads to run on, and their scratch memory, which is aligned to 64 bytes. */
typedef struct {
    /* Calls `work` on disjoint ranges that cover begin..end, and returns when all are done. */
    int32_t (*parallel_for)(i64 begin, i64 end, i64 grain, void (*work)(i64, i64, void *), void *);
    i64 threads;
    i64 cache; /* how many floats fit in one thread's share of the second-level cache */
    float *shared;
    float *own; /* each thread has `own_size` floats, at the same place in every job */
    i64 shared_size, own_size, shared_needed, own_needed;
    /* With a log, pieces run one by one. Each round adds its step, its threads, its number of
     * pieces, and the nanoseconds of each piece, for as long as there is room. */
    i64 *log;
    i64 log_room;
    i64 step;     /* the number of the job that is running, or that lacked scratch memory */
    void *region; /* private to team.c */
} Team;

/* The types of elements. All arithmetic is in float32. */
enum { FLOAT32, BFLOAT16, FLOAT16, BOOLEAN };

typedef struct {
    const float *data;
    const float *gate; /* optional, with the same strides: where it is <= 0, data counts as 0 */
    i64 count, height, width, channels;
    i64 image_stride, row_stride, pixel_stride;
} Images;

typedef struct {
    const float *data;
    i64 count;
    i64 filter_stride, channel_stride, tap_stride;
    i64 mirrored; /* whether the taps are read from last to first */
} Filters;

/* A sliding window and the size of its output. A negative padding crops. */
typedef struct {
    i64 height, width;
    i64 stride_y, stride_x, dilation_y, dilation_x, padding_y, padding_x;
    i64 output_height, output_width;
} Window;

/* A kernel's fixed epilogue: the steps applied to each sum before it is stored, in this order. Each
 * pointer may be null. */
typedef struct {
    const float *scale, *shift; /* one value for each channel */
    const float *residual;      /* laid out as the output is before any pooling */
    float low, high;            /* clamp to these */
    i64 pool;                   /* keep only the largest of each 2 x 2 pixels. Winograd only */
    uint8_t *winners;           /* which of the four that was, or 4 if `low` replaced it */
} Finish;

/* A tensor as a formula sees it: rows of evenly spaced elements. A row's number is split into
 * digits, of which the lowest counts to sizes[0]. The first size that is 0 has no limit. */
typedef struct {
    void *data;
    i64 type, column_stride;
    i64 sizes[3], steps[4];
} Operand;

enum {
    /* `second` is an operand's number. A STORE to -1 overwrites the kernel's own sums. */
    LOAD,
    STORE,
    SUMS,     /* the result of the kernel that the formula belongs to */
    CONSTANT, /* x */
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    SELECT,     /* second where first is not 0, and otherwise third */
    CLAMP,      /* to x and y */
    LEAKY_RELU, /* with the slope x */
    TO_BFLOAT16,
    TO_FLOAT16,
    ABS,
    SQRT,
    EXP,
    TANH,
    ERF,
    SIGMOID,
    SILU,
    GELU,
    GELU_TANH,
    /* These take whole rows. NORMALIZE gives mean 0 and variance 1, with the epsilon x. */
    SUM,
    MEAN,
    NORMALIZE,
    SOFTMAX,
};

/* `to`, `first`, `second` and `third` are registers, each of which holds a block of rows. */
typedef struct {
    int32_t operation, to, first, second, third;
    float x, y;
} Instruction;

enum { MOST_INSTRUCTIONS = 40, MOST_OPERANDS = 10, REGISTERS = 10 };

/* A short program of elementwise operations and reductions along rows. It is applied to one
 * cache-sized block after another. */
typedef struct {
    i64 length;
    Instruction instructions[MOST_INSTRUCTIONS];
    Operand operands[MOST_OPERANDS];
} Formula;

typedef struct {
    i64 rows, columns;
    Formula formula;
} Rowwise;

/* A 3 x 3 convolution by Winograd's algorithm. A piece of work is a block of tiles times a panel of
 * filters. */
typedef struct {
    Images input;
    Filters filters;
    Window window;
    Finish finish;
    float *output;
    i64 tile;      /* Winograd's output side: 2, 4 or 6 */
    i64 blocks;    /* how many blocks the tiles are cut into */
    i64 panel;     /* filters multiplied at once: whole vectors, within the register block */
    i64 depth;     /* channels multiplied at once, in whole vectors */
    i64 packing;   /* one of the four below */
    float *packed; /* for the last two: packed_size floats, aligned to 64 bytes */
} Winograd;

/* When the filters are packed. EACH: by each piece as it goes. FIRST: all before the convolution.
 * ONLY: into `packed` for later calls, with no convolution. NEVER: an ONLY call with the same tile,
 * panel and depth has packed them. The unpacked filters are always needed too. */
enum { PACK_EACH, PACK_FIRST, PACK_ONLY, PACK_NEVER };

/* The gradients of a dense convolution's weight and bias. A piece of work is a part of the tiles,
 * times a range of filters, times a range of channels. */
typedef struct {
    Images input, gradient;
    Window window;
    float *weight;  /* shaped (filter, tap, channel) */
    float *bias;    /* optional */
    i64 *is_uneven; /* set to 1 if Winograd's result must not be trusted. See uneven.h */
    i64 planar;     /* the gradient is (image, filter, pixel). For patches, with no bias or gate */
    i64 tile;
    i64 parts, block; /* how many parts the tiles are cut into, and how many are done at once */
    i64 filter_range, channel_range; /* in whole vectors. Patches have all channels in one range */
} FilterGradient;

/* Matrices along two batch axes. */
typedef struct {
    void *data;
    i64 type;
    i64 outer_stride, inner_stride, row_stride, column_stride;
} Matrices;

/* A batch of products left @ right, followed by the finish and then the formula. A formula stores
 * its own results, and numbers the rows of all the matrices in order. Without one, `output` gets
 * the results, in float32. The output and the finish's residual are contiguous. */
typedef struct {
    Matrices left, right;
    float *output;
    i64 outer, inner, rows, columns, depth;
    Finish finish;
    Formula formula;
} Gemm;

/* A dense convolution, as a Gemm of its patches and its filters. */
typedef struct {
    Images input;
    Filters filters;
    Window window;
    float *output;
    Finish finish;
    Formula formula;
} Im2col;

/* A 1 x 1 convolution inside a Grouped job. It is absent if there is no weight. */
typedef struct {
    const float *weight; /* contiguous, with a row for each filter */
    i64 filters;
    Finish finish;
    Formula formula;
} Pointwise;

/* A grouped or depthwise convolution. Its formulas have no operands. With an expansion before it or
 * a projection after it, the wide images between them never leave the cache. */
typedef struct {
    Images input;
    Filters filters;
    Window window;
    i64 groups;
    i64 spacing_y, spacing_x; /* from one input pixel to the next, with zeros between them */
    float *output;
    Finish finish;
    Formula formula;
    Pointwise expansion, projection;
} Grouped;

typedef struct {
    Images input;
    Window window;
    const float *gradient; /* contiguous */
    float *weight;         /* shaped (channel, tap) */
} DepthwiseGradient;

/* softmax(scale * query @ key.T + mask) @ value. The batch axes are the sample and the head. Rows
 * are contiguous, except the mask's. */
typedef struct {
    Matrices query, key, value, output;
    Matrices mask; /* optional. A boolean one is true for the keys that count */
    i64 samples, heads, queries, keys, width, value_width;
    i64 group; /* how many heads share one head of keys and values */
    i64 is_causal;
    float scale;
    float when_all_masked; /* what such a row's zeros are multiplied by: 1, or NaN */
} Attention;

enum { LARGEST, AVERAGE, AVERAGE_WITH_PADDING };

typedef struct {
    Images input;
    Window window;
    float *output;
    i64 kind;
} Pooling;

/* Apply a Finish to existing contiguous images. The sizes are those of the input. */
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

/* clamp(batch_norm(input) + residual) on the batch's own statistics. The images are contiguous.
 * The weight, the bias, the running statistics and the residual are optional. */
typedef struct {
    const float *input, *residual, *weight, *bias;
    float *running_mean, *running_variance, *output;
    float *statistics; /* receives the rows that batch_norm.c names */
    i64 pixels, channels;
    double momentum, epsilon;
    float low, high;
} BatchNorm;

/* The gradients of a BatchNorm. `output` and `d_residual` are given if a residual was added and
 * then clamped. */
typedef struct {
    const float *input, *gradient, *statistics, *output;
    float *d_input, *d_residual, *d_weight, *d_bias;
    i64 pixels, channels;
    float low, high;
} BatchNormGradient;

/* One hash for each of some nearly equal pieces of the values. */
typedef struct {
    const float *data;
    uint64_t *hashes;
    i64 count, pieces;
} Checksum;

/* Ones and zeros from a Mersenne Twister: 1 where 53 random bits are below `limit`. */
typedef struct {
    uint64_t *state; /* 624 words of 32 bits, which the job advances */
    float *output;
    i64 used; /* the words of the state that have been drawn already, from 1 to 624 */
    i64 count, limit;
} Bernoulli;

/* Every kernel and the type of its job, in the order of jobs.py's KERNELS. */
#define EACH_KERNEL(apply)                                                                         \
    apply(winograd, Winograd) apply(im2col, Im2col) apply(filter_gradient, FilterGradient)         \
        apply(grouped, Grouped) apply(depthwise_gradient, DepthwiseGradient) apply(gemm, Gemm)     \
            apply(attention, Attention) apply(rowwise, Rowwise) apply(pooling, Pooling)            \
                apply(finishing, Finishing) apply(unpooling, Unpooling)                            \
                    apply(interleaving, Interleaving) apply(batch_norm, BatchNorm)                 \
                        apply(batch_norm_gradient, BatchNormGradient) apply(checksum, Checksum)    \
                            apply(bernoulli, Bernoulli)

#define DECLARE_KERNEL(name, Job) bool name(const Job *job, Team *team);
EACH_KERNEL(DECLARE_KERNEL)

/* The header of one step. A list of steps alternates headers and their jobs. */
typedef struct {
    i64 kernel;
    i64 threads; /* at most, or 0 for all the team's */
} Step;

/* Runs the steps from team->step on, in one parallel region. Returns whether all have run. */
EXPORT i64 run_steps(const Step *steps, i64 count, Team *team);
EXPORT i64 packed_size(const Winograd *job);
EXPORT i64 cpu_runs_this(void);
/* Whether the CPU has instructions that multiply this 16-bit type, which these kernels lack. */
EXPORT i64 cpu_multiplies(i64 type);
/* The floats in a vector, and the columns and the rows of the micro-kernel's register block. */
EXPORT extern const i64 BLOCK_SIZES[3];
