/* Any dense convolution, as patches times filters. A 1 x 1 kernel's patches are the image. */
#include "multiply.h"
#include "pack.h"
#include "team.h"

enum { THIN = 48 /* values in a patch */, LARGE_OUTPUT = 1 << 21 /* floats */ };

typedef struct {
    const Convolution *job;
    i64 pixels, panels, taps, depth;
    i64 patch_step, patches_size, panel_size;
    bool in_place, uncached;
    float *shared;
} Layout;

static void pack_panel(const Layout *l, float *to, i64 panel) {
    const Convolution *job = l->job;
    Range filters = fixed_part(job->filters.count, job->panel, panel);
    i64 width = rounded_up(filters.count, LANES);
    i64 channels = job->input.channels;
    for (i64 k = 0; k < width; k += LANES)
        pack_taps(to + k, width, channels * width, &job->filters, filters.first + k,
                  (Range){0, channels}, l->taps);
}

static void share_panel(const void *context, i64 panel, Worker *worker) {
    (void)worker;
    const Layout *l = context;
    pack_panel(l, l->shared + panel * l->panel_size, panel);
}

static Stretch next_panel(const Layout *l, i64 panel) {
    const Convolution *job = l->job;
    i64 next = (panel + 1) % l->panels;
    if (job->packing != PACK_EACH)
        return (Stretch){l->shared + next * l->panel_size, l->panel_size};
    if (job->filters.filter_step != l->depth) return (Stretch){0};
    Range filters = fixed_part(job->filters.count, job->panel, next);
    return (Stretch){job->filters.data + filters.first * l->depth, filters.count * l->depth};
}

/* This panel's share of the next block's input, where that is used as it lies. */
static Stretch next_input(const Layout *l, i64 block, i64 panel) {
    if (!l->in_place || block + 1 == l->job->blocks) return (Stretch){0};
    Range pixels = even_part(l->pixels, l->job->blocks, block + 1);
    Range share = even_part(pixels.count, l->panels, panel);
    return (Stretch){l->job->input.data + (pixels.first + share.first) * l->patch_step,
                     share.count * l->patch_step};
}

static void add_output_lines(Lines *lines, const Layout *l, i64 piece) {
    const Convolution *job = l->job;
    if (piece == job->blocks * l->panels) return;
    Range pixels = even_part(l->pixels, job->blocks, piece / l->panels);
    Range filters = fixed_part(job->filters.count, job->panel, piece % l->panels);
    i64 step = job->filters.count;
    i64 offset = pixels.first * step + filters.first;
    if (job->finish.residual)
        add_lines(lines, job->finish.residual, offset, filters.count, pixels.count, step);
    add_lines(lines, job->output, offset, filters.count, pixels.count, step);
}

static const float *offset_or_null(const float *data, i64 offset) {
    return data ? data + offset : NULL;
}

static void convolve_piece(const void *context, i64 piece, Worker *worker) {
    const Layout *l = context;
    const Convolution *job = l->job;
    const Finish *finish = &job->finish;
    i64 block = piece / l->panels, panel = piece % l->panels;
    Range pixels = even_part(l->pixels, job->blocks, block);
    Range filters = fixed_part(job->filters.count, job->panel, panel);
    float *own_patches = worker->scratch + LINES_SIZE;
    float *own_panel = own_patches + l->patches_size;
    if (!l->in_place && worker->holds != block)
        pack_patches(own_patches, l->patch_step, &job->input, &job->window, pixels);
    worker->holds = block;
    if (job->packing == PACK_EACH) pack_panel(l, own_panel, panel);

    Lines lines = no_lines(worker->scratch);
    if (!l->uncached) add_output_lines(&lines, l, piece + 1);
    pace_lines(&lines, fetches_of(pixels.count, filters.count, l->depth));
    i64 offset = pixels.first * job->filters.count + filters.first;
    Epilogue epilogue = {
        .scale = offset_or_null(finish->scale, filters.first),
        .shift = offset_or_null(finish->shift, filters.first),
        .residual = offset_or_null(finish->residual, offset),
        .weight = 1, .low = finish->low, .high = finish->high, .uncached = l->uncached,
    };
    multiply(&(Product){
        .left = l->in_place ? job->input.data + pixels.first * l->patch_step : own_patches,
        .row_step = l->patch_step, .depth_step = 1,
        .panel = job->packing == PACK_EACH ? own_panel : l->shared + panel * l->panel_size,
        .output = job->output + offset, .output_step = job->filters.count,
        .rows = pixels.count, .columns = filters.count, .depth = l->depth, .epilogue = &epilogue,
        .ahead = {next_panel(l, panel), next_input(l, block, panel)}, .lines = &lines,
    });
    if (l->uncached) finish_uncached();
}

static bool is_its_own_patches(const Images *input, const Window *w) {
    bool pointwise = w->height == 1 && w->width == 1 && w->stride_y == 1 && w->stride_x == 1;
    bool evenly_spaced = input->row_step == input->width * input->pixel_step &&
                         input->image_step == input->height * input->row_step;
    return pointwise && !w->padding_y && !w->padding_x && evenly_spaced && !input->gate;
}

/* A thin layer with a large output. Writing past the cache saves reading each line first. */
static bool is_bound_by_writing(const Layout *l) {
    const Convolution *job = l->job;
    bool whole_lines = (uintptr_t)job->output % 64 == 0 && job->filters.count % LINE == 0 &&
                       job->panel % LINE == 0;
    bool large = l->pixels * job->filters.count >= LARGE_OUTPUT;
    return whole_lines && large && l->depth <= THIN && !job->finish.residual;
}

i64 im2col(const Convolution *job, const Team *team) {
    const Window *window = &job->window;
    Layout l = {.job = job, .taps = window->height * window->width};
    l.pixels = job->input.count * window->output_height * window->output_width;
    l.panels = parts_of(job->filters.count, job->panel);
    l.depth = l.taps * job->input.channels;
    l.in_place = is_its_own_patches(&job->input, window);
    l.uncached = is_bound_by_writing(&l);
    l.patch_step = l.in_place ? job->input.pixel_step : odd_lines(l.depth + LANES);
    l.patches_size = l.in_place ? 0 : parts_of(l.pixels, job->blocks) * l.patch_step;
    l.panel_size = packed_panel_size(job);

    i64 shared = job->packing == PACK_FIRST ? packed_size(job) : 0;
    i64 each = LINES_SIZE + l.patches_size + (job->packing == PACK_EACH ? l.panel_size : 0);
    i64 pieces = job->blocks * l.panels;
    i64 needed = shared + each * workers_for(team, pieces);
    if (needed > team->scratch_size) return needed;
    l.shared = shared ? team->scratch : job->packed;
    if (job->packing == PACK_FIRST || job->packing == PACK_ONLY)
        run_pieces(team, l.panels, share_panel, &l, 0, 0);
    if (job->packing != PACK_ONLY) run_pieces(team, pieces, convolve_piece, &l, shared, each);
    return needed;
}
