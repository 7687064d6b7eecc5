/* The gradient of a depthwise convolution's filters. A piece is one image, for a block of channels.
 * The images' sums are then added in order. */
#include "ring.h"

enum { CHANNELS_IN_A_BLOCK = 64 };

typedef struct {
    const DepthwiseGradient *job;
    i64 taps, block, blocks, width;
    Ring ring;
    float *partial; /* for each image, for each tap, a row of channels */
} Layout;

/* Adds some pixels of one row of the gradient, times what each tap saw, for one vector of channels.
 */
INLINE void add_pixels(const Layout *l, float *sums, const float *const *rows, i64 start,
                       const float *gradient, i64 lanes, const i64 pixels) {
    const Window *w = &l->job->window;
    const i64 step = w->stride_x * l->ring.pixel_stride, channels = l->job->input.channels;
    Vector factors[MOST_PIXELS];
    UNROLLED for (int p = 0; p < pixels; p++) {
        prefetch(gradient, (p + w->output_width) * channels * sizeof(float));
        factors[p] = load_some(gradient + p * channels, lanes);
    }
    for (i64 y = 0; y < w->height; y++)
        for (i64 x = 0; x < w->width && rows[y]; x++) {
            const float *from = rows[y] + start + x * w->dilation_x * l->ring.pixel_stride;
            float *to = sums + (y * w->width + x) * l->block;
            Vector halves[2] = {0};
            UNROLLED for (int p = 0; p < pixels; p++) halves[p % 2] +=
                factors[p] * load(from + p * step);
            store(to, load(to) + (halves[0] + halves[1]));
        }
}

static void sum_image(const void *context, i64 piece, Worker *worker) {
    const Layout *l = context;
    const DepthwiseGradient *job = l->job;
    const Window *w = &job->window;
    i64 image = piece / l->blocks, size = l->taps * l->block;
    Range channels = fixed_part(job->input.channels, l->block, piece % l->blocks);
    float *sums = worker->scratch;
    Ring ring = l->ring;
    ring.data = sums + size;
    memset(sums, 0, (size + (worker->holds < 0 ? ring_size(&ring) : 0)) * sizeof(float));
    worker->holds = 0;
    const float *rows[w->height];
    for (i64 y = 0; y < w->output_height; y++) {
        Range fresh = rows_to_fill(&ring, y);
        for (i64 row = fresh.first; row < fresh.first + fresh.count; row++)
            fill_row(&ring, &job->input, image, row, channels);
        for (i64 kernel_row = 0; kernel_row < w->height; kernel_row++) {
            i64 row = row_under(&ring, y, kernel_row);
            rows[kernel_row] = row < 0 ? NULL : slot_of(&ring, row);
        }
        for (i64 x = 0, pixels; x < w->output_width; x += pixels) {
            pixels = w->output_width - x >= 7 ? 7 : 1;
            i64 pixel = (image * w->output_height + y) * w->output_width + x;
            for (i64 c = 0; c < channels.count; c += LANES) {
                const float *gradient =
                    job->gradient + pixel * job->input.channels + channels.first + c;
                i64 start = x * w->stride_x * ring.pixel_stride + c;
                i64 lanes = min(LANES, channels.count - c);
                if (pixels == 7)
                    add_pixels(l, sums + c, rows, start, gradient, lanes, 7);
                else
                    add_pixels(l, sums + c, rows, start, gradient, lanes, 1);
            }
        }
    }
    for (i64 tap = 0; tap < l->taps; tap++)
        memcpy(l->partial + (image * l->taps + tap) * l->width + channels.first,
               sums + tap * l->block, l->block * sizeof(float));
}

static void add_images(const void *context, i64 block, Worker *worker) {
    (void)worker;
    const Layout *l = context;
    Range channels = fixed_part(l->job->input.channels, l->block, block);
    for (i64 tap = 0; tap < l->taps; tap++)
        for (i64 c = channels.first; c < channels.first + channels.count; c += LANES) {
            Vector sum = splat(0);
            for (i64 image = 0; image < l->job->input.count; image++)
                sum += load(l->partial + (image * l->taps + tap) * l->width + c);
            for (i64 lane = 0; lane < min(LANES, channels.first + channels.count - c); lane++)
                l->job->weight[(c + lane) * l->taps + tap] = sum[lane];
        }
}

bool depthwise_gradient(const DepthwiseGradient *job, Team *team) {
    i64 channels = job->input.channels, images = job->input.count, most = CHANNELS_IN_A_BLOCK;
    while (most > LINE && images * ceil_div(channels, most) < 4 * team->threads) most /= 2;
    Layout l = {
        .job = job, .taps = job->window.height * job->window.width, .partial = team->shared};
    l.block = rounded_up(ceil_div(channels, ceil_div(channels, most)), LINE);
    l.blocks = ceil_div(channels, l.block);
    l.width = l.blocks * l.block;
    l.ring = new_ring(&job->input, &job->window, 1, 1, l.block);
    if (!reserve(team, images * l.taps * l.width, l.taps * l.block + ring_size(&l.ring)))
        return false;
    run_pieces(team, images * l.blocks, sum_image, &l);
    run_pieces(team, l.blocks, add_images, &l);
    return true;
}
