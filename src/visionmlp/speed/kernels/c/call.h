/* What Python gives a kernel. library.py declares the same fields in the same order.
 *
 * Every kernel computes  out = base + keep · branch(x),  or its gradients, and returns false if memory ran out.
 * Tensors are contiguous float32, and maps are (images, height, width, channels). */
#pragma once

#include <stdbool.h>

#define EXPORT __attribute__((visibility("default")))

enum { MOST_WEIGHTS = 14 };

/* The signature of GOMP_parallel. */
typedef void (*OpenMP)(void (*function)(void *), void *data, unsigned threads, unsigned flags);

typedef struct {
    long images, height, width, channels; /* of x */
    long out_height, out_width, outputs;  /* of `out` */
    long hidden;                /* the channels between two layers */
    long patch_side, stride, margin, pool; /* a convolution's */
    long segment;               /* MedMLP's */
    long directions;            /* SPC's */
    long offsets[9][2];         /* (down, across) for each direction */
    float eps[3];               /* of each norm, in the order of their weights */
    bool is_packed;             /* whether the linear layers' weights come from `pack_weight` */
    bool uses_batch_statistics; /* if so, the forward pass writes `mean` and `variance` */
    bool in_bf16;               /* whether the factors of large products are rounded to bfloat16 */
    long threads;
    OpenMP openmp; /* may be null */

    const float *x;
    const float *base; /* may be null, or x itself; only then is its gradient added to `grad_x` */
    const float *keep; /* stochastic depth's factor for each image; may be null */
    float *mean, *variance;
    float *out;
    float *saved[2]; /* for the backward pass; null if there will be none */
    long saved_floats[2]; /* of one image */
    const float *weights[MOST_WEIGHTS];

    const float *grad;
    float *grad_x; /* a convolution's may be null */
    float *grad_weights[MOST_WEIGHTS]; /* null for a frozen weight */
} Call;
