/* The buffers and threads of one call.
 *
 * A kernel is a list of phases, each of which needs all of an image's results from the one before. If there are enough
 * images, each thread takes a few at a time through all phases, while they are in its cache. Otherwise the threads
 * share each phase. Either way the shapes and the number of threads alone decide who adds what, so every run gives the
 * same bits. */
#pragma once

#include "call.h"
#include "matrix.h"

enum { MOST_TILE_ROWS = 192, MOST_ALLOCATIONS = 64 };

/* A padded matrix for each thread. With a step of 0 they share one. */
typedef struct {
    Matrix first;
    long thread_step;
} Buffer;

typedef struct {
    const Call *call;
    long threads;
    long positions;    /* of one image's result */
    long tile_rows;    /* the positions or lines that go through a kernel's products together */
    long group;        /* the images that go through the phases together */
    bool shares_group; /* whether all threads work on one group */
    bool has_long_sums; /* whether the gradients of biases have so many terms that they need care */
    bool failed;
    Buffer gradients[MOST_WEIGHTS];
    char *scratch;
    long scratch_used;
    long own_floats, own_used; /* of each thread's part at the end of the scratch memory */
    void *allocations[MOST_ALLOCATIONS]; /* of what did not fit there */
    int allocation_count;
} Job;

/* One thread's part of a phase. */
typedef struct {
    const Job *job;
    long thread, part, parts;
    long first_image, images;
} Work;

typedef struct {
    long first, count, end;
} Span;

typedef void (*Phase)(const void *kernel, const Work *work);

Job begin_job(const Call *call);
/* Frees everything, and tells whether all went well. */
bool end_job(Job *job);

/* If memory runs out these give null, and the functions that run phases then do nothing. */
float *allocate(Job *job, long count);
Buffer new_buffer(Job *job, long rows, long columns);
Buffer new_tile(Job *job, long columns);
Buffer new_map(Job *job, long channels); /* a row for each position of a group */
const float *padded_copy(Job *job, const float *values, long count);
Packed packed_copy(Job *job, Matrix m);
/* A linear layer's (outputs, inputs) weight, for input · weightᵀ and for grad · weight. */
Packed forward_weight(Job *job, int index, long outputs, long inputs);
Packed backward_weight(Job *job, int index, long outputs, long inputs);
/* Each thread adds to a gradient of its own. `run_phases` clears them first, and writes their sum at the end. */
void new_gradient(Job *job, int index, long rows, long columns);

/* `phases` ends with a null. */
void run_phases(Job *job, const void *kernel, const Phase *phases);
/* One phase, of which each thread takes a part over all images. */
void run_shared(Job *job, const void *kernel, Phase phase);

/* out = base + keep · result, for a span of the group's positions. */
void write_result(const Work *work, Span span, Matrix result);
/* The gradient of that `result`, padded and only to be read: the call's own if it can be, or a copy in `spare`. */
Matrix read_gradient(const Work *work, Span span, Matrix spare);
/* grad_x = grad_input, plus the gradient that goes round the branch. */
void write_gradient(const Work *work, Span span, Matrix grad_input);

INLINE Matrix own(Buffer buffer, const Work *work) {
    if (buffer.first.data) buffer.first.data += work->thread * buffer.thread_step;
    return buffer.first;
}

INLINE Matrix tile_of(Buffer tile, const Work *work, Span span) { return rows_of(own(tile, work), 0, span.count); }
INLINE Matrix part_of(Buffer map, const Work *work, Span span) {
    return rows_of(own(map, work), span.first, span.count);
}

INLINE Matrix gradient_of(const Work *work, int index) { return own(work->job->gradients[index], work); }

/* A span of the group's positions in one of PyTorch's maps. */
INLINE Matrix in_tensor(const float *map, long channels, const Work *work, Span span) {
    return dense(map + (work->first_image * work->job->positions + span.first) * channels, span.count, channels);
}

INLINE float keep_of(const Work *work, long image) {
    return work->job->call->keep ? work->job->call->keep[work->first_image + image] : 1;
}

INLINE Span share_of(const Work *work, long count) {
    long first = count * work->part / work->parts, end = count * (work->part + 1) / work->parts;
    return (Span){first, end - first, end};
}

INLINE Span next_tile(const Work *work, long first, long end) {
    return (Span){first, smaller(work->job->tile_rows, end - first), end};
}

/* Loops over this thread's share of `rows` things, a tile at a time. */
#define FOR_TILES(span, work, rows)                                                                                    \
    for (Span span = next_tile(work, share_of(work, rows).first, share_of(work, rows).end); span.count > 0;            \
         span = next_tile(work, span.first + span.count, span.end))
#define FOR_POSITIONS(span, work) FOR_TILES(span, work, (work)->images * (work)->job->positions)
