/* BatchNorm, then GELU, on the call's x. Its weight and bias are the call's first two. If the call has no `mean`, x is
 * taken as it is. */
#pragma once

#include "job.h"

enum { NORM_WEIGHT, NORM_BIAS, AFTER_NORM };

/* BN(x) = (x − mean) · scale · weight + bias. All are padded. */
typedef struct {
    const float *mean, *scale, *weight, *bias;
} NormAct;

/* In a forward pass with batch statistics, this measures them. */
NormAct new_norm_act(Job *job);

/* `slope` gets GELU's derivative, unless it has no data. Both are padded. */
void norm_act(const NormAct *norm, const Work *work, Span span, Matrix out, Matrix slope);

/* The gradient of x needs sums over the whole batch. So the first function notes each span's part in `grad_x`, and the
 * second completes it after `run_phases`. */
void norm_act_backward(const NormAct *norm, const Work *work, Span span, Matrix grad, Matrix slope);
void finish_norm_act_backward(const NormAct *norm, Job *job);
