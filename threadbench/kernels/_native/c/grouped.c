/* Depthwise and grouped convolutions, computed directly. A piece is a band of one image's rows, for
 * a block of groups. It makes the output row by row, from a ring of the input's rows.
 *
 * An expansion multiplies each input row on its way into the ring, and a projection multiplies each
 * output row as soon as it is made. Together they make an inverted residual block.
 */
#include "finish.h"
#include "formula.h"
#include "pack.h"
#include "ring.h"
#include "strip.h"

enum { CHANNELS_IN_A_BLOCK = 64 };

/* Where the lanes of one vector of outputs find their inputs. */
typedef enum {
    OWN_LANE,    /* depthwise */
    OWN_VECTOR,  /* in the same vector, which holds several whole groups */
    ONE_CHANNEL, /* all in one group, so that each input serves every lane */
} Source;

/* One row of output, for one block of groups. */
typedef struct {
    const float *const *rows; /* of the ring: those that the kernel meets */
    const i64 *kernel_rows;   /* and which row of the kernel meets each */
    i64 count, pixel_stride;
    const Window *window;
    const float *weights; /* for each vector of outputs, for each tap, for each input */
    i64 inputs, outputs;  /* of one group. For the first two sources, `outputs` is the block's */
    i64 groups, first_output;
    const Finish *finish;
    const float *residual;
    float *output;
    i64 output_stride, residual_stride;
} Row;

typedef struct {
    const Grouped *job;
    Source source;
    void (*convolve_row)(const Row *row);
    i64 inputs, outputs; /* of one group */
    i64 groups, blocks;  /* the groups in a block, and the number of blocks */
    i64 bands;
    Ring ring;
    i64 weights_size, expansion_size, projection_size, row_stride;
} Layout;

INLINE Vector input_at(const Source source, const float *from, Integers lanes) {
    if (source == ONE_CHANNEL) return splat(*from);
    return source == OWN_LANE ? load(from) : permuted(load(from), lanes);
}

/* Adds one row of the kernel, for one input channel. Each input is loaded once for all the taps
 * that use it. A `width` of 0 stands for any window. */
INLINE void add_taps(Vector sums[], const Row *r, const float *from, Integers lanes,
                     const float *weights, i64 tap_stride, const Source source, const int width,
                     const int stride, const int pixels) {
    const i64 step = r->pixel_stride;
    if (!width) {
        const Window *w = r->window;
        for (i64 tap = 0; tap < w->width; tap++) {
            Vector weight = load(weights + tap * tap_stride);
            UNROLLED for (int p = 0; p < pixels; p++) sums[p] +=
                weight *
                input_at(source, from + (p * w->stride_x + tap * w->dilation_x) * step, lanes);
        }
        return;
    }
    Vector taps[7];
    UNROLLED for (int tap = 0; tap < width; tap++) taps[tap] = load(weights + tap * tap_stride);
    _Pragma("GCC unroll 24") for (int x = 0; x < (pixels - 1) * stride + width; x++) {
        Vector value = input_at(source, from, lanes);
        __asm__("" : IN_A_REGISTER(value));
        from += step;
        OPAQUE(from);
        UNROLLED for (int tap = 0; tap < width;
                      tap++) if (x >= tap && (x - tap) % stride == 0 && (x - tap) / stride < pixels)
            sums[(x - tap) / stride] += taps[tap] * value;
    }
}

INLINE void store_pixels(const Row *r, Vector sums[], i64 x, i64 channel, i64 lanes, i64 count,
                         const int pixels) {
    const Finish f = *r->finish;
    const i64 step = r->output_stride;
    Channels c = channels_at(&f, r->first_output + channel, lanes);
    float *to = r->output + x * step + channel;
    UNROLLED for (int p = 0; p < pixels; p++) {
        if (p >= count) break;
        Vector value = scaled(c, sums[p]);
        if (r->residual)
            value += load_some(r->residual + (x + p) * r->residual_stride + channel, lanes);
        store_some(to + p * step, clamped(&f, value), lanes);
    }
}

INLINE void convolve_row(const Row *r, const Source source, const int width, const int stride,
                         const int pixels) {
    const Window *w = r->window;
    const i64 inputs = source == OWN_LANE ? 1 : r->inputs, tap_stride = inputs * LANES;
    const i64 kernel_row_stride = w->width * tap_stride,
              vector_stride = w->height * kernel_row_stride;
    const Integers firsts = lane_numbers() & (int32_t)-inputs;
    for (i64 x = 0; x < w->output_width; x += pixels) {
        const i64 count = w->output_width - x;
        const float *weights = r->weights;
        for (i64 group = 0; group < r->groups; group++)
            for (i64 c = 0; c < r->outputs; c += LANES, weights += vector_stride) {
                i64 start = x * w->stride_x * r->pixel_stride +
                            (source == ONE_CHANNEL ? group * inputs : c);
                Vector sums[MOST_PIXELS];
                UNROLLED for (int p = 0; p < pixels; p++) sums[p] = splat(0);
                for (i64 row = 0; row < r->count; row++)
                    for (i64 i = 0; i < inputs; i++)
                        add_taps(sums, r, r->rows[row] + start + (source == ONE_CHANNEL ? i : 0),
                                 firsts + (int32_t)i,
                                 weights + r->kernel_rows[row] * kernel_row_stride + i * LANES,
                                 tap_stride, source, width, stride, pixels);
                i64 channel = group * r->outputs + c;
                if (count >= pixels && c + LANES <= r->outputs)
                    store_pixels(r, sums, x, channel, LANES, pixels, pixels);
                else
                    store_pixels(r, sums, x, channel, min(LANES, r->outputs - c), count, pixels);
            }
    }
}

/* The usual windows have a function each, for 7 and for 8 pixels at once. */
#define EACH_WINDOW(apply, s, p)                                                                   \
    apply(s, 0, 0, p) apply(s, 3, 1, p) apply(s, 3, 2, p) apply(s, 5, 1, p) apply(s, 5, 2, p)      \
        apply(s, 7, 1, p)
#define EACH_SOURCE(apply, p)                                                                      \
    EACH_WINDOW(apply, OWN_LANE, p)                                                                \
    EACH_WINDOW(apply, OWN_VECTOR, p)                                                              \
    EACH_WINDOW(apply, ONE_CHANNEL, p)
#define DEFINE(s, w, t, p)                                                                         \
    static void row_##s##_##w##_##t##_##p(const Row *r) { convolve_row(r, s, w, t, p); }
#define NAME(s, w, t, p) [s][w][t][p - 7] = row_##s##_##w##_##t##_##p,

EACH_SOURCE(DEFINE, 7)
EACH_SOURCE(DEFINE, 8)
static void (*const ROW_KERNELS[3][8][3][2])(const Row *) = {EACH_SOURCE(NAME, 7)
                                                                 EACH_SOURCE(NAME, 8)};

static void choose_kernel(Layout *l) {
    const Window *w = &l->job->window;
    bool shares_vectors = l->inputs == l->outputs && LANES % l->inputs == 0 && l->inputs < LANES;
    l->source = !shares_vectors ? ONE_CHANNEL : l->inputs == 1 ? OWN_LANE : OWN_VECTOR;
    int takes_eight = rounded_up(w->output_width, 8) <= rounded_up(w->output_width, 7);
    if (w->width < 8 && w->stride_x < 3 && w->dilation_x == 1)
        l->convolve_row = ROW_KERNELS[l->source][w->width][w->stride_x][takes_eight];
    if (!l->convolve_row) l->convolve_row = ROW_KERNELS[l->source][0][0][takes_eight];
}

static void pack_weights(const Layout *l, const Row *r, Range channels, float *to) {
    const Grouped *job = l->job;
    i64 taps = job->window.height * job->window.width;
    float *expansion = to + l->weights_size, *projection = expansion + l->expansion_size;
    for (i64 group = 0; group < r->groups; group++)
        for (i64 c = 0; c < r->outputs; c += LANES, to += taps * l->inputs * LANES)
            pack_taps(to, LANES, l->inputs * LANES, &job->filters,
                      r->first_output + group * r->outputs + c, (Range){0, l->inputs}, taps);
    i64 narrow = job->input.channels, wide = job->filters.count;
    if (job->expansion.weight)
        pack_panels(expansion, job->expansion.weight + channels.first * narrow, FLOAT32, 1, narrow,
                    narrow, channels.count);
    if (job->projection.weight)
        pack_panels(projection, job->projection.weight, FLOAT32, 1, wide, wide,
                    job->projection.filters);
}

/* Multiplies a row of pixels in strips of nearly equal height. `s` is set up for the first. */
static void multiply_pixels(Strip *s, i64 pixels) {
    for (i64 strips = ceil_div(pixels, ROWS); strips; strips--) {
        s->rows = ceil_div(pixels, strips);
        multiply_strip(s);
        pixels -= s->rows;
        s->left += s->rows * s->row_stride;
        s->output += s->rows * s->output_stride;
        if (s->residual) s->residual += s->rows * s->residual_stride;
    }
}

static void apply_in_place(const Formula *formula, float *data, i64 step, i64 pixels, i64 channels,
                           float *scratch) {
    if (formula->length)
        apply_formula(formula, (Block){{0, pixels}, {0, channels}, data, step}, scratch);
}

static void expand_row(const Layout *l, const Ring *ring, i64 image, i64 row, Range channels,
                       const float *panels, float *scratch) {
    const Images *input = &l->job->input;
    const Pointwise *layer = &l->job->expansion;
    Range columns = columns_in_ring(ring);
    float *to = pixel_in_ring(ring, row, columns.first);
    Strip s = {
        .left = input->data + offset_of(input, image, row, columns.first),
        .row_stride = input->pixel_stride,
        .depth_stride = 1,
        .right = panels,
        .columns = channels.count,
        .depth = input->channels,
        .output = to,
        .output_stride = ring->pixel_stride,
        .finish = &layer->finish,
        .column = channels.first,
    };
    i64 bytes = columns.count * input->pixel_stride * sizeof(float);
    s.near = upcoming((uintptr_t)s.left + input->row_stride * sizeof(float), 1, bytes, bytes,
                      s.depth, ceil_div(columns.count, ROWS));
    multiply_pixels(&s, columns.count);
    apply_in_place(&layer->formula, to, ring->pixel_stride, columns.count, channels.count, scratch);
}

static void project_row(const Layout *l, const float *wide, i64 pixel, const float *panels) {
    const Grouped *job = l->job;
    const Pointwise *layer = &job->projection;
    i64 offset = pixel * layer->filters;
    multiply_pixels(
        &(Strip){
            .left = wide,
            .row_stride = l->row_stride,
            .depth_stride = 1,
            .right = panels,
            .columns = layer->filters,
            .depth = job->filters.count,
            .output = job->output + offset,
            .output_stride = layer->filters,
            .is_exact = true,
            .finish = &layer->finish,
            .residual = layer->finish.residual ? layer->finish.residual + offset : NULL,
            .residual_stride = layer->filters,
        },
        job->window.output_width);
}

static void convolve_piece(const void *context, i64 piece, Worker *worker) {
    const Layout *l = context;
    const Grouped *job = l->job;
    const Window *w = &job->window;
    i64 block = piece / l->bands % l->blocks, image = piece / l->bands / l->blocks;
    Range band = even_part(w->output_height, l->bands, piece % l->bands);
    Range groups = fixed_part(job->groups, l->groups, block);
    Range channels = {groups.first * l->inputs, groups.count * l->inputs};
    i64 outputs = groups.count * l->outputs;

    float *expansion = worker->scratch + l->weights_size,
          *projection = expansion + l->expansion_size;
    float *own_row = projection + l->projection_size;
    Ring ring = l->ring;
    ring.data = own_row + w->output_width * l->row_stride;
    float *scratch = ring.data + ring_size(&ring);
    const float *rows[w->height];
    i64 kernel_rows[w->height];
    Row r = {
        .rows = rows,
        .kernel_rows = kernel_rows,
        .pixel_stride = ring.pixel_stride,
        .window = w,
        .weights = worker->scratch,
        .inputs = l->inputs,
        .outputs = l->source == ONE_CHANNEL ? l->outputs : outputs,
        .groups = l->source == ONE_CHANNEL ? groups.count : 1,
        .first_output = groups.first * l->outputs,
        .finish = &job->finish,
        .residual_stride = job->filters.count,
    };
    if (worker->holds < 0) memset(ring.data, 0, ring_size(&ring) * sizeof(float));
    if (worker->holds != block) pack_weights(l, &r, channels, worker->scratch);
    worker->holds = block;

    bool is_direct = !job->projection.weight && !job->formula.length;
    for (i64 y = band.first; y < band.first + band.count; y++) {
        Range fresh = rows_to_fill(&ring, y);
        for (i64 row = fresh.first; row < fresh.first + fresh.count; row++)
            if (job->expansion.weight)
                expand_row(l, &ring, image, row, channels, expansion, scratch);
            else
                fill_row(&ring, &job->input, image, row, channels);
        r.count = 0;
        for (i64 kernel_row = 0; kernel_row < w->height; kernel_row++) {
            i64 row = row_under(&ring, y, kernel_row);
            if (row < 0) continue;
            rows[r.count] = slot_of(&ring, row);
            kernel_rows[r.count++] = kernel_row;
        }
        i64 pixel = (image * w->output_height + y) * w->output_width;
        i64 offset = pixel * job->filters.count + r.first_output;
        r.residual = job->finish.residual ? job->finish.residual + offset : NULL;
        r.output = is_direct ? job->output + offset : own_row;
        r.output_stride = is_direct ? job->filters.count : l->row_stride;
        l->convolve_row(&r);
        if (is_direct) continue;
        apply_in_place(&job->formula, own_row, l->row_stride, w->output_width, outputs, scratch);
        if (job->projection.weight)
            project_row(l, own_row, pixel, projection);
        else
            for (i64 x = 0; x < w->output_width; x++)
                memcpy(job->output + offset + x * job->filters.count, own_row + x * l->row_stride,
                       outputs * sizeof(float));
    }
}

bool grouped(const Grouped *job, Team *team) {
    const Window *w = &job->window;
    i64 channels = job->expansion.weight ? job->expansion.filters : job->input.channels;
    Layout l = {
        .job = job, .inputs = channels / job->groups, .outputs = job->filters.count / job->groups};
    choose_kernel(&l);
    l.groups = job->groups;
    if (!job->projection.weight) {
        i64 rows = job->input.count * w->output_height, most = CHANNELS_IN_A_BLOCK;
        while (most > LINE && rows * ceil_div(channels, most) < 8 * team->threads) most /= 2;
        i64 even = rounded_up(ceil_div(channels, ceil_div(channels, most)), LINE);
        l.groups = min(job->groups, max(1, even / l.inputs));
    }
    l.blocks = ceil_div(job->groups, l.groups);
    l.ring = new_ring(&job->input, w, job->spacing_y, job->spacing_x, l.groups * l.inputs);
    double overlap = (double)(l.ring.slots - 1) / w->stride_y * (job->expansion.weight ? 0.5 : 0.2);
    l.bands = bands_for(team, job->input.count * l.blocks, w->output_height, overlap);

    i64 inputs = rounded_up(l.groups * l.inputs, LANES), outputs = l.groups * l.outputs;
    i64 lanes = l.source == ONE_CHANNEL ? l.groups * rounded_up(l.outputs, LANES) : inputs;
    l.weights_size = rounded_up(lanes * l.inputs * w->height * w->width, LINE);
    if (job->expansion.weight) l.expansion_size = rounded_up(inputs * job->input.channels, LINE);
    if (job->projection.weight)
        l.projection_size = outputs * rounded_up(job->projection.filters, LINE);
    l.row_stride = odd_lines(outputs);
    i64 weights = l.weights_size + l.expansion_size + l.projection_size;
    i64 images = w->output_width * l.row_stride + ring_size(&l.ring);
    if (!reserve(team, 0, weights + images + formula_scratch(max(inputs, outputs)))) return false;
    run_pieces(team, job->input.count * l.blocks * l.bands, convolve_piece, &l);
    return true;
}
