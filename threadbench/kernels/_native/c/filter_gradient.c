/* The weight's and the bias's gradients: for each cell, gradient^T times input, summed over tiles.
 *
 * Winograd's sums stay transformed until a piece has seen all its tiles. Patches are the same with
 * one cell, whose channels are (tap, channel) pairs. The parts' sums are added in a fixed order.
 */
#include "gemm_ukernel.h"
#include "team.h"
#include "uneven.h"

enum { VALUES_ADDED_AT_ONCE = 1024, MOST_MIXING = 16 * MOST_RATIO /* 64 in even images */ };

/* The sizes and scratch layout of one job. Channels are cut into panels. A cell's gradient and its
 * panels of input lie side by side, to be fetched as one stretch. The sums have all cells of one
 * panel before the next. */
typedef struct {
    const FilterGradient *job;
    i64 cells, tiles, filter_size;
    i64 channels, channel_range; /* for patches, those of a patch */
    i64 filter_ranges, channel_ranges, panels;
    Cells gradient, sums; /* their strides; the data is each worker's */
    i64 input_size;       /* of one panel of one cell */
    i64 patch_stride;
    i64 part_size; /* a weight and then a bias */
    float *parts;
} Layout;

/* One piece of work, and its buffers in the worker's scratch memory. */
typedef struct {
    Range filters, channels;
    float *lines, *input, *gradient, *sums, *totals, *patches, *masses;
} Share;

static Range channels_in(const Share *s, i64 panel) {
    Range range = fixed_part(s->channels.count, PANEL, panel);
    return (Range){s->channels.first + range.first, range.count};
}

static Cells input_of(const Layout *l, const Share *s, i64 panel) {
    i64 width = rounded_up(channels_in(s, panel).count, LANES);
    return (Cells){s->input + panel * l->input_size, l->gradient.cell_stride, width};
}

static Cells sums_of(const Layout *l, const Share *s, i64 panel) {
    Cells sums = l->sums;
    sums.data = s->sums + panel * l->cells * sums.cell_stride;
    return sums;
}

static void load_patches(const Layout *l, const Share *s, Range pixels) {
    pack_patches(s->patches, l->patch_stride, &l->job->input, &l->job->window, pixels);
    for (i64 panel = 0; panel < l->panels; panel++) {
        Range channels = channels_in(s, panel);
        Cells to = input_of(l, s, panel);
        for (i64 c = 0; c < channels.count; c += LANES)
            pack_vectors(to.data + c, to.tile_stride, s->patches + channels.first + c,
                         l->patch_stride, 1, min(LANES, channels.count - c), pixels.count);
    }
}

static void load_gradient(const Layout *l, const Share *s, Range pixels) {
    const Images gradient = l->job->gradient;
    const Range filters = s->filters;
    const i64 step = l->gradient.tile_stride;
    Place at = place_of(pixels.first, gradient.height, gradient.width);
    for (i64 pixel = 0; pixel < pixels.count; pixel++) {
        i64 offset = offset_of(&gradient, at.image, at.y, at.x) + filters.first;
        for (i64 k = 0; k < filters.count; k += LANES)
            store(s->gradient + pixel * step + k,
                  load_gated(&gradient, offset + k, min(LANES, filters.count - k)));
        at = next_place(at, gradient.height, gradient.width);
    }
    for (i64 k = 0; k < filters.count; k += LANES) {
        Vector total = splat(0);
        for (i64 pixel = 0; pixel < pixels.count; pixel++)
            total += load(s->gradient + pixel * step + k);
        store(s->totals + k, load(s->totals + k) + total);
    }
}

/* An estimate of the cancellation in Winograd's filter gradient. Winograd multiplies all of a
 * tile's gradient by all of its input, and the unwanted products cancel. `mixed` sums the
 * magnitudes of all the products, and `wanted` is a lower bound for the wanted ones. */
typedef struct {
    double mixed, wanted;
} Mixing;

static void load_tiles(const Layout *l, const Share *s, Range tiles, Mixing *mixing) {
    const FilterGradient *job = l->job;
    float *gradient_masses = s->masses;
    Mass *masses = memset(s->masses + job->block, 0, tiles.count * sizeof(Mass));
    for (i64 panel = 0; panel < ceil_div(s->channels.count, PANEL); panel++)
        transform_input(input_of(l, s, panel), masses, &job->input, &job->window, job->tile, tiles,
                        channels_in(s, panel));
    Cells gradient = {s->gradient, l->gradient.cell_stride, l->gradient.tile_stride};
    transform_gradient(gradient, s->totals, gradient_masses, &job->gradient, job->tile, tiles,
                       s->filters);
    for (i64 tile = 0; tile < tiles.count; tile++) {
        mixing->mixed += (double)gradient_masses[tile] * masses[tile].total;
        mixing->wanted += (double)gradient_masses[tile] * lightest_probe(masses + tile);
    }
}

static i64 plane_of(const FilterGradient *job) {
    return job->gradient.height * job->gradient.width;
}

static i64 planar_offset(const FilterGradient *job, i64 pixel, i64 filter) {
    i64 plane = plane_of(job);
    return (pixel / plane * job->gradient.channels + filter) * plane + pixel % plane;
}

static Lines lines_of(const Layout *l, const Share *s, Range tiles) {
    const FilterGradient *job = l->job;
    Lines lines = no_lines(s->lines);
    if (job->planar) {
        i64 offset = planar_offset(job, tiles.first, s->filters.first);
        add_lines(&lines, job->gradient.data, offset, tiles.count, s->filters.count, plane_of(job));
        return lines;
    }
    Grid inputs = input_grid(&job->window, max(1, job->tile));
    Grid outputs = output_grid(&job->window, max(1, job->tile));
    if (job->tile) add_tile_lines(&lines, &job->input, inputs, tiles, s->channels);
    add_tile_lines(&lines, &job->gradient, outputs, tiles, s->filters);
    return lines;
}

static void add_products(const Layout *l, const Share *s, Range tiles, bool add, Lines *lines) {
    i64 panels = ceil_div(s->channels.count, PANEL);
    i64 fetches = fetches_of(s->filters.count, l->sums.tile_stride, tiles.count);
    pace_lines(lines, l->cells * panels * fetches);
    Product product = {
        .row_stride = 1,
        .depth_stride = l->gradient.tile_stride,
        .output_stride = l->sums.tile_stride,
        .rows = s->filters.count,
        .depth = tiles.count,
        .add = add,
        .lines = lines,
    };
    for (i64 cell = 0; cell < l->cells; cell++)
        for (i64 panel = 0; panel < panels; panel++) {
            product.left = s->gradient + cell * l->gradient.cell_stride;
            product.panel = input_of(l, s, panel).data + cell * l->gradient.cell_stride;
            product.output = sums_of(l, s, panel).data + cell * l->sums.cell_stride;
            product.columns = channels_in(s, panel).count;
            Range share = even_part(l->gradient.cell_stride, panels, panel);
            product.ahead[0] = (Stretch){product.output + l->sums.cell_stride, l->sums.cell_stride};
            product.ahead[1] =
                (Stretch){product.left + l->gradient.cell_stride + share.first, share.count};
            if (l->job->planar) {
                i64 offset = planar_offset(l->job, tiles.first, s->filters.first);
                product.left = l->job->gradient.data + offset;
                product.row_stride = plane_of(l->job);
                product.depth_stride = 1;
            }
            gemm_ukernel(&product);
        }
}

static void store_sums(const Layout *l, const Share *s, float *weight) {
    for (i64 panel = 0; panel < ceil_div(s->channels.count, PANEL); panel++) {
        Range channels = channels_in(s, panel);
        Cells sums = sums_of(l, s, panel);
        for (i64 k = 0; k < s->filters.count; k++) {
            float *to = weight + (s->filters.first + k) * l->filter_size + channels.first;
            if (l->job->tile)
                transform_to_taps(to, l->channels, sums, l->job->tile, k, channels.count);
            else
                memcpy(to, sums.data + k * sums.tile_stride, sizeof(float) * channels.count);
        }
    }
}

/* Returns the block of tiles that starts at `first`, cutting the remaining tiles evenly. A block of
 * a planar gradient ends where its image does. */
static Range next_block(const Layout *l, Range tiles, i64 first) {
    i64 left = tiles.first + tiles.count - first;
    if (l->job->planar) left = min(left, plane_of(l->job) - first % plane_of(l->job));
    return (Range){first, left ? ceil_div(left, ceil_div(left, l->job->block)) : 0};
}

static void sum_piece(const void *context, i64 piece, Worker *worker) {
    const Layout *l = context;
    const FilterGradient *job = l->job;
    i64 ranges = l->filter_ranges * l->channel_ranges;
    i64 part = piece / ranges;
    Share s = {.lines = worker->scratch};
    s.filters =
        fixed_part(job->gradient.channels, job->filter_range, piece % ranges / l->channel_ranges);
    s.channels = fixed_part(l->channels, l->channel_range, piece % l->channel_ranges);
    s.gradient = s.lines + LINES_SIZE;
    s.input = s.gradient + job->block * l->gradient.tile_stride;
    s.sums = s.gradient + l->cells * l->gradient.cell_stride;
    s.totals = s.sums + l->panels * l->cells * l->sums.cell_stride;
    s.patches = s.totals + l->gradient.tile_stride;
    s.masses = s.patches + job->block * l->patch_stride;
    memset(s.totals, 0, sizeof(float) * l->gradient.tile_stride);

    Range tiles = even_part(l->tiles, job->parts, part);
    Mixing mixing = {0, 0};
    for (Range block = next_block(l, tiles, tiles.first), next; block.count; block = next) {
        if (job->tile)
            load_tiles(l, &s, block, &mixing);
        else
            load_patches(l, &s, block);
        if (!job->tile && !job->planar) load_gradient(l, &s, block);
        next = next_block(l, tiles, block.first + block.count);
        Lines lines = lines_of(l, &s, next);
        add_products(l, &s, block, block.first > tiles.first, &lines);
    }

    if (!(mixing.mixed <= MOST_MIXING * mixing.wanted && mixing.mixed < 1e30))
        __atomic_store_n(job->is_uneven, 1, __ATOMIC_RELAXED);
    float *weight = part ? l->parts + (part - 1) * l->part_size : job->weight;
    float *bias = part ? weight + job->gradient.channels * l->filter_size : job->bias;
    store_sums(l, &s, weight);
    if (bias && !s.channels.first)
        memcpy(bias + s.filters.first, s.totals, sizeof(float) * s.filters.count);
}

static void add_parts(const Layout *l, float *total, i64 offset, Range values) {
    for (i64 part = 1; part < l->job->parts; part++) {
        const float *from = l->parts + (part - 1) * l->part_size + offset;
        for (i64 i = values.first; i < values.first + values.count; i++) total[i] += from[i];
    }
}

static void add_piece(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const Layout *l = context;
    i64 filters = l->job->gradient.channels;
    i64 size = filters * l->filter_size;
    add_parts(l, l->job->weight, 0, fixed_part(size, VALUES_ADDED_AT_ONCE, piece));
    if (l->job->bias && !piece) add_parts(l, l->job->bias, size, (Range){0, filters});
}

bool filter_gradient(const FilterGradient *job, Team *team) {
    const Window *window = &job->window;
    i64 filters = job->gradient.channels;
    Layout l = {.job = job, .parts = team->shared};
    l.cells = job->tile ? cells_of(job->tile) : 1;
    l.tiles = tiles_of(&job->input, window, job->tile ? job->tile : 1);
    l.filter_size = window->height * window->width * job->input.channels;
    l.channels = job->tile ? job->input.channels : l.filter_size;
    l.channel_range = job->tile ? job->channel_range : l.channels;
    l.filter_ranges = ceil_div(filters, job->filter_range);
    l.channel_ranges = ceil_div(l.channels, l.channel_range);
    l.panels = ceil_div(l.channel_range, PANEL);
    i64 width = min(PANEL, rounded_up(l.channel_range, LANES));
    i64 gradient_row = odd_lines(job->filter_range);
    l.input_size = rounded_up(job->block * width, LINE);
    i64 operands = job->block * gradient_row + l.panels * l.input_size;
    l.gradient = (Cells){NULL, odd_lines(operands), gradient_row};
    l.sums = (Cells){NULL, odd_lines(job->filter_range * width), width};
    l.patch_stride = job->tile ? 0 : odd_lines(l.channels + LANES);
    l.part_size = rounded_up(filters * (l.filter_size + 1), LINE);

    i64 shared = (job->parts - 1) * l.part_size;
    i64 cell = l.panels * l.sums.cell_stride + l.gradient.cell_stride;
    i64 each = LINES_SIZE + l.cells * cell + gradient_row + job->block * l.patch_stride +
               rounded_up(job->block * (1 + MASS_FLOATS), LINE);
    i64 pieces = job->parts * l.filter_ranges * l.channel_ranges;
    if (!reserve(team, shared, each)) return false;
    run_pieces(team, pieces, sum_piece, &l);
    i64 additions = ceil_div(filters * l.filter_size, VALUES_ADDED_AT_ONCE);
    if (job->parts > 1) run_pieces(team, additions, add_piece, &l);
    return true;
}
