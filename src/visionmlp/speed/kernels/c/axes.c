/* MedMLP's along_height(LN(x)) + along_width(LN(x)), where each is decode(LN(encode(line))). The weights of `encode`
 * and `decode` come already generated for these lengths. Saves each `encode`'s result. */
#include "layer_norm.h"

/* The first norm's two weights come first, and then these six for the height and for the width. */
enum { ENCODE, ENCODE_BIAS, INNER_NORM, DECODE = 4, DECODE_BIAS, WEIGHTS_AN_AXIS };

typedef struct {
    int index;     /* of its first weight */
    long length;   /* the positions in a line */
    long spacing;  /* from one of them to the next, in a map's positions */
    long lines;    /* in an image: one for each run of channels in each column or row */
    float *saved;
    LayerNorm norm;
    Packed encode, decode;
    const float *encode_bias, *decode_bias;
    Buffer gathered;
} Axis;

typedef struct {
    LayerNorm norm;
    Axis height, width;
    Buffer normed, grad_normed; /* maps */
    Buffer hidden, grad_hidden;
} Axes;

typedef enum { GATHER, ADD_BACK } Direction;

/* Between `lines` and as many neighbouring runs in a column or row of a map, whose positions are `step` apart. */
INLINE void move_runs(long segment, Direction direction, Matrix lines, float *map, long step, float factor) {
    for (long row = 0; row < lines.rows; row++) {
        float *line = row_of(lines, row), *run = map + row * segment;
        if (direction == GATHER) store(line + padded(lines.columns) - LANES, splat(0));
        for (long first = 0; first < lines.columns; first += segment, run += step) {
            for (long s = 0; s < segment; s += LANES) {
                Vector value = load_up_to(run + s, segment - s);
                float *in_line = line + first + s;
                if (direction == GATHER) store_up_to(in_line, factor * value, segment - s);
                else store_up_to(run + s, value + factor * load_up_to(in_line, segment - s), segment - s);
            }
        }
    }
}

/* The same for the runs that one vector holds, as squares that are transposed in the registers. */
INLINE void move_squares(int segment, Direction direction, Matrix lines, float *map, long step, float factor) {
    int side = LANES / segment;
    long channels = lines.rows * segment;
    for (long c = 0; c < lines.columns; c += LANES, map += side * step) {
        long positions = (lines.columns - c) / segment;
        Vector square[LANES];
        UNROLL for (int i = 0; i < side; i++) {
            square[i] = splat(0);
            if (direction == GATHER && i < positions) square[i] = load_up_to(map + i * step, channels);
            if (direction == ADD_BACK && i < lines.rows) square[i] = load(row_of(lines, i) + c);
        }
        transpose(segment, square);
        UNROLL for (int i = 0; i < side; i++) {
            if (direction == GATHER && i < lines.rows) store(row_of(lines, i) + c, factor * square[i]);
            if (direction == ADD_BACK && i < positions) {
                store_up_to(map + i * step, load_up_to(map + i * step, channels) + factor * square[i], channels);
            }
        }
    }
}

/* Between a span of lines, one in each row of `tile`, and a map of the whole group. */
INLINE void move_lines(Direction direction, const Axis *axis, const Work *work, Span span, Matrix tile, Matrix map,
                       bool times_keep) {
    long segment = work->job->call->segment, runs = map.columns / segment, length = axis->length;
    long step = axis->spacing * map.row_step, across = axis->lines / runs, next = axis->spacing == 1 ? length : 1;
    long image = span.first / axis->lines, place = span.first / runs % across, run = span.first % runs;
    long side = larger(LANES / segment, 1);
    for (long row = 0, count; row < span.count; row += count) {
        count = smaller(side, smaller(runs - run, span.count - row));
        Matrix lines = rows_of(tile, row, count);
        float factor = times_keep ? keep_of(work, image) : 1;
        float *start = row_of(map, image * work->job->positions + place * next) + run * segment;
        if (segment == 1) move_squares(1, direction, lines, start, step, factor);
        else if (segment == 2) move_squares(2, direction, lines, start, step, factor);
        else if (segment == 4) move_squares(4, direction, lines, start, step, factor);
        else if (segment == 8 && LANES >= 8) move_squares(8, direction, lines, start, step, factor);
        else move_runs(segment, direction, lines, start, step, factor);
        run += count;
        if (run == runs) run = 0, place++;
        if (place == across) place = 0, image++;
    }
}

INLINE Matrix whole_group(const float *tensor, const Work *work) {
    long count = work->images * work->job->positions;
    return in_tensor(tensor, work->job->call->channels, work, (Span){0, count, count});
}

INLINE Matrix saved_lines(const Axis *axis, const Work *work, Span span) {
    long channels = work->job->call->channels;
    return dense(axis->saved + (work->first_image * axis->lines + span.first) * channels, span.count, channels);
}

/* This also starts the map that both axes add to. */
static void normalise(const void *kernel, const Work *work) {
    const Axes *axes = kernel;
    const Call *call = work->job->call;
    FOR_POSITIONS(span, work) {
        long channels = call->channels;
        layer_norm(&axes->norm, work, part_of(axes->normed, work, span), in_tensor(call->x, channels, work, span));
        Matrix sum = call->grad ? part_of(axes->grad_normed, work, span) : in_tensor(call->out, channels, work, span);
        size_t bytes = sum.rows * sum.row_step * sizeof(float);
        if (call->base && !call->grad) memcpy(sum.data, in_tensor(call->base, channels, work, span).data, bytes);
        else memset(sum.data, 0, bytes);
    }
}

static void mix(const Axes *axes, const Axis *axis, const Work *work) {
    FOR_TILES(span, work, work->images * axis->lines) {
        Matrix lines = tile_of(axis->gathered, work, span), hidden = tile_of(axes->hidden, work, span);
        move_lines(GATHER, axis, work, span, lines, own(axes->normed, work), false);
        multiply_packed(hidden, lines, axis->encode, BIAS(axis->encode_bias));
        if (axis->saved) copy_out(saved_lines(axis, work, span), hidden);
        layer_norm(&axis->norm, work, hidden, hidden);
        multiply_packed(lines, hidden, axis->decode, BIAS(axis->decode_bias));
        move_lines(ADD_BACK, axis, work, span, lines, whole_group(work->job->call->out, work), true);
    }
}

static void mix_backward(const Axes *axes, const Axis *axis, const Work *work) {
    Matrix grad_encode = gradient_of(work, axis->index + ENCODE), grad_decode = gradient_of(work, axis->index + DECODE);
    FOR_TILES(span, work, work->images * axis->lines) {
        Matrix lines = tile_of(axis->gathered, work, span);
        Matrix hidden = tile_of(axes->hidden, work, span), grad_hidden = tile_of(axes->grad_hidden, work, span);
        move_lines(GATHER, axis, work, span, lines, whole_group(work->job->call->grad, work), true);
        layer_norm(&axis->norm, work, hidden, saved_lines(axis, work, span));
        add_linear_gradients(grad_decode, gradient_of(work, axis->index + DECODE_BIAS), lines, hidden);
        multiply_packed(grad_hidden, lines, axis->decode, NOTHING);
        layer_norm_backward(&axis->norm, work, grad_hidden);
        move_lines(GATHER, axis, work, span, lines, own(axes->normed, work), false);
        add_linear_gradients(grad_encode, gradient_of(work, axis->index + ENCODE_BIAS), grad_hidden, lines);
        multiply_packed(lines, grad_hidden, axis->encode, NOTHING);
        move_lines(ADD_BACK, axis, work, span, lines, own(axes->grad_normed, work), false);
    }
}

static void along_height(const void *kernel, const Work *work) {
    const Axes *axes = kernel;
    (work->job->call->grad ? mix_backward : mix)(axes, &axes->height, work);
}

static void along_width(const void *kernel, const Work *work) {
    const Axes *axes = kernel;
    (work->job->call->grad ? mix_backward : mix)(axes, &axes->width, work);
}

static void normalise_backward(const void *kernel, const Work *work) {
    const Axes *axes = kernel;
    const Call *call = work->job->call;
    FOR_POSITIONS(span, work) {
        Matrix x = in_tensor(call->x, call->channels, work, span), grad = part_of(axes->grad_normed, work, span);
        layer_norm(&axes->norm, work, tile_of(axes->hidden, work, span), x);
        layer_norm_backward(&axes->norm, work, grad);
        write_gradient(work, span, grad);
    }
}

static Axis new_axis(Job *job, int number, long length, long spacing) {
    const Call *call = job->call;
    long channels = call->channels, values = length * call->segment;
    int index = 2 + number * WEIGHTS_AN_AXIS;
    Axis axis = {
        .index = index,
        .length = length,
        .spacing = spacing,
        .lines = job->positions * channels / values,
        .saved = call->saved[number],
        .norm = new_layer_norm(job, index + INNER_NORM, call->eps[1 + number], channels),
        .encode = (call->grad ? backward_weight : forward_weight)(job, index + ENCODE, channels, values),
        .decode = (call->grad ? backward_weight : forward_weight)(job, index + DECODE, values, channels),
        .encode_bias = padded_copy(job, call->weights[index + ENCODE_BIAS], channels),
        .decode_bias = padded_copy(job, call->weights[index + DECODE_BIAS], values),
        .gathered = new_tile(job, values),
    };
    new_gradient(job, index + ENCODE, channels, values);
    new_gradient(job, index + ENCODE_BIAS, 1, channels);
    new_gradient(job, index + DECODE, values, channels);
    new_gradient(job, index + DECODE_BIAS, 1, values);
    return axis;
}

static Axes new_axes(Job *job) {
    const Call *call = job->call;
    return (Axes){
        .norm = new_layer_norm(job, 0, call->eps[0], call->channels),
        .height = new_axis(job, 0, call->height, call->width),
        .width = new_axis(job, 1, call->width, 1),
        .normed = new_map(job, call->channels),
        .hidden = new_tile(job, call->channels),
    };
}

EXPORT bool axes_forward(const Call *call) {
    Job job = begin_job(call);
    Axes axes = new_axes(&job);
    run_phases(&job, &axes, (Phase[]){normalise, along_height, along_width, NULL});
    return end_job(&job);
}

EXPORT bool axes_backward(const Call *call) {
    Job job = begin_job(call);
    Axes axes = new_axes(&job);
    axes.grad_normed = new_map(&job, call->channels);
    axes.grad_hidden = new_tile(&job, call->channels);
    run_phases(&job, &axes, (Phase[]){normalise, along_height, along_width, normalise_backward, NULL});
    return end_job(&job);
}
