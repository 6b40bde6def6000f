/* fuse([U ; along_width(U) ; along_height(U)]), where U = GELU(BN(x)) or x. Saves nothing: the two mixes are cheaper to
 * compute again than to read from memory. */
#include "norm_act.h"

enum { WIDTH = AFTER_NORM, WIDTH_BIAS, HEIGHT, HEIGHT_BIAS, FUSE };
enum { ACTIVE, ROWS, COLUMNS, THIRDS };

typedef struct {
    NormAct norm;
    Packed fuse[THIRDS];
    /* The padding of the two mixes holds their bias. The backward pass overwrites each mix with its gradient. */
    Buffer maps[THIRDS];
    Buffer result, slope, grad_active;
} SparseMLP;

/* `count` matrices, `step` floats apart, in which each row is one position of a line. */
typedef struct {
    Matrix first;
    long count, step;
} Lines;

INLINE Matrix line_of(Lines lines, long index) {
    lines.first.data += index * lines.step;
    return lines.first;
}

/* This thread's share of a map's rows, or of its columns. All columns of an image make one wide matrix. */
static Lines lines_of(Buffer buffer, const Work *work, int axis) {
    const Call *call = work->job->call;
    Matrix map = own(buffer, work);
    long row_size = call->width * map.row_step;
    if (axis == WIDTH) {
        Span rows = share_of(work, work->images * call->height);
        return (Lines){rows_of(map, rows.first * call->width, call->width), rows.count, row_size};
    }
    Span vectors = share_of(work, row_size / LANES);
    Matrix image = columns_of(dense(map.data, call->height, row_size), vectors.first * LANES, vectors.count * LANES);
    return (Lines){image, work->images, call->height * row_size};
}

static void mix(const SparseMLP *mlp, const Work *work, int axis, int third) {
    const Call *call = work->job->call;
    Lines active = lines_of(mlp->maps[ACTIVE], work, axis), mixed = lines_of(mlp->maps[third], work, axis);
    Matrix weight = dense(call->weights[axis], active.first.rows, active.first.rows);
    for (long line = 0; line < active.count; line++) {
        multiply(line_of(mixed, line), weight, line_of(active, line), (Addend){.row_bias = call->weights[axis + 1]});
    }
}

static void mix_backward(const SparseMLP *mlp, const Work *work, int axis, int third) {
    Lines active = lines_of(mlp->maps[ACTIVE], work, axis), grad = lines_of(mlp->maps[third], work, axis);
    Lines grad_active = lines_of(mlp->grad_active, work, axis);
    if (!grad.count) return;
    Matrix weight = dense(work->job->call->weights[axis], active.first.rows, active.first.rows);
    for (long line = 0; line < grad.count; line++) {
        multiply(line_of(grad_active, line), transposed(weight), line_of(grad, line), ACCUMULATE);
    }
    add_dot_products(gradient_of(work, axis), grad.first, active.first, grad.count, grad.step);
    add_row_sums(gradient_of(work, axis + 1), grad.first, grad.count, grad.step, work->job->has_long_sums);
}

static void activate(const void *kernel, const Work *work) {
    const SparseMLP *mlp = kernel;
    FOR_POSITIONS(span, work) {
        Matrix slope = work->job->call->grad ? part_of(mlp->slope, work, span) : (Matrix){0};
        norm_act(&mlp->norm, work, span, part_of(mlp->maps[ACTIVE], work, span), slope);
    }
}

static void mix_both(const void *kernel, const Work *work) {
    mix(kernel, work, WIDTH, ROWS);
    mix(kernel, work, HEIGHT, COLUMNS);
}

static void fuse(const void *kernel, const Work *work) {
    const SparseMLP *mlp = kernel;
    FOR_POSITIONS(span, work) {
        Matrix result = tile_of(mlp->result, work, span), columns = part_of(mlp->maps[COLUMNS], work, span);
        if (work->parts > 1) fetch_during_products(columns.data, columns.rows * columns.row_step);
        for (int third = 0; third < THIRDS; third++) {
            Matrix input = part_of(mlp->maps[third], work, span);
            multiply_packed(result, input, mlp->fuse[third], third ? ACCUMULATE : NOTHING);
        }
        write_result(work, span, result);
    }
}

static void fuse_backward(const void *kernel, const Work *work) {
    const SparseMLP *mlp = kernel;
    long channels = work->job->call->channels;
    Matrix grad_weight = gradient_of(work, FUSE);
    FOR_POSITIONS(span, work) {
        Matrix grad = read_gradient(work, span, tile_of(mlp->result, work, span));
        for (int third = 0; third < THIRDS; third++) {
            Matrix input = part_of(mlp->maps[third], work, span);
            if (grad_weight.data) {
                /* A row of the weight counts as three rows here, so that each third is padded. */
                Matrix every_third = {row_of(grad_weight, third), channels, channels, THIRDS * grad_weight.row_step, 1};
                multiply(every_third, transposed(grad), input, ACCUMULATE);
            }
            Matrix grad_input = third == ACTIVE ? part_of(mlp->grad_active, work, span) : input;
            multiply_packed(grad_input, grad, mlp->fuse[third], NOTHING);
        }
    }
}

static void rows_backward(const void *kernel, const Work *work) { mix_backward(kernel, work, WIDTH, ROWS); }
static void columns_backward(const void *kernel, const Work *work) { mix_backward(kernel, work, HEIGHT, COLUMNS); }

static void activate_backward(const void *kernel, const Work *work) {
    const SparseMLP *mlp = kernel;
    FOR_POSITIONS(span, work) {
        Matrix grad = part_of(mlp->grad_active, work, span), slope = part_of(mlp->slope, work, span);
        norm_act_backward(&mlp->norm, work, span, grad, slope);
    }
}

static SparseMLP new_sparse_mlp(Job *job) {
    SparseMLP mlp = {.norm = new_norm_act(job), .result = new_tile(job, job->call->channels)};
    for (int third = 0; third < THIRDS; third++) mlp.maps[third] = new_map(job, job->call->channels);
    return mlp;
}

EXPORT bool sparse_mlp_forward(const Call *call) {
    Job job = begin_job(call);
    SparseMLP mlp = new_sparse_mlp(&job);
    Packed whole = forward_weight(&job, FUSE, call->channels, THIRDS * call->channels);
    for (int third = 0; third < THIRDS; third++) {
        mlp.fuse[third] = whole;
        mlp.fuse[third].first_row = third * call->channels;
    }
    run_phases(&job, &mlp, (Phase[]){activate, mix_both, fuse, NULL});
    return end_job(&job);
}

EXPORT bool sparse_mlp_backward(const Call *call) {
    long channels = call->channels;
    Job job = begin_job(call);
    SparseMLP mlp = new_sparse_mlp(&job);
    Matrix whole = dense(call->weights[FUSE], channels, THIRDS * channels);
    for (int third = 0; third < THIRDS; third++) {
        mlp.fuse[third] = packed_copy(&job, columns_of(whole, third * channels, channels));
    }
    mlp.slope = new_map(&job, channels);
    mlp.grad_active = new_map(&job, channels);
    new_gradient(&job, WIDTH, call->width, call->width);
    new_gradient(&job, WIDTH_BIAS, 1, call->width);
    new_gradient(&job, HEIGHT, call->height, call->height);
    new_gradient(&job, HEIGHT_BIAS, 1, call->height);
    new_gradient(&job, FUSE, THIRDS * channels, channels);
    Phase phases[] = {activate, mix_both, fuse_backward, rows_backward, columns_backward, activate_backward, NULL};
    run_phases(&job, &mlp, phases);
    finish_norm_act_backward(&mlp.norm, &job);
    return end_job(&job);
}
