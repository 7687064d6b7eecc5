/* Attention in tiles, after Dao and others (2022). The scores never exist as a whole matrix.
 *
 * A piece is a block of one head's queries. It goes through the keys tile by tile, and keeps for
 * each query the largest score so far, and the sums of the weights and of the weighted values.
 */
#include "functions.h"
#include "one_row.h"
#include "pack.h"
#include "strip.h"
#include "team.h"

enum {
    KEYS_IN_A_TILE = 512,
    MOST_QUERIES = 256, /* in a block. Each block size divides a tile, as torch's do */
    VERY_FEW = 2,       /* queries, for which the keys and values are not packed */
    SCORES_STEP = KEYS_IN_A_TILE + LINE,
};

typedef struct {
    const Attention *job;
    i64 block, blocks;
    i64 query_stride, sums_stride;
    i64 keys_size, values_size;
} Layout;

/* The running state of one query's softmax: its largest score, and the sum of its weights. */
typedef struct {
    float largest, total;
} Running;

/* Scales and masks one query's scores, and turns them into weights. Keys from `visible` on get 0.
 */
static void weigh(const Attention *job, float *scores, i64 keys, i64 visible, const float *mask,
                  Running *running, float *sums) {
    const Vector hidden = splat(-__builtin_inff());
    Vector largest = splat(running->largest);
    for (i64 c = 0; c < keys; c += LANES) {
        Vector score = load(scores + c) * job->scale;
        if (mask && job->mask.type == BOOLEAN)
            score += choose((Integers)(load(mask + c) == splat(0)), hidden, splat(0));
        else if (mask)
            score += load(mask + c);
        if (c + LANES > visible) score = first_of(score, visible - c, -__builtin_inff());
        store(scores + c, score);
        largest = at_least(score, largest);
    }
    float now = largest_of(largest), shift = now > -__builtin_inff() ? now : 0;
    Vector total = splat(0);
    for (i64 c = 0; c < keys; c += LANES) {
        Vector weight = exp_of_negative(load(scores + c) - shift);
        store(scores + c, weight);
        total += weight;
    }
    if (running->total != 0) {
        Vector factor = exp_of_negative(splat(running->largest - shift));
        running->total *= factor[0];
        for (i64 c = 0; c < job->value_width; c += LANES) store(sums + c, load(sums + c) * factor);
    }
    *running = (Running){now, running->total + sum_of(total)};
}

INLINE void store_averages(const i64 type, void *to, const float *sums, float factor, i64 width) {
    for (i64 c = 0; c < width; c += LANES)
        store_as(type, to, c, load(sums + c) * factor, min(LANES, width - c));
}

static void attend(const void *context, i64 piece, Worker *worker) {
    const Layout *l = context;
    const Attention *job = l->job;
    const Matrices *query = &job->query, *key = &job->key, *value = &job->value, *mask = &job->mask;
    i64 sample = piece / l->blocks / job->heads, head = piece / l->blocks % job->heads;
    Range queries = fixed_part(job->queries, l->block, piece % l->blocks);
    float *packed_keys = worker->scratch, *packed_values = packed_keys + l->keys_size;
    float *scores = packed_values + l->values_size, *mask_row = scores + ROWS * SCORES_STEP;
    float *staged = mask_row + SCORES_STEP, *sums = staged + l->block * l->query_stride;
    Running running[MOST_QUERIES];
    for (i64 row = 0; row < queries.count; row++) running[row] = (Running){-__builtin_inff(), 0};
    memset(sums, 0, queries.count * l->sums_stride * sizeof(float));
    copy_rows(staged, l->query_stride, matrix_at(query, sample, head, queries.first, 0),
              query->type, query->row_stride, 1, queries.count, job->width);

    bool packs = job->queries > VERY_FEW;
    i64 end = job->is_causal ? min(job->keys, queries.first + queries.count) : job->keys;
    i64 tiles = ceil_div(job->keys, KEYS_IN_A_TILE);
    for (i64 tile = 0; tile * KEYS_IN_A_TILE < end; tile++) {
        Range keys = fixed_part(job->keys, KEYS_IN_A_TILE, tile);
        const void *own_keys = matrix_at(key, sample, head / job->group, keys.first, 0);
        const void *own_values = matrix_at(value, sample, head / job->group, keys.first, 0);
        i64 name = (sample * job->heads + head / job->group) * tiles + tile;
        if (packs && worker->holds != name) {
            copy_rows(packed_values, l->sums_stride, own_values, value->type, value->row_stride, 1,
                      keys.count, job->value_width);
            pack_panels(packed_keys, own_keys, key->type, 1, key->row_stride, job->width,
                        keys.count);
        }
        worker->holds = name;
        for (i64 done = 0; done < queries.count; done += ROWS) {
            i64 rows = min(ROWS, queries.count - done), first = queries.first + done;
            i64 count = job->is_causal ? min(keys.count, first + rows - keys.first) : keys.count;
            float *own_sums = sums + done * l->sums_stride;
            if (packs)
                multiply_strip(&(Strip){
                    .left = staged + done * l->query_stride,
                    .row_stride = l->query_stride,
                    .depth_stride = 1,
                    .right = packed_keys,
                    .rows = rows,
                    .depth = job->width,
                    .columns = min(keys.count, rounded_up(count, PANEL)),
                    .output = scores,
                    .output_stride = SCORES_STEP,
                });
            for (i64 row = 0; row < rows; row++) {
                float *own = scores + row * SCORES_STEP;
                if (!packs)
                    dot_rows(own, staged + row * l->query_stride, own_keys, key->type,
                             key->row_stride, count, job->width);
                if (mask->data && (!row || mask->row_stride))
                    copy_rows(mask_row, 0, matrix_at(mask, sample, head, first + row, keys.first),
                              mask->type, 0, mask->column_stride, 1, count);
                i64 visible = job->is_causal ? min(count, first + row + 1 - keys.first) : count;
                weigh(job, own, count, visible, mask->data ? mask_row : NULL, &running[done + row],
                      own_sums + row * l->sums_stride);
                if (!packs)
                    add_rows(own_sums + row * l->sums_stride, own, own_values, value->type,
                             value->row_stride, count, job->value_width);
            }
            if (packs)
                multiply_strip(&(Strip){
                    .left = scores,
                    .row_stride = SCORES_STEP,
                    .depth_stride = 1,
                    .right = packed_values,
                    .right_stride = l->sums_stride,
                    .rows = rows,
                    .columns = job->value_width,
                    .depth = count,
                    .earlier = tile ? own_sums : NULL,
                    .earlier_stride = l->sums_stride,
                    .output = own_sums,
                    .output_stride = l->sums_stride,
                });
        }
    }
    for (i64 row = 0; row < queries.count; row++) {
        void *to = matrix_at(&job->output, sample, head, queries.first + row, 0);
        const float *own = sums + row * l->sums_stride;
        float factor = running[row].total == 0 ? job->when_all_masked : 1 / running[row].total;
        if (job->output.type == FLOAT32)
            store_averages(FLOAT32, to, own, factor, job->value_width);
        else
            store_averages(job->output.type, to, own, factor, job->value_width);
    }
}

bool attention(const Attention *job, Team *team) {
    i64 heads = job->samples * job->heads;
    Layout l = {.job = job, .block = MOST_QUERIES};
    while (l.block > 16 && heads * ceil_div(job->queries, l.block) < 4 * team->threads)
        l.block /= 2;
    l.blocks = ceil_div(job->queries, l.block);
    l.query_stride = odd_lines(job->width);
    l.sums_stride = odd_lines(job->value_width);
    i64 tile = rounded_up(min(job->keys, KEYS_IN_A_TILE), PANEL);
    l.keys_size = tile * job->width;
    l.values_size = tile * l.sums_stride;
    i64 rows = (ROWS + 1) * SCORES_STEP + l.block * (l.query_stride + l.sums_stride);
    if (!reserve(team, 0, l.keys_size + l.values_size + rows)) return false;
    run_pieces(team, heads * l.blocks, attend, &l);
    return true;
}
