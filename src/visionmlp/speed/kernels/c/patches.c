/* A linear layer on each square patch of the map, with zeros outside it: the convolution of a stem or a transition. The
 * weight's columns are in the order (row, column, channel).
 *
 * With a `pool` above 1, each result is the largest in a window of pool × pool patches, and which one that was is
 * saved. */
#include "job.h"

enum { WEIGHT, WEIGHT_BIAS };

typedef struct {
    Packed weight;
    const float *bias;
    Buffer patches, result, candidate, winners;
} Patches;

typedef enum { GATHER, ADD_BACK } Direction;

/* Between one patch and the part of it that lies within an image. */
INLINE void move_patch(Direction direction, const Call *call, float *patch, float *image, long top, long left) {
    long channels = call->channels, side = call->patch_side, values = side * side * channels;
    long first_row = larger(-top, 0), end_row = smaller(side, call->height - top), skipped = larger(-left, 0);
    long count = (smaller(side, call->width - left) - skipped) * channels;
    if (direction == GATHER) {
        bool is_whole = count > 0 && (end_row - first_row) * count == values;
        for (long c = is_whole ? padded(values) - LANES : 0; c < values; c += LANES) store(patch + c, splat(0));
    }
    for (long row = first_row; count > 0 && row < end_row; row++) {
        float *in_patch = patch + (row * side + skipped) * channels;
        float *in_image = image + ((top + row) * call->width + left + skipped) * channels;
        for (long c = 0; c < count; c += LANES) {
            Vector value = load_up_to(in_image + c, count - c);
            if (direction == GATHER) store_up_to(in_patch + c, value, count - c);
            else store_up_to(in_image + c, value + load_up_to(in_patch + c, count - c), count - c);
        }
    }
}

/* The same as `move_patch` for a patch that lies wholly within an image, from its first value on. */
INLINE void gather_whole(const Call *call, float *patch, const float *corner) {
    long count = call->patch_side * call->channels;
    store(patch + padded(call->patch_side * count) - LANES, splat(0));
    for (long row = 0; row < call->patch_side; row++, patch += count, corner += call->width * call->channels) {
        for (long c = 0; c < count; c += LANES) store_up_to(patch + c, load_up_to(corner + c, count - c), count - c);
    }
}

/* The patch at `place` in each window of a span, one in each row of `tile`. `tensor` has the shape of x. */
INLINE void move_patches(Direction direction, const Work *work, Span span, long place, Matrix tile, float *tensor) {
    const Call call = *work->job->call;
    long size = call.height * call.width * call.channels, down = place / call.pool, across = place % call.pool;
    long i = span.first / call.out_width % call.out_height, j = span.first % call.out_width;
    float *image = tensor + (work->first_image + span.first / work->job->positions) * size;
    for (long row = 0; row < span.count; row++) {
        long top = i * call.stride, left = j * call.stride;
        if (call.pool > 1) {
            /* A window that reaches past the edge repeats an earlier patch, which cannot win again. */
            top = smaller(i * call.pool + down, call.height - 1);
            left = smaller(j * call.pool + across, call.width - 1);
        }
        top -= call.margin, left -= call.margin;
        bool is_whole = smaller(top, left) >= 0 && smaller(call.height - top, call.width - left) >= call.patch_side;
        if (direction == GATHER && is_whole) {
            gather_whole(&call, row_of(tile, row), image + (top * call.width + left) * call.channels);
        } else {
            move_patch(direction, &call, row_of(tile, row), image, top, left);
        }
        if (++j == call.out_width) j = 0, i++;
        if (i == call.out_height) i = 0, image += size;
    }
}

/* As in PyTorch, the first of equal values wins, and NaN beats any number. */
static void keep_largest(Matrix largest, Matrix winners, Matrix candidate, long place) {
    for (long row = 0; row < largest.rows; row++) {
        for (long c = 0; c < largest.columns; c += LANES) {
            Vector value = load(row_of(candidate, row) + c), best = load(row_of(largest, row) + c);
            Vector winner = place > 1 ? load(row_of(winners, row) + c) : splat(0);
            Mask wins = (value > best) | (value != value);
            store(row_of(largest, row) + c, choose(wins, value, best));
            store(row_of(winners, row) + c, choose(wins, splat(place), winner));
        }
    }
}

static void gradient_of_place(Matrix out, Matrix grad, Matrix winners, long place) {
    for (long row = 0; row < out.rows; row++) {
        for (long c = 0; c < out.columns; c += LANES) {
            Mask has_won = load_up_to(row_of(winners, row) + c, out.columns - c) == splat(place);
            store(row_of(out, row) + c, choose(has_won, load(row_of(grad, row) + c), splat(0)));
        }
    }
}

static void forward(const void *kernel, const Work *work) {
    const Patches *layer = kernel;
    const Call *call = work->job->call;
    FOR_POSITIONS(span, work) {
        Matrix patches = tile_of(layer->patches, work, span), result = tile_of(layer->result, work, span);
        Matrix candidate = tile_of(layer->candidate, work, span), winners = tile_of(layer->winners, work, span);
        for (long place = 0; place < call->pool * call->pool; place++) {
            move_patches(GATHER, work, span, place, patches, (float *)call->x);
            multiply_packed(place ? candidate : result, patches, layer->weight, BIAS(layer->bias));
            if (place) keep_largest(result, winners, candidate, place);
        }
        if (call->saved[0]) copy_out(in_tensor(call->saved[0], call->outputs, work, span), winners);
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
        Matrix grad_result = read_gradient(work, span, tile_of(layer->result, work, span)), grad = grad_result;
        for (long place = 0; place < call->pool * call->pool; place++) {
            if (call->pool > 1) {
                grad = tile_of(layer->candidate, work, span);
                gradient_of_place(grad, grad_result, in_tensor(call->saved[0], call->outputs, work, span), place);
            }
            move_patches(GATHER, work, span, place, patches, (float *)call->x);
            add_linear_gradients(gradient_of(work, WEIGHT), gradient_of(work, WEIGHT_BIAS), grad, patches);
            if (!call->grad_x) continue;
            multiply_packed(patches, grad, layer->weight, NOTHING);
            move_patches(ADD_BACK, work, span, place, patches, call->grad_x);
        }
    }
}

static Patches new_patches(Job *job) {
    const Call *call = job->call;
    long values = call->patch_side * call->patch_side * call->channels;
    new_gradient(job, WEIGHT, call->outputs, values);
    new_gradient(job, WEIGHT_BIAS, 1, call->outputs);
    return (Patches){
        .weight = (call->grad ? backward_weight : forward_weight)(job, WEIGHT, call->outputs, values),
        .bias = call->weights[WEIGHT_BIAS] ? padded_copy(job, call->weights[WEIGHT_BIAS], call->outputs) : NULL,
        .patches = new_tile(job, values),
        .result = new_tile(job, call->outputs),
        .candidate = new_tile(job, call->outputs),
        .winners = new_tile(job, call->outputs),
    };
}

EXPORT bool patches_forward(const Call *call) {
    Job job = begin_job(call);
    Patches layer = new_patches(&job);
    run_phases(&job, &layer, (Phase[]){forward, NULL});
    return end_job(&job);
}

EXPORT bool patches_backward(const Call *call) {
    Job job = begin_job(call);
    job.shares_group = false; /* Patches may overlap, so only one thread may add to an image's gradient. */
    Patches layer = new_patches(&job);
    run_phases(&job, &layer, (Phase[]){backward, NULL});
    return end_job(&job);
}
