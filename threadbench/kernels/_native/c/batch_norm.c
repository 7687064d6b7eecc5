/* Batch norm in training, and its gradients, on channels-last images.
 *
 * Each short run of pixels is summed in float32 around one of its own values, and the runs are then
 * combined in float64, after Chan, Golub and LeVeque (1979). Values are centred before they are
 * scaled. So images with a large offset lose no precision.
 */
#include "team.h"

enum { PIXELS_IN_A_RUN = 64, WORK_FOR_A_VALUE = 16 /* multiply-adds */, AHEAD = 2048 /* bytes */ };

/* The rows of `statistics`. The mean is CENTRE + REMAINDER, and INVERSE is one over the deviation.
 * Before any residual, the output is (input - CENTRE) * SCALE + SHIFT. */
enum { CENTRE, REMAINDER, INVERSE, SCALE, SHIFT };

typedef struct {
    const void *job;
    i64 pixels, channels, width;
    i64 runs, pieces; /* a piece is a range of runs */
    i64 lines, line_pieces;
    float *partial; /* for each run, a row of each of two sums, and one of their centres */
    float *factors; /* two more rows */
} Layout;

static bool lay_out(Layout *l, Team *team) {
    l->width = rounded_up(l->channels, LINE);
    l->runs = ceil_div(l->pixels, PIXELS_IN_A_RUN);
    l->pieces = pieces_for(team, l->pixels * l->channels * WORK_FOR_A_VALUE, l->runs);
    l->lines = l->width / LINE;
    l->line_pieces = pieces_for(team, l->runs * l->width * 4 * WORK_FOR_A_VALUE, l->lines);
    if (!reserve(team, (3 * l->runs + 2) * l->width, 0)) return false;
    l->partial = team->shared;
    l->factors = l->partial + 3 * l->runs * l->width;
    return true;
}

INLINE Range pixels_in(const Layout *l, i64 run) {
    return fixed_part(l->pixels, PIXELS_IN_A_RUN, run);
}

/* Calls `body` with each run of a piece, each pixel's offset, each vector's channel and its lanes.
 */
#define EACH_VECTOR(l, piece, start_run, body)                                                     \
    const i64 channels = (l)->channels;                                                            \
    Range runs = even_part((l)->runs, (l)->pieces, piece);                                         \
    for (i64 run = runs.first; run < runs.first + runs.count; run++) {                             \
        Range pixels = pixels_in(l, run);                                                          \
        start_run;                                                                                 \
        i64 end = (pixels.first + pixels.count) * channels;                                        \
        for (i64 offset = pixels.first * channels; offset < end; offset += channels) {             \
            i64 c = 0;                                                                             \
            for (const i64 lanes = LANES; c + LANES <= channels; c += LANES) body;                 \
            for (const i64 lanes = channels - c; c < channels; c += LANES) body;                   \
        }                                                                                          \
    }

/* Reverses the order of the pieces, so that a second pass starts on data that may still be in the
 * cache. */
INLINE i64 last_first(const Layout *l, i64 piece) { return l->pieces - 1 - piece; }

INLINE Vector streamed(const float *from, i64 lanes) {
    prefetch(from, AHEAD);
    return load_some(from, lanes);
}

INLINE float *cleared_sums(const Layout *l, i64 run) {
    return memset(l->partial + 3 * run * l->width, 0, 2 * l->width * sizeof(float));
}

INLINE void add_to_sums(float *sums, i64 width, Vector factor, Vector value) {
    store(sums, load(sums) + factor);
    store(sums + width, load(sums + width) + factor * value);
}

INLINE Vector row_at(const float *statistics, int row, i64 channels, i64 c, i64 lanes) {
    return load_some(statistics + row * channels + c, lanes);
}

INLINE Vector normalized(const float *statistics, i64 channels, Vector centred, i64 c, i64 lanes) {
    return centred * row_at(statistics, SCALE, channels, c, lanes) +
           row_at(statistics, SHIFT, channels, c, lanes);
}

/* Clears a run's sums, stores its centre, and returns the sums. The centre is the median of three
 * pixels, so that one outlier does not become it. */
INLINE float *centred_sums(const Layout *l, const float *input, i64 run) {
    Range pixels = pixels_in(l, run);
    float *sums = cleared_sums(l, run);
    for (i64 c = 0; c < l->channels; c += LANES) {
        Vector three[3];
        UNROLLED for (int i = 0; i < 3; i++) three[i] =
            load_some(input + (pixels.first + i * (pixels.count - 1) / 2) * l->channels + c,
                      min(LANES, l->channels - c));
        Vector low = at_most(three[0], three[1]), high = at_least(three[0], three[1]);
        store(sums + 2 * l->width + c, at_least(low, at_most(high, three[2])));
    }
    return sums;
}

static void sum_runs(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const Layout l = *(const Layout *)context;
    const float *input = ((const BatchNorm *)l.job)->input;
    EACH_VECTOR(&l, piece, float *sums = centred_sums(&l, input, run), {
        Vector value = streamed(input + offset + c, lanes) - load(sums + 2 * l.width + c);
        add_to_sums(sums + c, l.width, value, value);
    })
}

static void store_statistics(const BatchNorm *job, i64 c, double mean, double squares) {
    float *row = job->statistics + c;
    double inverse = 1 / __builtin_sqrt(squares / job->pixels + job->epsilon);
    double scale = inverse * (job->weight ? job->weight[c] : 1), remainder = mean - (float)mean;
    row[CENTRE * job->channels] = mean;
    row[REMAINDER * job->channels] = remainder;
    row[INVERSE * job->channels] = inverse;
    row[SCALE * job->channels] = scale;
    row[SHIFT * job->channels] = (job->bias ? job->bias[c] : 0) - remainder * scale;
    if (!job->running_mean) return;
    double kept = 1 - job->momentum, variance = squares / (job->pixels - 1);
    job->running_mean[c] = kept * job->running_mean[c] + job->momentum * mean;
    job->running_variance[c] = kept * job->running_variance[c] + job->momentum * variance;
}

/* Combines the runs' sums into each channel's statistics. They are summed around the first run's
 * centre, for which float64 has digits to spare. */
static void combine_runs(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const Layout *l = context;
    const BatchNorm *job = l->job;
    Range lines = even_part(l->lines, l->line_pieces, piece);
    for (i64 line = lines.first; line < lines.first + lines.count; line++) {
        Range channels = fixed_part(l->channels, LINE, line);
        const float *origins = l->partial + 2 * l->width + channels.first;
        double sums[LINE] = {0}, squares[LINE] = {0};
        for (i64 run = 0; run < l->runs; run++) {
            Range pixels = pixels_in(l, run);
            const float *own = l->partial + 3 * run * l->width + channels.first;
            const float *centres = own + 2 * l->width;
            for (i64 i = 0; i < channels.count; i++) {
                double offset = (double)centres[i] - origins[i], sum = own[i];
                sums[i] += sum + pixels.count * offset;
                squares[i] += own[l->width + i] + offset * (2 * sum + pixels.count * offset);
            }
        }
        for (i64 i = 0; i < channels.count; i++) {
            double offset = sums[i] / l->pixels, spread = squares[i] - sums[i] * offset;
            store_statistics(job, channels.first + i, origins[i] + offset, spread < 0 ? 0 : spread);
        }
    }
}

static void normalize_runs(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const Layout l = *(const Layout *)context;
    const BatchNorm job = *(const BatchNorm *)l.job;
    EACH_VECTOR(&l, last_first(&l, piece), , {
        Vector value = streamed(job.input + offset + c, lanes);
        value -= row_at(job.statistics, CENTRE, channels, c, lanes);
        value = normalized(job.statistics, channels, value, c, lanes);
        if (job.residual) value += streamed(job.residual + offset + c, lanes);
        prefetch(job.output + offset + c, AHEAD);
        store_some(job.output + offset + c,
                   at_most(splat(job.high), at_least(splat(job.low), value)), lanes);
    })
}

bool batch_norm(const BatchNorm *job, Team *team) {
    Layout l = {.job = job, .pixels = job->pixels, .channels = job->channels};
    if (!lay_out(&l, team)) return false;
    run_pieces(team, l.pieces, sum_runs, &l);
    run_pieces(team, l.line_pieces, combine_runs, &l);
    run_pieces(team, l.pieces, normalize_runs, &l);
    return true;
}

/* The gradient where the clamp let the value through. A bound that is infinite stops nothing. */
INLINE Vector passed(const BatchNormGradient *job, Vector gradient, Vector value) {
    const float never = __builtin_nanf("");
    Vector low = splat(job->low > -__builtin_inff() ? job->low : never);
    Vector high = splat(job->high < __builtin_inff() ? job->high : never);
    return choose((Integers)(value <= low) | (Integers)(value >= high), splat(0), gradient);
}

static void sum_gradients(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const Layout l = *(const Layout *)context;
    const BatchNormGradient job = *(const BatchNormGradient *)l.job;
    EACH_VECTOR(&l, piece, float *sums = cleared_sums(&l, run), {
        Vector centred = streamed(job.input + offset + c, lanes);
        centred -= row_at(job.statistics, CENTRE, channels, c, lanes);
        Vector value = job.output ? streamed(job.output + offset + c, lanes)
                                  : normalized(job.statistics, channels, centred, c, lanes);
        Vector gradient = passed(&job, streamed(job.gradient + offset + c, lanes), value);
        if (job.d_residual) store_some(job.d_residual + offset + c, gradient, lanes);
        add_to_sums(sums + c, l.width, gradient, centred);
    })
}

static void combine_gradients(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const Layout *l = context;
    const BatchNormGradient *job = l->job;
    Range lines = even_part(l->lines, l->line_pieces, piece);
    for (i64 line = lines.first; line < lines.first + lines.count; line++) {
        Range channels = fixed_part(l->channels, LINE, line);
        double sums[LINE] = {0}, products[LINE] = {0};
        for (i64 run = 0; run < l->runs; run++)
            for (int i = 0; i < LINE; i++) {
                sums[i] += l->partial[3 * run * l->width + channels.first + i];
                products[i] += l->partial[(3 * run + 1) * l->width + channels.first + i];
            }
        for (i64 i = 0, c = channels.first; i < channels.count; i++, c++) {
            const float *row = job->statistics + c;
            double remainder = row[REMAINDER * l->channels], inverse = row[INVERSE * l->channels];
            double scale = row[SCALE * l->channels];
            double d_weight = (products[i] - remainder * sums[i]) * inverse;
            double slope = -scale * d_weight * inverse / l->pixels;
            job->d_weight[c] = d_weight;
            job->d_bias[c] = sums[i];
            l->factors[c] = slope;
            l->factors[l->width + c] = -remainder * slope - scale * sums[i] / l->pixels;
        }
    }
}

static void input_gradients(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const Layout l = *(const Layout *)context;
    const BatchNormGradient job = *(const BatchNormGradient *)l.job;
    EACH_VECTOR(&l, last_first(&l, piece), , {
        Vector centred = streamed(job.input + offset + c, lanes);
        centred -= row_at(job.statistics, CENTRE, channels, c, lanes);
        Vector gradient =
            streamed((job.d_residual ? job.d_residual : job.gradient) + offset + c, lanes);
        if (!job.d_residual)
            gradient =
                passed(&job, gradient, normalized(job.statistics, channels, centred, c, lanes));
        Vector value =
            centred * load_some(l.factors + c, lanes) + load_some(l.factors + l.width + c, lanes);
        value += gradient * row_at(job.statistics, SCALE, channels, c, lanes);
        prefetch(job.d_input + offset + c, AHEAD);
        store_some(job.d_input + offset + c, value, lanes);
    })
}

bool batch_norm_gradient(const BatchNormGradient *job, Team *team) {
    Layout l = {.job = job, .pixels = job->pixels, .channels = job->channels};
    if (!lay_out(&l, team)) return false;
    run_pieces(team, l.pieces, sum_gradients, &l);
    run_pieces(team, l.line_pieces, combine_gradients, &l);
    run_pieces(team, l.pieces, input_gradients, &l);
    return true;
}
