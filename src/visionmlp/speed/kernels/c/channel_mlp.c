/* fc2(GELU(fc1(LN(x)))). Saves fc1's result. */
#include "layer_norm.h"

enum { NORM, FC1 = 2, FC1_BIAS, FC2, FC2_BIAS };

typedef struct {
    LayerNorm norm;
    Packed fc1, fc2;
    const float *fc1_bias, *fc2_bias;
    Buffer normed, hidden, grad, grad_hidden;
} ChannelMLP;

static void forward(const void *kernel, const Work *work) {
    const ChannelMLP *mlp = kernel;
    const Call *call = work->job->call;
    long width = call->hidden;
    FOR_POSITIONS(span, work) {
        Matrix normed = tile_of(mlp->normed, work, span), hidden = tile_of(mlp->hidden, work, span);
        layer_norm(&mlp->norm, work, normed, in_tensor(call->x, call->channels, work, span));
        multiply_packed(hidden, normed, mlp->fc1, BIAS(mlp->fc1_bias));
        float *saved = call->saved[0] ? in_tensor(call->saved[0], width, work, span).data : NULL;
        for (long row = 0; row < span.count; row++) {
            for (long c = 0; c < width; c += LANES) {
                Vector z = load(row_of(hidden, row) + c);
                if (saved) store_up_to(saved + row * width + c, z, width - c);
                store(row_of(hidden, row) + c, gelu(z));
            }
        }
        Matrix result = normed;
        multiply_packed(result, hidden, mlp->fc2, BIAS(mlp->fc2_bias));
        write_result(work, span, result);
    }
}

static void backward(const void *kernel, const Work *work) {
    const ChannelMLP *mlp = kernel;
    const Call *call = work->job->call;
    long width = call->hidden;
    FOR_POSITIONS(span, work) {
        Matrix normed = tile_of(mlp->normed, work, span), hidden = tile_of(mlp->hidden, work, span);
        Matrix spare = tile_of(mlp->grad, work, span), grad_hidden = tile_of(mlp->grad_hidden, work, span);
        Matrix saved = in_tensor(call->saved[0], width, work, span);
        Matrix grad = read_gradient(work, span, spare);
        multiply_packed(grad_hidden, grad, mlp->fc2, NOTHING);
        for (long row = 0; row < span.count; row++) {
            for (long c = 0; c < width; c += LANES) {
                Vector z = load_up_to(row_of(saved, row) + c, width - c), active = gelu(z), slope = gelu_slope(z);
                store(row_of(hidden, row) + c, active);
                store(row_of(grad_hidden, row) + c, load(row_of(grad_hidden, row) + c) * slope);
            }
        }
        add_linear_gradients(gradient_of(work, FC2), gradient_of(work, FC2_BIAS), grad, hidden);
        layer_norm(&mlp->norm, work, normed, in_tensor(call->x, call->channels, work, span));
        add_linear_gradients(gradient_of(work, FC1), gradient_of(work, FC1_BIAS), grad_hidden, normed);
        Matrix grad_normed = normed;
        multiply_packed(grad_normed, grad_hidden, mlp->fc1, NOTHING);
        layer_norm_backward(&mlp->norm, work, grad_normed);
        write_gradient(work, span, grad_normed);
    }
}

static ChannelMLP new_channel_mlp(Job *job) {
    const Call *call = job->call;
    return (ChannelMLP){
        .norm = new_layer_norm(job, NORM, call->eps[0], call->channels),
        .normed = new_tile(job, call->channels),
        .hidden = new_tile(job, call->hidden),
    };
}

EXPORT bool channel_mlp_forward(const Call *call) {
    Job job = begin_job(call);
    ChannelMLP mlp = new_channel_mlp(&job);
    mlp.fc1 = forward_weight(&job, FC1, call->hidden, call->channels);
    mlp.fc2 = forward_weight(&job, FC2, call->channels, call->hidden);
    mlp.fc1_bias = padded_copy(&job, call->weights[FC1_BIAS], call->hidden);
    mlp.fc2_bias = padded_copy(&job, call->weights[FC2_BIAS], call->channels);
    run_phases(&job, &mlp, (Phase[]){forward, NULL});
    return end_job(&job);
}

EXPORT bool channel_mlp_backward(const Call *call) {
    Job job = begin_job(call);
    ChannelMLP mlp = new_channel_mlp(&job);
    mlp.fc1 = backward_weight(&job, FC1, call->hidden, call->channels);
    mlp.fc2 = backward_weight(&job, FC2, call->channels, call->hidden);
    mlp.grad = new_tile(&job, call->channels);
    mlp.grad_hidden = new_tile(&job, call->hidden);
    new_gradient(&job, FC1, call->hidden, call->channels);
    new_gradient(&job, FC1_BIAS, 1, call->hidden);
    new_gradient(&job, FC2, call->channels, call->hidden);
    new_gradient(&job, FC2_BIAS, 1, call->channels);
    run_phases(&job, &mlp, (Phase[]){backward, NULL});
    return end_job(&job);
}
