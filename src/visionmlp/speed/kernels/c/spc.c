/* fuse(shift(reduce(U))) with zero padding, where U = GELU(BN(x)) or x. Saves the input of `fuse`. */
#include "norm_act.h"

enum { REDUCE = AFTER_NORM, REDUCE_BIAS, FUSE, FUSE_BIAS };

typedef struct {
    NormAct norm;
    Packed reduce, fuse;
    const float *fuse_bias;
    Buffer unshifted; /* a map: what `reduce` gave, or in the backward pass the gradient of what `fuse` took */
    Buffer active, shifted, result, slope;
} SPC;

/* Gives each direction's channels those of the neighbour at sign · offset, plus `bias` if there is one. */
static void shift(const Work *work, Span span, Matrix out, Matrix map, long sign, const float *bias) {
    const Call *call = work->job->call;
    long height = call->height, width = call->width, run = call->hidden / call->directions;
    long i = span.first / width % height, j = span.first % width;
    for (long row = 0, count; row < span.count; row += count, j = 0, i = (i + 1) % height) {
        count = smaller(width - j, span.count - row); /* as far as the end of the map's row */
        for (long direction = 0; direction < call->directions; direction++) {
            long down = sign * call->offsets[direction][0], across = sign * call->offsets[direction][1];
            /* Those from `first` to `end` have their neighbour within the map. */
            long first = -across - j, end = 0 <= i + down && i + down < height ? first + width : first;
            long source = span.first + row + down * width + across;
            for (long c = direction * run, left = run; left > 0; c += LANES, left -= LANES) {
                Vector border = bias ? load_up_to(bias + c, left) : splat(0);
                for (long k = 0; k < count; k++) {
                    Vector value = border;
                    if (first <= k && k < end) value += load_up_to(row_of(map, source + k) + c, left);
                    store_up_to(row_of(out, row + k) + c, value, left);
                }
            }
        }
    }
}

static void reduce(const void *kernel, const Work *work) {
    const SPC *spc = kernel;
    FOR_POSITIONS(span, work) {
        Matrix active = tile_of(spc->active, work, span);
        norm_act(&spc->norm, work, span, active, (Matrix){0});
        multiply_packed(part_of(spc->unshifted, work, span), active, spc->reduce, NOTHING);
    }
}

static void shift_and_fuse(const void *kernel, const Work *work) {
    const SPC *spc = kernel;
    const Call *call = work->job->call;
    FOR_POSITIONS(span, work) {
        Matrix shifted = tile_of(spc->shifted, work, span), result = tile_of(spc->result, work, span);
        shift(work, span, shifted, own(spc->unshifted, work), 1, call->weights[REDUCE_BIAS]);
        if (call->saved[0]) copy_out(in_tensor(call->saved[0], call->hidden, work, span), shifted);
        multiply_packed(result, shifted, spc->fuse, BIAS(spc->fuse_bias));
        write_result(work, span, result);
    }
}

static void fuse_backward(const void *kernel, const Work *work) {
    const SPC *spc = kernel;
    const Call *call = work->job->call;
    FOR_POSITIONS(span, work) {
        Matrix shifted = tile_of(spc->shifted, work, span), grad_shifted = part_of(spc->unshifted, work, span);
        Matrix grad = read_gradient(work, span, tile_of(spc->result, work, span));
        copy_in(shifted, in_tensor(call->saved[0], call->hidden, work, span));
        add_linear_gradients(gradient_of(work, FUSE), gradient_of(work, FUSE_BIAS), grad, shifted);
        multiply_packed(grad_shifted, grad, spc->fuse, NOTHING);
        add_column_sums(gradient_of(work, REDUCE_BIAS), grad_shifted);
    }
}

static void shift_and_reduce_backward(const void *kernel, const Work *work) {
    const SPC *spc = kernel;
    FOR_POSITIONS(span, work) {
        Matrix grad_reduced = tile_of(spc->shifted, work, span);
        Matrix active = tile_of(spc->active, work, span), slope = tile_of(spc->slope, work, span);
        shift(work, span, grad_reduced, own(spc->unshifted, work), -1, NULL);
        norm_act(&spc->norm, work, span, active, slope);
        add_linear_gradients(gradient_of(work, REDUCE), (Matrix){0}, grad_reduced, active);
        Matrix grad_active = active;
        multiply_packed(grad_active, grad_reduced, spc->reduce, NOTHING);
        norm_act_backward(&spc->norm, work, span, grad_active, slope);
    }
}

static SPC new_spc(Job *job) {
    const Call *call = job->call;
    return (SPC){
        .norm = new_norm_act(job),
        .unshifted = new_map(job, call->hidden),
        .active = new_tile(job, call->channels),
        .shifted = new_tile(job, call->hidden),
        .result = new_tile(job, call->outputs),
    };
}

EXPORT bool spc_forward(const Call *call) {
    Job job = begin_job(call);
    SPC spc = new_spc(&job);
    spc.reduce = forward_weight(&job, REDUCE, call->hidden, call->channels);
    spc.fuse = forward_weight(&job, FUSE, call->outputs, call->hidden);
    spc.fuse_bias = padded_copy(&job, call->weights[FUSE_BIAS], call->outputs);
    run_phases(&job, &spc, (Phase[]){reduce, shift_and_fuse, NULL});
    return end_job(&job);
}

EXPORT bool spc_backward(const Call *call) {
    Job job = begin_job(call);
    SPC spc = new_spc(&job);
    spc.reduce = backward_weight(&job, REDUCE, call->hidden, call->channels);
    spc.fuse = backward_weight(&job, FUSE, call->outputs, call->hidden);
    spc.slope = new_tile(&job, call->channels);
    new_gradient(&job, REDUCE, call->hidden, call->channels);
    new_gradient(&job, REDUCE_BIAS, 1, call->hidden);
    new_gradient(&job, FUSE, call->outputs, call->hidden);
    new_gradient(&job, FUSE_BIAS, 1, call->outputs);
    run_phases(&job, &spc, (Phase[]){fuse_backward, shift_and_reduce_backward, NULL});
    finish_norm_act_backward(&spc.norm, &job);
    return end_job(&job);
}
