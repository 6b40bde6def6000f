/* LayerNorm over the rows of a tile. */
#pragma once

#include "job.h"

typedef struct {
    int index; /* of its weight, which its bias follows */
    float eps;
    const float *weight, *bias;
    Buffer unit;   /* the latest tile with a mean of 0 and a variance of 1 */
    Buffer scales; /* 1 / the deviation of each of its rows */
} LayerNorm;

LayerNorm new_layer_norm(Job *job, int index, float eps, long channels);
/* `out` is padded, and may be `x`. */
void layer_norm(const LayerNorm *norm, const Work *work, Matrix out, Matrix x);
/* Turns the gradient of the latest tile's result into that of its input, and adds to those of the weights. */
void layer_norm_backward(const LayerNorm *norm, const Work *work, Matrix grad);
