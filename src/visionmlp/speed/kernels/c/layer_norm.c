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
void layer_norm(const LayerNorm *norm, const Work *work, Matrix out, Matrix x) {
    long channels = x.columns;
    Matrix unit = own(norm->unit, work);
    float means[MOST_TILE_ROWS], *scales = own(norm->scales, work).data, eps = norm->eps;
    for (long row = 0; row < x.rows; row++) {
        Vector sum = {0};
        for (long c = 0; c < channels; c += LANES) sum += load_up_to(row_of(x, row) + c, channels - c);
        means[row] = total(sum);
    }
    for (long row = 0; row < x.rows; row++) means[row] /= channels;
    for (long row = 0; row < x.rows; row++) {
        Vector squares = {0};
        for (long c = 0; c < channels; c += LANES) {
            Vector centred = only(load_up_to(row_of(x, row) + c, channels - c) - means[row], channels - c);
            store(row_of(unit, row) + c, centred);
            squares += centred * centred;
        }
        scales[row] = total(squares);
    }
    for (long row = 0; row < x.rows; row++) scales[row] = 1 / sqrtf(scales[row] / channels + eps);
    for (long c = 0; c < channels; c += LANES) {
        Vector weight = load(norm->weight + c), bias = load(norm->bias + c);
        for (long row = 0; row < x.rows; row++) {
            Vector value = load(row_of(unit, row) + c) * scales[row];
            store(row_of(unit, row) + c, value);
            store(row_of(out, row) + c, value * weight + bias);
        }
    }
}

/* With g = grad · weight:  grad_x = (g − mean(g) − unit · mean(g · unit)) / deviation. */
void layer_norm_backward(const LayerNorm *norm, const Work *work, Matrix grad) {
    long channels = grad.columns;
    Matrix unit = own(norm->unit, work);
    const float *scales = own(norm->scales, work).data, *weights = norm->weight;
    add_column_products(gradient_of(work, norm->index), grad, unit);
    add_column_sums(gradient_of(work, norm->index + 1), grad);
    float means[MOST_TILE_ROWS], slopes[MOST_TILE_ROWS], fraction = 1.0f / channels;
    for (long row = 0; row < grad.rows; row++) {
        Vector sum = {0}, products = {0};
        for (long c = 0; c < channels; c += LANES) {
            Vector g = load(row_of(grad, row) + c) * load(weights + c);
            sum += g;
            products += g * load(row_of(unit, row) + c);
        }
        means[row] = total(sum) * fraction;
        slopes[row] = total(products) * fraction;
    }
    for (long c = 0; c < channels; c += LANES) {
        Vector weight = load(weights + c);
        for (long row = 0; row < grad.rows; row++) {
            Vector rest = load(row_of(grad, row) + c) * weight - means[row] - load(row_of(unit, row) + c) * slopes[row];
            store(row_of(grad, row) + c, only(rest * scales[row], channels - c));
        }
    }
}
