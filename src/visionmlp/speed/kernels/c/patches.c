/* A linear layer on each square patch of the map, with zeros outside it: the convolution of a stem or a transition.
 * The weight's columns are in the order (row, column, channel). A position here is one of the result's. */
#include "job.h"

enum { WEIGHT, WEIGHT_BIAS };

typedef struct {
    Packed weight;
    const float *bias;
    Buffer patches, result;
} Patches;

typedef enum { GATHER, ADD_BACK } Direction;

/* Between a span of patches, one in each row of `tile`, and a tensor of the shape of x. */
INLINE void move_patches(Direction direction, const Work *work, Span span, Matrix tile, float *tensor) {
    const Call *call = work->job->call;
    long channels = call->channels, side = call->patch_side, stride = call->stride, margin = call->margin;
    long image = work->first_image + span.first / work->job->positions;
    long i = span.first / call->out_width % call->out_height, j = span.first % call->out_width;
    for (long row = 0; row < span.count; row++) {
        long top = i * stride - margin, left = j * stride - margin, skipped = larger(-left, 0);
        long count = (smaller(side, call->width - left) - skipped) * channels;
        bool is_inside = count == side * channels && top >= 0 && top + side <= call->height;
        for (long c = is_inside ? padded(tile.columns) - LANES : 0; direction == GATHER && c < tile.columns; c += LANES) {
            store(row_of(tile, row) + c, splat(0));
        }
        for (long down = larger(-top, 0); count > 0 && down < smaller(side, call->height - top); down++) {
            float *patch = row_of(tile, row) + (down * side + skipped) * channels;
            float *map = tensor + ((image * call->height + top + down) * call->width + left + skipped) * channels;
            for (long c = 0; c < count; c += LANES) {
                Vector value = load_up_to(map + c, count - c);
                if (direction == GATHER) store_up_to(patch + c, value, count - c);
                else store_up_to(map + c, value + load_up_to(patch + c, count - c), count - c);
            }
        }
        if (++j == call->out_width) j = 0, i++;
        if (i == call->out_height) i = 0, image++;
    }
}

static void forward(const void *kernel, const Work *work) {
    const Patches *layer = kernel;
    FOR_POSITIONS(span, work) {
        Matrix patches = tile_of(layer->patches, work, span), result = tile_of(layer->result, work, span);
        move_patches(GATHER, work, span, patches, (float *)work->job->call->x);
        multiply_packed(result, patches, layer->weight, BIAS(layer->bias));
        write_result(work, span, result);
    }
}

static void backward(const void *kernel, const Work *work) {
    const Patches *layer = kernel;
    const Call *call = work->job->call;
    long size = call->height * call->width * call->channels;
    if (call->grad_x) memset(call->grad_x + work->first_image * size, 0, work->images * size * sizeof(float));
    FOR_POSITIONS(span, work) {
        Matrix patches = tile_of(layer->patches, work, span);
        Matrix grad = read_gradient(work, span, tile_of(layer->result, work, span));
        move_patches(GATHER, work, span, patches, (float *)call->x);
        add_linear_gradients(gradient_of(work, WEIGHT), gradient_of(work, WEIGHT_BIAS), grad, patches);
        if (!call->grad_x) continue;
        multiply_packed(patches, grad, layer->weight, NOTHING);
        move_patches(ADD_BACK, work, span, patches, call->grad_x);
    }
}

EXPORT bool patches_forward(const Call *call) {
    long values = call->patch_side * call->patch_side * call->channels;
    Job job = begin_job(call);
    Patches layer = {
        .weight = forward_weight(&job, WEIGHT, call->outputs, values),
        .bias = call->weights[WEIGHT_BIAS] ? padded_copy(&job, call->weights[WEIGHT_BIAS], call->outputs) : NULL,
        .patches = new_tile(&job, values),
        .result = new_tile(&job, call->outputs),
    };
    run_phases(&job, &layer, (Phase[]){forward, NULL});
    return end_job(&job);
}

EXPORT bool patches_backward(const Call *call) {
    long values = call->patch_side * call->patch_side * call->channels;
    Job job = begin_job(call);
    job.shares_group = false; /* Patches may overlap, so only one thread may add to an image's gradient. */
    Patches layer = {
        .weight = backward_weight(&job, WEIGHT, call->outputs, values),
        .patches = new_tile(&job, values),
        .result = new_tile(&job, call->outputs),
    };
    new_gradient(&job, WEIGHT, call->outputs, values);
    new_gradient(&job, WEIGHT_BIAS, 1, call->outputs);
    run_phases(&job, &layer, (Phase[]){backward, NULL});
    return end_job(&job);
}
