/* Batched matrix products. A piece is a block of one matrix's rows, times all its columns. */
#include "multiply.h"
#include "pack.h"
#include "team.h"

/* The whole of the next matrix, if it lies in one stretch. */
static Stretch next_matrix(const Matrices *matrices, i64 matrix, i64 count, i64 size) {
    if (matrix + 1 == count || matrices->matrix_step != size) return (Stretch){0};
    return (Stretch){matrices->data + (matrix + 1) * size, size};
}

static void multiply_piece(const void *context, i64 piece, Worker *worker) {
    const Products *job = context;
    const Matrices *left = &job->left, *right = &job->right;
    i64 matrix = piece / job->blocks;
    Range rows = even_part(job->rows, job->blocks, piece % job->blocks);
    for (i64 first = 0; first < job->columns; first += PANEL) {
        i64 columns = smaller(PANEL, job->columns - first);
        i64 width = rounded_up(columns, LANES);
        const float *from = right->data + matrix * right->matrix_step + first * right->column_step;
        for (i64 c = 0; c < width; c += LANES)
            pack_vectors(worker->scratch + c, width, from + c * right->column_step, right->row_step,
                         right->column_step, smaller(LANES, columns - c), job->depth);
        float *output = job->output + (matrix * job->rows + rows.first) * job->columns + first;
        float scale[PANEL];
        for (i64 c = 0; c < PANEL; c++) scale[c] = job->alpha;
        Epilogue epilogue = {
            .scale = scale, .residual = job->beta == 0 ? NULL : output, .weight = job->beta,
            .low = -__builtin_inff(), .high = __builtin_inff(),
        };
        Product product = {
            .left = left->data + matrix * left->matrix_step + rows.first * left->row_step,
            .row_step = left->row_step, .depth_step = left->column_step, .panel = worker->scratch,
            .output = output, .output_step = job->columns,
            .rows = rows.count, .columns = columns, .depth = job->depth, .epilogue = &epilogue,
        };
        if (job->blocks == 1 && first + PANEL >= job->columns) {
            product.ahead[0] = next_matrix(left, matrix, job->count, job->rows * job->depth);
            product.ahead[1] = next_matrix(right, matrix, job->count, job->depth * job->columns);
        }
        multiply(&product);
    }
}

i64 products(const Products *job, const Team *team) {
    i64 pieces = job->count * job->blocks;
    i64 each = job->depth * PANEL;
    i64 needed = each * workers_for(team, pieces);
    if (needed <= team->scratch_size) run_pieces(team, pieces, multiply_piece, job, 0, each);
    return needed;
}
