/* Passes over an image that multiply nothing, and need no scratch memory. */
#include "finish.h"
#include "team.h"

enum { VALUES_IN_A_PIECE = 1 << 15, MOST_CHANNELS = 256 };

/* The channels in one piece. Many channels, as when a layout is changed back, are split up. */
static i64 channels_in_a_piece(i64 channels) { return min(channels, MOST_CHANNELS); }

static i64 pixels_in_a_piece(i64 channels) {
    return rounded_up(ceil_div(VALUES_IN_A_PIECE, channels_in_a_piece(channels)), LINE);
}

INLINE Vector finished_pixel(const Finishing *job, Channels c, i64 pixel, i64 channel) {
    i64 offset = pixel * job->channels + channel;
    return finished(&job->finish, c, load_some(job->input + offset, c.lanes), offset);
}

/* Applies the Finish for one row of the output. */
static void finish_row(const void *context, i64 row, Worker *worker) {
    (void)worker;
    const Finishing job = *(const Finishing *)context;
    i64 shrink = job.finish.pool ? 2 : 1;
    i64 height = job.height / shrink, width = job.width / shrink;
    i64 first = (row / height * job.height + row % height * shrink) * job.width;
    for (i64 x = 0; x < width; x++)
        for (i64 channel = 0; channel < job.channels; channel += LANES) {
            Channels c = channels_at(&job.finish, channel, min(LANES, job.channels - channel));
            i64 offset = (row * width + x) * job.channels + channel;
            if (!job.finish.pool) {
                Vector value = finished_pixel(&job, c, first + x, channel);
                store_some(job.output + offset, value, c.lanes);
                continue;
            }
            Vector values[4];
            i64 corner = first + 2 * x;
            UNROLLED for (int i = 0; i < 4; i++) values[i] =
                finished_pixel(&job, c, corner + i / 2 * job.width + i % 2, channel);
            store_largest(&job.finish, c, values, job.output, offset);
        }
}

bool finishing(const Finishing *job, Team *team) {
    i64 height = job->finish.pool ? job->height / 2 : job->height;
    run_pieces(team, job->count * height, finish_row, job);
    return true;
}

/* Writes one row of the unpooled gradient. An odd last row or column was never pooled, and gets
 * zeros. */
static void unpool_row(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const Unpooling job = *(const Unpooling *)context;
    i64 image = piece / job.height, y = piece % job.height;
    i64 across = y / 2 < job.height / 2 ? job.width / 2 : 0;
    float *row = job.output + piece * job.width * job.channels;
    for (i64 x = 0; x < across; x++)
        for (i64 c = 0; c < job.channels; c += LANES) {
            i64 offset = ((image * (job.height / 2) + y / 2) * across + x) * job.channels + c;
            i64 lanes = min(LANES, job.channels - c);
            Bytes codes = {0};
            if (lanes == LANES)
                memcpy(&codes, job.winners + offset, LANES);
            else
                memcpy(&codes, job.winners + offset, lanes);
            Integers winner = __builtin_convertvector(codes, Integers);
            Vector value = load_some(job.gradient + offset, lanes);
            UNROLLED for (int i = 0; i < 2; i++)
                store_some(row + (2 * x + i) * job.channels + c,
                           choose(winner == (int32_t)(y % 2 * 2 + i), value, splat(0)), lanes);
        }
    memset(row + 2 * across * job.channels, 0,
           sizeof(float) * (job.width - 2 * across) * job.channels);
}

bool unpooling(const Unpooling *job, Team *team) {
    run_pieces(team, job->count * job->height, unpool_row, job);
    return true;
}

INLINE void transpose_square(float *to, i64 to_stride, const float *from, i64 from_stride, i64 rows,
                             i64 columns) {
    Vector square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) square[i] =
        i < rows ? load_some(from + i * from_stride, columns) : splat(0);
    transpose(square);
    UNROLLED for (int i = 0; i < LANES; i++) if (i < columns)
        store_some(to + i * to_stride, square[i], rows);
}

static void interleave_piece(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const Interleaving job = *(const Interleaving *)context;
    i64 length = pixels_in_a_piece(job.channels), ranges = ceil_div(job.channels, MOST_CHANNELS);
    i64 pieces = ceil_div(job.pixels, length);
    i64 start = piece / ranges / pieces * job.channels * job.pixels;
    Range pixels = fixed_part(job.pixels, length, piece / ranges % pieces);
    Range channels = fixed_part(job.channels, MOST_CHANNELS, piece % ranges);
    for (i64 c = channels.first; c < channels.first + channels.count; c += LANES)
        for (i64 done = 0; done < pixels.count; done += LANES) {
            i64 pixel = pixels.first + done;
            transpose_square(job.output + start + pixel * job.channels + c, job.channels,
                             job.input + start + c * job.pixels + pixel, job.pixels,
                             min(LANES, job.channels - c), min(LANES, pixels.count - done));
        }
}

bool interleaving(const Interleaving *job, Team *team) {
    i64 pieces = job->count * ceil_div(job->pixels, pixels_in_a_piece(job->channels));
    run_pieces(team, pieces * ceil_div(job->channels, MOST_CHANNELS), interleave_piece, job);
    return true;
}
