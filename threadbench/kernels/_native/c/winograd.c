/* The forward pass, and the data gradient, by Winograd's algorithm.
 *
 * A worker transforms a block of tiles. For each panel of filters it then does one product for each
 * cell, and transforms the sums back. With few tiles, each piece makes a row of the filters' cells
 * just before it is multiplied: transformed filters are up to seven times the size of the weights,
 * and then never leave the cache. With fewer blocks than workers, the tiles are transformed first
 * and shared. Tiles whose pixels differ too widely are repaired, as uneven.h describes.
 */
#include "gemm_ukernel.h"
#include "team.h"
#include "uneven.h"

enum {
    MOST_CACHED = 1 << 20, /* floats of shared filters. More are written past the cache */
    TILES_IN_A_SHARE = 8,
    RUN = 128,           /* channels, as in plans.py */
    SHARED_AT_ONCE = 32, /* channels of filters in a piece, as in plans.py */
};

/* The sizes and scratch layout of one job. Channels are cut into chunks of the job's depth. The
 * Cells have strides here, but no data. */
typedef struct {
    const Winograd *job;
    i64 side, cells, tiles, panels, chunks;
    Cells input, sums;
    i64 filters_stride, taps_stride; /* from cell to cell, and from tap to tap */
    i64 block, block_size;           /* its most tiles; its transformed tiles and their masses */
    float *shared_filters, *shared_tiles;
    bool uncached;
} Layout;

static Range filters_in(const Layout *l, i64 panel) {
    return fixed_part(l->job->filters.count, l->job->panel, panel);
}

static Range channels_in(const Layout *l, i64 chunk) {
    return fixed_part(l->job->input.channels, l->job->depth, chunk);
}

static float *shared_chunk(const Layout *l, i64 panel, i64 chunk) {
    return l->shared_filters + (panel * l->chunks + chunk) * l->cells * l->filters_stride;
}

static Taps packed_taps(const Layout *l, float *to, Range filters, Range channels) {
    i64 width = rounded_up(filters.count, LANES);
    for (i64 k = 0; k < width; k += LANES)
        pack_taps(to + k, width, l->taps_stride, &l->job->filters, filters.first + k, channels,
                  TAPS);
    return (Taps){to, l->taps_stride, width * channels.count};
}

static i64 packing_parts(const Winograd *job) { return ceil_div(job->depth, SHARED_AT_ONCE); }

/* Packs and transforms filters for all threads: a few channels of one chunk of one panel. */
static void share_filters(const void *context, i64 piece, Worker *worker) {
    const Layout *l = context;
    i64 parts = packing_parts(l->job);
    i64 panel = piece / parts / l->chunks, chunk = piece / parts % l->chunks;
    Range filters = filters_in(l, panel), channels = channels_in(l, chunk);
    Range some = fixed_part(channels.count, SHARED_AT_ONCE, piece % parts);
    if (some.count <= 0) return;
    float *to = shared_chunk(l, panel, chunk) + some.first * rounded_up(filters.count, LANES);
    some.first += channels.first;
    Taps taps = packed_taps(l, worker->scratch, filters, some);
    for (i64 row = 0; row < l->side; row++)
        transform_filters(to + row * l->side * l->filters_stride, l->filters_stride, taps,
                          l->job->tile, row, l->uncached);
}

/* Returns the tiles' masses for one chunk. They are stored after a block's transformed tiles. */
static Mass *masses_of(const Layout *l, float *inputs, i64 chunk) {
    return (Mass *)(inputs + l->chunks * l->cells * l->input.cell_stride) + chunk * l->block;
}

/* Transforms some of a block's tiles, for one chunk of channels. `rows` counts from the block's
 * start. */
static void transform_chunk(const Layout *l, float *to, i64 block, Range rows, i64 chunk) {
    const Winograd *job = l->job;
    Cells cells = l->input;
    cells.data = to + chunk * l->cells * cells.cell_stride + rows.first * cells.tile_stride;
    Range tiles = {even_part(l->tiles, job->blocks, block).first + rows.first, rows.count};
    Mass *masses = memset(masses_of(l, to, chunk) + rows.first, 0, rows.count * sizeof(Mass));
    transform_input(cells, masses, &job->input, &job->window, job->tile, tiles,
                    channels_in(l, chunk));
}

static i64 shares_of_a_block(const Layout *l) {
    return ceil_div(ceil_div(l->tiles, l->job->blocks), TILES_IN_A_SHARE);
}

static void share_tiles(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const Layout *l = context;
    i64 shares = shares_of_a_block(l);
    i64 block = piece / l->chunks / shares;
    i64 tiles = even_part(l->tiles, l->job->blocks, block).count;
    Range rows = even_part(tiles, shares, piece / l->chunks % shares);
    transform_chunk(l, l->shared_tiles + block * l->block_size, block, rows, piece % l->chunks);
}

static void add_weight_lines(Lines *lines, const Filters *f, Range filters, Range channels) {
    i64 offset = filters.first * f->filter_stride + channels.first * f->channel_stride;
    bool by_filter = f->filter_stride > f->channel_stride;
    i64 outer = by_filter ? filters.count : channels.count;
    i64 inner = by_filter ? channels.count : filters.count;
    i64 outer_stride = by_filter ? f->filter_stride : f->channel_stride;
    if (f->tap_stride == 1)
        add_lines(lines, f->data, offset, inner * TAPS, outer, outer_stride);
    else
        add_lines(lines, f->data, offset, inner, outer * TAPS, f->tap_stride);
}

static void add_output_lines(Lines *lines, const Winograd *job, Range tiles, Range filters) {
    i64 shrink = job->finish.pool ? 2 : 1;
    Images output = {.data = job->output, .pixel_stride = job->filters.count};
    output.gate = job->finish.pool ? NULL : job->finish.residual; /* to be fetched alike */
    output.height = job->window.output_height / shrink;
    output.width = job->window.output_width / shrink;
    output.row_stride = output.width * output.pixel_stride;
    output.image_stride = output.height * output.row_stride;
    Grid grid = output_grid(&job->window, job->tile);
    grid.side /= shrink;
    add_tile_lines(lines, &output, grid, tiles, filters);
}

/* Returns the cache lines that the transforms will touch once this chunk has been multiplied. */
static Lines lines_after(const Layout *l, float *scratch, i64 block, i64 panel, i64 chunk) {
    const Winograd *job = l->job;
    Lines lines = no_lines(scratch);
    bool is_last = chunk + 1 == l->chunks;
    if (job->packing == PACK_EACH)
        add_weight_lines(&lines, &job->filters, filters_in(l, (panel + is_last) % l->panels),
                         channels_in(l, (chunk + 1) % l->chunks));
    if (!is_last) return lines;
    add_output_lines(&lines, job, even_part(l->tiles, job->blocks, block), filters_in(l, panel));
    if (l->shared_tiles || panel + 1 < l->panels || block + 1 == job->blocks) return lines;
    Range next = even_part(l->tiles, job->blocks, block + 1);
    Grid grid = input_grid(&job->window, job->tile);
    add_tile_lines(&lines, &job->input, grid, next, (Range){0, job->input.channels});
    return lines;
}

/* Sets a product to prefetch the next cell's filters. With very few rows they are consumed so fast
 * that both of the product's prefetch streams are needed. */
static void fetch_next_filters(Product *product, i64 size) {
    const float *next = product->panel + size;
    i64 fetches = fetches_of(product->rows, product->columns, product->depth);
    i64 first = size > (2 * fetches + 2) * LINE ? size / 3 * 2 : size;
    product->ahead[0] = (Stretch){next, first};
    if (first < size) product->ahead[1] = (Stretch){next + first, size - first};
}

/* Runs a product in runs of channels, each summed by itself and then added. This halves the error
 * of a long sum, which matters for the largest tile because it magnifies rounding the most. */
static void multiply_in_runs(Product whole, bool add) {
    i64 runs = ceil_div(whole.depth, RUN);
    i64 width = rounded_up(whole.columns, LANES);
    Product part = whole;
    part.resume = false;
    for (i64 run = 0; run < runs; run++) {
        Range channels = fixed_part(whole.depth, RUN, run);
        part.left = whole.left + channels.first;
        part.panel = whole.panel + channels.first * width;
        part.depth = channels.count;
        part.add = add || run > 0;
        for (int i = 0; i < 2 && runs > 1; i++) {
            i64 first = whole.ahead[i].size * channels.first / whole.depth;
            part.ahead[i].start = (const float *)whole.ahead[i].start + first;
            part.ahead[i].size = whole.ahead[i].size * channels.count / whole.depth;
        }
        gemm_ukernel(&part);
    }
}

static void repair_tiles(const Layout *l, Cells sums, float *inputs, Range tiles, Range filters,
                         float *scratch) {
    for (i64 row = 0; row < tiles.count; row++) {
        Mass mass = {0};
        for (i64 chunk = 0; chunk < l->chunks; chunk++) {
            const Mass *part = masses_of(l, inputs, chunk) + row;
            mass.total += part->total;
            for (int i = 0; i < PROBES; i++) mass.probes[i] += part->probes[i];
        }
        i64 tile = tiles.first + row;
        Repairs repairs = repairs_of(l->job, tile, &mass);
        const float *direct = NULL;
        if (repairs.direct) direct = sum_directly(l->job, tile, repairs.direct, filters, scratch);
        if (repairs.direct | repairs.zero)
            store_repaired(sums, row, l->job, tile, filters, repairs, direct);
    }
}

static void convolve_piece(const void *context, i64 piece, Worker *worker) {
    const Layout *l = context;
    const Winograd *job = l->job;
    i64 block = piece / l->panels, panel = piece % l->panels;
    Range tiles = even_part(l->tiles, job->blocks, block);
    Range filters = filters_in(l, panel);
    Cells input = l->input, sums = l->sums;
    sums.data = worker->scratch + LINES_SIZE;
    float *own_row = sums.data + l->cells * sums.cell_stride;
    float *own_taps = own_row + l->side * l->filters_stride;
    float *for_repairs = own_taps + TAPS * l->taps_stride;
    float *inputs = for_repairs + rounded_up(direct_scratch_size(job), LINE);
    if (l->shared_tiles)
        inputs = l->shared_tiles + block * l->block_size;
    else if (worker->holds != block)
        for (i64 chunk = 0; chunk < l->chunks; chunk++)
            transform_chunk(l, inputs, block, (Range){0, tiles.count}, chunk);
    worker->holds = block;

    for (i64 chunk = 0; chunk < l->chunks; chunk++) {
        Range channels = channels_in(l, chunk);
        Taps taps = {0};
        if (job->packing == PACK_EACH) taps = packed_taps(l, own_taps, filters, channels);
        Lines lines = lines_after(l, worker->scratch, block, panel, chunk);
        pace_lines(&lines, l->cells * fetches_of(tiles.count, filters.count, channels.count));
        Product product = {
            .row_stride = input.tile_stride,
            .depth_stride = 1,
            .output_stride = sums.tile_stride,
            .rows = tiles.count,
            .columns = filters.count,
            .depth = channels.count,
            .resume = chunk > 0,
            .lines = &lines,
        };
        for (i64 cell = 0; cell < l->cells; cell++) {
            product.left = inputs + (chunk * l->cells + cell) * input.cell_stride;
            product.output = sums.data + cell * sums.cell_stride;
            product.ahead[1] = (Stretch){product.left + input.cell_stride, input.cell_stride};
            if (job->packing != PACK_EACH) {
                product.panel = shared_chunk(l, panel, chunk) + cell * l->filters_stride;
                fetch_next_filters(&product, l->filters_stride);
            } else {
                i64 row = cell / l->side, column = cell % l->side;
                if (column == 0)
                    transform_filters(own_row, l->filters_stride, taps, job->tile, row, false);
                product.panel = own_row + column * l->filters_stride;
                product.ahead[0] = (Stretch){product.output + sums.cell_stride, sums.cell_stride};
            }
            if (job->tile == 6)
                multiply_in_runs(product, chunk > 0);
            else
                gemm_ukernel(&product);
        }
    }
    transform_output(sums, job, tiles, filters);
    repair_tiles(l, sums, inputs, tiles, filters, for_repairs);
}

bool winograd(const Winograd *job, Team *team) {
    Layout l = {.job = job, .side = job->tile + 2};
    l.cells = cells_of(job->tile);
    l.tiles = tiles_of(&job->input, &job->window, job->tile);
    l.panels = ceil_div(job->filters.count, job->panel);
    l.chunks = ceil_div(job->input.channels, job->depth);
    i64 block = l.block = ceil_div(l.tiles, job->blocks);
    l.input = (Cells){NULL, odd_lines(block * job->depth), job->depth};
    l.sums = (Cells){NULL, odd_lines(block * job->panel), job->panel};
    l.filters_stride = packed_panel_size(job);
    l.taps_stride =
        job->packing == PACK_EACH ? l.filters_stride : odd_lines(MOST_PACKED * job->panel);
    l.block_size =
        rounded_up(l.chunks * (l.cells * l.input.cell_stride + block * MASS_FLOATS), LINE);

    i64 pieces = job->blocks * l.panels;
    i64 filters_size = job->packing == PACK_FIRST ? packed_size(job) : 0;
    i64 tiles_size = job->blocks < min(team->threads, pieces) ? job->blocks * l.block_size : 0;
    i64 shared = filters_size + tiles_size;
    i64 each = LINES_SIZE + l.cells * l.sums.cell_stride + l.side * l.filters_stride +
               TAPS * l.taps_stride + rounded_up(direct_scratch_size(job), LINE) +
               (tiles_size ? 0 : l.block_size);
    if (!reserve(team, shared, each)) return false;

    l.shared_filters = filters_size ? team->shared : job->packed;
    l.shared_tiles = tiles_size ? team->shared + filters_size : NULL;
    l.uncached = packed_size(job) > MOST_CACHED;
    if (job->packing == PACK_FIRST || job->packing == PACK_ONLY)
        run_pieces(team, l.panels * l.chunks * packing_parts(job), share_filters, &l);
    if (job->packing == PACK_ONLY) return true;
    if (tiles_size)
        run_pieces(team, job->blocks * shares_of_a_block(&l) * l.chunks, share_tiles, &l);
    run_pieces(team, pieces, convolve_piece, &l);
    return true;
}
