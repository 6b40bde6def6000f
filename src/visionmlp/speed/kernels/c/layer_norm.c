#include "layer_norm.h"

#include <math.h>

LayerNorm new_layer_norm(Job *job, int index, float eps, long channels) {
    new_gradient(job, index, 1, channels);
    new_gradient(job, index + 1, 1, channels);
    return (LayerNorm){
        .index = index,
        .eps = eps,
        .weight = padded_copy(job, job->call->weights[index], channels),
        .bias = padded_copy(job, job->call->weights[index + 1], channels),
        .unit = new_tile(job, channels),
        .scales = new_buffer(job, 1, job->tile_rows),
    };
}

/* Each step has its own loop over the rows, so that the processor need not wait for one row's sum or root. */
INLINE void forward(long channels, const LayerNorm *norm, const Work *work, Matrix out, Matrix x) {
    Matrix unit = own(norm->unit, work);
    const float *weight = norm->weight, *bias = norm->bias;
    float means[MOST_TILE_ROWS], *scales = own(norm->scales, work).data, eps = norm->eps;
    bool has_backward = work->job->call->grad;
    for (long row = 0; row < x.rows; row++) {
        Vector sum = load_up_to(row_of(x, row), channels);
        for (long c = LANES; c < channels; c += LANES) sum += load_up_to(row_of(x, row) + c, channels - c);
        means[row] = total(sum);
    }
    for (long row = 0; row < x.rows; row++) means[row] /= channels;
    for (long row = 0; row < x.rows; row++) {
        Vector squares = {0};
        for (long c = 0; c < channels; c += LANES) {
            Vector centred = only(load_up_to(row_of(x, row) + c, channels - c) - means[row], channels - c);
            squares += centred * centred;
        }
        scales[row] = total(squares);
    }
    for (long row = 0; row < x.rows; row++) scales[row] = 1 / sqrtf(scales[row] / channels + eps);
    for (long row = 0; row < x.rows; row++) {
        float mean = means[row], scale = scales[row];
        for (long c = 0; c < channels; c += LANES) {
            Vector value = only((load_up_to(row_of(x, row) + c, channels - c) - mean) * scale, channels - c);
            if (has_backward) store(row_of(unit, row) + c, value);
            store(row_of(out, row) + c, value * load(weight + c) + load(bias + c));
        }
    }
}

/* With g = grad · weight:  grad_x = (g − mean(g) − unit · mean(g · unit)) / deviation. */
INLINE void backward(long channels, const LayerNorm *norm, const Work *work, Matrix grad) {
    Matrix unit = own(norm->unit, work);
    const float *scales = own(norm->scales, work).data, *weight = norm->weight;
    add_column_products(gradient_of(work, norm->index), grad, unit);
    add_column_sums(gradient_of(work, norm->index + 1), grad);
    float means[MOST_TILE_ROWS], slopes[MOST_TILE_ROWS], fraction = 1.0f / channels;
    for (long row = 0; row < grad.rows; row++) {
        Vector sum = {0}, products = {0};
        for (long c = 0; c < channels; c += LANES) {
            Vector g = load(row_of(grad, row) + c) * load(weight + c);
            sum += g;
            products += g * load(row_of(unit, row) + c);
        }
        means[row] = total(sum) * fraction;
        slopes[row] = total(products) * fraction;
    }
    for (long row = 0; row < grad.rows; row++) {
        float mean = means[row], slope = slopes[row], scale = scales[row];
        for (long c = 0; c < channels; c += LANES) {
            Vector rest = load(row_of(grad, row) + c) * load(weight + c) - mean - load(row_of(unit, row) + c) * slope;
            store(row_of(grad, row) + c, only(rest * scale, channels - c));
        }
    }
}

void layer_norm(const LayerNorm *norm, const Work *work, Matrix out, Matrix x) {
    WITH_WIDTH(x.columns, forward, norm, work, out, x);
}

void layer_norm_backward(const LayerNorm *norm, const Work *work, Matrix grad) {
    WITH_WIDTH(grad.columns, backward, norm, work, grad);
}
