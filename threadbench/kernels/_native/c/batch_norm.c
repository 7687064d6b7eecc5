/* The passes of batch norm in training, on channels-last images.
 *
 * Values are centred before they are summed or scaled, and only short runs of them are summed in
 * float32. So images with a large offset lose no precision.
 */
#include "team.h"

enum { PIXELS_IN_A_RUN = 128, VALUES_IN_A_PIECE = 1 << 15 };

typedef struct {
    const ChannelSums *job;
    i64 runs, width;
    float *partial; /* for each run, a row of each of the two sums */
} Layout;

INLINE Vector gated(const float *gradient, const float *gate, i64 offset, i64 lanes) {
    Vector value = load_some(gradient + offset, lanes);
    if (!gate) return value;
    return choose((Integers)(load_some(gate + offset, lanes) <= splat(0)), splat(0), value);
}

static void sum_run(const void *context, i64 run, Worker *worker) {
    (void)worker;
    const Layout *l = context;
    const ChannelSums job = *l->job;
    Range pixels = fixed_part(job.pixels, PIXELS_IN_A_RUN, run);
    float *firsts = l->partial + 2 * run * l->width, *seconds = firsts + l->width;
    memset(firsts, 0, 2 * l->width * sizeof(float));
    for (i64 pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++)
        for (i64 c = 0; c < job.channels; c += LANES) {
            i64 lanes = smaller(LANES, job.channels - c), offset = pixel * job.channels + c;
            Vector value = load_some(job.input + offset, lanes) - load_some(job.centre + c, lanes);
            Vector factor = job.gradient ? gated(job.gradient, job.gate, offset, lanes) : value;
            store(firsts + c, load(firsts + c) + factor);
            store(seconds + c, load(seconds + c) + factor * value);
        }
}

/* A piece is one cache line of channels, of one of the two sums. */
static void add_runs(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const Layout *l = context;
    i64 which = piece % 2;
    Range channels = fixed_part(l->job->channels, LINE, piece / 2);
    double totals[LINE] = {0};
    for (i64 run = 0; run < l->runs; run++) {
        const float *from = l->partial + (2 * run + which) * l->width + channels.first;
        for (int i = 0; i < LINE; i++) totals[i] += from[i];
    }
    double *to = l->job->sums + which * l->job->channels + channels.first;
    memcpy(to, totals, channels.count * sizeof(double));
}

i64 channel_sums(const ChannelSums *job, const Team *team) {
    i64 runs = parts_of(job->pixels, PIXELS_IN_A_RUN), width = rounded_up(job->channels, LINE);
    i64 needed = 2 * runs * width;
    if (needed > team->scratch_size) return needed;
    Layout l = {job, runs, width, team->scratch};
    run_pieces(team, runs, sum_run, &l, 0, 0);
    run_pieces(team, 2 * width / LINE, add_runs, &l, 0, 0);
    return needed;
}

static void scale_piece(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const ChannelScaling job = *(const ChannelScaling *)context;
    Range pixels = fixed_part(job.pixels, parts_of(VALUES_IN_A_PIECE, job.channels), piece);
    for (i64 pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++)
        for (i64 c = 0; c < job.channels; c += LANES) {
            i64 lanes = smaller(LANES, job.channels - c), offset = pixel * job.channels + c;
            Vector value = load_some(job.input + offset, lanes) - load_some(job.centre + c, lanes);
            value = value * load_some(job.scale + c, lanes) + load_some(job.shift + c, lanes);
            if (job.gradient)
                value += gated(job.gradient, job.gate, offset, lanes) *
                         load_some(job.gradient_scale + c, lanes);
            store_some(job.output + offset, at_least(splat(job.low), value), lanes);
        }
}

i64 channel_scaling(const ChannelScaling *job, const Team *team) {
    i64 pieces = parts_of(job->pixels, parts_of(VALUES_IN_A_PIECE, job->channels));
    run_pieces(team, pieces, scale_piece, job, 0, 0);
    return 0;
}
