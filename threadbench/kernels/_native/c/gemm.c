/* The matrix product's two entries: for matrices, and for a convolution's patches and filters. */
#include "gemm.h"

static bool run(const Multiplication *m, Team *team) {
    return has_few_rows(m) ? multiply_few_rows(m, team) : multiply_in_blocks(m, team);
}

bool gemm(const Gemm *job, Team *team) {
    Multiplication m = {
        .left = job->left,
        .right = job->right,
        .output = job->output,
        .outer = job->outer,
        .inner = job->inner,
        .rows = job->rows,
        .columns = job->columns,
        .depth = job->depth,
        .finish = &job->finish,
        .formula = &job->formula,
    };
    return run(&m, team);
}

static bool is_its_own_patches(const Images *input, const Window *w) {
    bool pointwise = w->height == 1 && w->width == 1 && w->stride_y == 1 && w->stride_x == 1;
    bool is_unpadded = !w->padding_y && !w->padding_x && w->output_height == input->height &&
                       w->output_width == input->width;
    bool evenly_spaced = input->row_stride == input->width * input->pixel_stride &&
                         input->image_stride == input->height * input->row_stride;
    return pointwise && is_unpadded && evenly_spaced && !input->gate;
}

bool im2col(const Im2col *job, Team *team) {
    const Window *w = &job->window;
    Multiplication m = {
        .left = {(void *)job->input.data, FLOAT32, 0, 0, job->input.pixel_stride, 1},
        .right = {(void *)job->filters.data, FLOAT32, 0, 0, job->filters.channel_stride,
                  job->filters.filter_stride},
        .output = job->output,
        .outer = 1,
        .inner = 1,
        .rows = job->input.count * w->output_height * w->output_width,
        .columns = job->filters.count,
        .depth = w->height * w->width * job->input.channels,
        .finish = &job->finish,
        .formula = &job->formula,
        .convolution = is_its_own_patches(&job->input, w) ? NULL : job,
    };
    return run(&m, team);
}
