#include "job.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "scratch.h"
#include "threads.h"

enum { FEWEST_VALUES_A_THREAD = 2048, FEWEST_POSITIONS_A_GROUP = 192 };
/* Larger maps would push the present group's out of the cache. */
enum { MOST_FLOATS_TO_FETCH = 32768 };
/* Up to here rounding takes little from a bias's gradient. Another order would change the weights of seeded runs. */
enum { MOST_POSITIONS_SUMMED_PLAINLY = 65536 };

/* A step frees its maps and gets new memory in the next, whose first use costs a fault for each page. With small pages
 * that is a seventh of the time. NumPy gives the same advice for its large arrays. */
EXPORT void prefer_huge_pages(void *memory, long bytes) {
#ifdef MADV_HUGEPAGE
    long page = sysconf(_SC_PAGESIZE), before = (uintptr_t)memory % page;
    madvise((char *)memory - before, bytes + before, MADV_HUGEPAGE);
#else
    (void)memory, (void)bytes;
#endif
}

Job begin_job(const Call *call) {
    Job job = {.call = call, .positions = call->out_height * call->out_width, .scratch = scratch()};
    long values = call->images * job.positions * call->outputs;
    /* The norms and biases of a single image's call have left the cache. Asked for together, they arrive together. */
    for (int index = 0; call->is_packed && index < MOST_WEIGHTS; index++) {
        for (long c = 0; call->weights[index] && c < call->channels; c += LINE_FLOATS) {
            __builtin_prefetch(call->weights[index] + c);
        }
    }
    job.threads = larger(1, smaller(call->threads, values / FEWEST_VALUES_A_THREAD));
    /* Narrow tiles stay in the first-level cache. Wide layers need more rows to pay for reading their weights. */
    job.tile_rows = call->channels <= 96 ? 64 : MOST_TILE_ROWS;
    job.shares_group = call->images % job.threads && call->images < 4 * job.threads;
    job.group = job.shares_group ? call->images : (FEWEST_POSITIONS_A_GROUP + job.positions - 1) / job.positions;
    /* Where two threads use the same memory in turn, every line of it must travel between their caches. */
    if (job.scratch && job.threads > 1) job.own_floats = SCRATCH_BYTES / 4 / CACHE_LINE / call->threads * LINE_FLOATS;
    job.has_long_sums = call->images * job.positions > MOST_POSITIONS_SUMMED_PLAINLY;
    return job;
}

bool end_job(Job *job) {
    while (job->allocation_count) free(job->allocations[--job->allocation_count]);
    return !job->failed;
}

static long shared_bytes(const Job *job) { return SCRATCH_BYTES - job->threads * job->own_floats * sizeof(float); }

float *allocate(Job *job, long count) {
    long bytes = count * sizeof(float), start = (job->scratch_used + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    if (job->scratch && start + bytes < shared_bytes(job)) {
        job->scratch_used = start + bytes;
        return (float *)(job->scratch + start);
    }
    void *memory;
    if (job->allocation_count == MOST_ALLOCATIONS || posix_memalign(&memory, CACHE_LINE, bytes)) {
        job->failed = true;
        return NULL;
    }
    return job->allocations[job->allocation_count++] = memory;
}

static Buffer buffer_with_step(Job *job, long copies, long rows, long columns, long row_step) {
    long size = (rows * row_step + LINE_FLOATS - 1) / LINE_FLOATS * LINE_FLOATS;
    if (copies > 1 && job->own_used + size <= job->own_floats) {
        float *start = (float *)(job->scratch + shared_bytes(job)) + job->own_used;
        job->own_used += size;
        return (Buffer){{start, rows, columns, row_step, 1}, job->own_floats};
    }
    Matrix first = {allocate(job, copies * size), rows, columns, row_step, 1};
    return (Buffer){first, copies > 1 ? size : 0};
}

Buffer new_buffer(Job *job, long rows, long columns) {
    /* Rows that lie a large power of two apart would compete for a few sets of the cache. */
    long row_step = padded(columns) % 128 ? padded(columns) : padded(columns) + 16;
    return buffer_with_step(job, job->threads, rows, columns, row_step);
}

Buffer new_tile(Job *job, long columns) { return new_buffer(job, job->tile_rows, columns); }

Buffer new_map(Job *job, long channels) {
    long copies = job->shares_group ? 1 : job->threads;
    return buffer_with_step(job, copies, job->group * job->positions, channels, padded(channels));
}

const float *padded_copy(Job *job, const float *values, long count) {
    float *copy = allocate(job, padded(count));
    if (copy) copy_in(dense(copy, 1, count), dense(values, 1, count));
    return copy;
}

Packed packed_copy(Job *job, Matrix m) {
    float *copy = allocate(job, m.rows * padded(m.columns));
    if (copy) pack(copy, m);
    return (Packed){copy, m.rows, m.columns, 0};
}

/* `to` has room for `inputs` rows of `outputs` floats, rounded up to a multiple of 16. */
EXPORT void pack_weight(float *to, const float *weight, long outputs, long inputs) {
    pack(to, transposed(dense(weight, outputs, inputs)));
}

Packed forward_weight(Job *job, int index, long outputs, long inputs) {
    const float *weight = job->call->weights[index];
    if (job->call->is_packed) return (Packed){weight, inputs, outputs, 0};
    return packed_copy(job, transposed(dense(weight, outputs, inputs)));
}

Packed backward_weight(Job *job, int index, long outputs, long inputs) {
    return packed_copy(job, dense(job->call->weights[index], outputs, inputs));
}

void new_gradient(Job *job, int index, long rows, long columns) {
    if (!job->call->grad_weights[index]) return;
    job->gradients[index] = new_buffer(job, rows + 1, columns); /* The last is for `add_to_sums`. */
    job->gradients[index].first.rows = rows;
}

typedef struct {
    const Job *job;
    const void *kernel;
    const Phase *phases;
} Task;

static void take_part_of_phase(const void *data, long thread) {
    const Task *task = data;
    const Job *job = task->job;
    task->phases[0](task->kernel, &(Work){job, thread, thread, job->threads, 0, job->call->images});
}

/* What the first phases need is asked for last, and so fetched first. */
static void fetch_images(const Call *call, long first, long count) {
    long inputs = call->height * call->width * call->channels;
    long outputs = call->out_height * call->out_width * call->outputs;
    const float *tensors[] = {call->grad_x, call->out, call->saved[1], call->saved[0], call->base, call->grad, call->x};
    long sizes[] = {inputs, outputs, call->saved_floats[1], call->saved_floats[0], outputs, outputs, inputs};
    stop_fetching();
    if (count <= 0 || count * inputs > MOST_FLOATS_TO_FETCH) return;
    for (size_t index = 0; index < sizeof sizes / sizeof *sizes; index++) {
        bool is_repeated = index == 4 && call->base == call->x;
        if (!tensors[index] || is_repeated) continue;
        fetch_during_products(tensors[index] + first * sizes[index], count * sizes[index]);
    }
}

static void take_groups_through_phases(const void *data, long thread) {
    const Task *task = data;
    const Job *job = task->job;
    Span images = share_of(&(Work){.part = thread, .parts = job->threads}, job->call->images);
    for (long first = images.first; first < images.end; first += job->group) {
        Work work = {job, thread, 0, 1, first, smaller(job->group, images.end - first)};
        long next = first + work.images;
        fetch_images(job->call, next, smaller(job->group, images.end - next));
        for (const Phase *phase = task->phases; *phase; phase++) (*phase)(task->kernel, &work);
    }
}

void run_shared(Job *job, const void *kernel, Phase phase) {
    if (!job->failed) in_parallel(job->call, job->threads, take_part_of_phase, &(Task){job, kernel, &phase});
}

static void clear_gradients(const void *unused, const Work *work) {
    (void)unused;
    for (int index = 0; index < MOST_WEIGHTS; index++) {
        Matrix gradient = gradient_of(work, index);
        if (gradient.data) memset(gradient.data, 0, (gradient.rows + 1) * gradient.row_step * sizeof(float));
    }
}

static void sum_gradients(const void *unused, const Work *work) {
    (void)unused;
    const Job *job = work->job;
    for (int index = 0; index < MOST_WEIGHTS; index++) {
        Buffer parts = job->gradients[index];
        long columns = parts.first.columns;
        bool adds_lost = parts.first.rows == 1 && job->has_long_sums;
        Span rows = share_of(work, parts.first.rows);
        for (long row = rows.first; row < rows.end; row++) {
            for (long c = 0; c < columns; c += LANES) {
                Vector sum = {0};
                for (long thread = 0; thread < job->threads; thread++) {
                    sum += load(row_of(parts.first, row) + thread * parts.thread_step + c);
                    if (adds_lost) sum += load(row_of(parts.first, 1) + thread * parts.thread_step + c);
                }
                store_up_to(job->call->grad_weights[index] + row * columns + c, sum, columns - c);
            }
        }
    }
}

void run_phases(Job *job, const void *kernel, const Phase *phases) {
    if (job->call->grad) run_shared(job, NULL, clear_gradients);
    if (job->shares_group) {
        for (const Phase *phase = phases; *phase; phase++) run_shared(job, kernel, *phase);
    } else if (!job->failed) {
        in_parallel(job->call, job->threads, take_groups_through_phases, &(Task){job, kernel, phases});
    }
    if (job->call->grad) run_shared(job, NULL, sum_gradients);
}

/* to = base + factor · from, where either side may be one of PyTorch's maps. `base` may have no data. */
INLINE void scale_and_add(long channels, Matrix to, Matrix base, float factor, Matrix from, bool fills_padding) {
    for (long row = 0; row < to.rows; row++) {
        for (long c = 0; c < channels; c += LANES) {
            Vector value = factor * load_up_to(row_of(from, row) + c, channels - c);
            if (base.data) value += load_up_to(row_of(base, row) + c, channels - c);
            store_up_to(row_of(to, row) + c, value, fills_padding ? LANES : channels - c);
        }
    }
}

/* The same with each image's factor of stochastic depth. */
static void keep_and_add(const Work *work, Span span, Matrix to, Matrix base, Matrix from, bool fills_padding) {
    long positions = work->job->positions;
    for (long row = 0, count; row < span.count; row += count) {
        count = smaller(span.count - row, positions - (span.first + row) % positions);
        float keep = keep_of(work, (span.first + row) / positions);
        Matrix own_base = base.data ? rows_of(base, row, count) : base;
        WITH_WIDTH(to.columns, scale_and_add, rows_of(to, row, count), own_base, keep, rows_of(from, row, count),
                   fills_padding);
    }
}

void write_result(const Work *work, Span span, Matrix result) {
    const Call *call = work->job->call;
    Matrix base = call->base ? in_tensor(call->base, call->outputs, work, span) : (Matrix){0};
    keep_and_add(work, span, in_tensor(call->out, call->outputs, work, span), base, result, false);
}

Matrix read_gradient(const Work *work, Span span, Matrix spare) {
    const Call *call = work->job->call;
    Matrix grad = in_tensor(call->grad, call->outputs, work, span);
    if (!call->keep && grad.row_step == spare.row_step) return grad;
    keep_and_add(work, span, spare, (Matrix){0}, grad, true);
    return spare;
}

void write_gradient(const Work *work, Span span, Matrix grad_input) {
    const Call *call = work->job->call;
    Matrix around = call->base == call->x ? in_tensor(call->grad, call->channels, work, span) : (Matrix){0};
    Matrix grad_x = in_tensor(call->grad_x, call->channels, work, span);
    WITH_WIDTH(call->channels, scale_and_add, grad_x, around, 1, grad_input, false);
}
