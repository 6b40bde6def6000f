#include "matrix.h"

#include "bf16.h"

/* A block of the result stays in registers while a product runs through its depth. */
enum { BLOCK_ROWS = REGISTERS / 4, BLOCK_VECTORS = 3, DOT_SIDE = REGISTERS == 32 ? 4 : 3 };
/* So many rows of a panel stay in the first-level cache while the left matrix goes past them. */
enum { PANEL_DEPTH = 6144 / (BLOCK_VECTORS * LANES) };

/* So many vectors of a long sum are added before they join the rest. */
enum { BLOCK_TERMS = 64 };

enum { MOST_FETCHES = 8 };

typedef struct {
    const float *next[MOST_FETCHES];
    long floats_left[MOST_FETCHES];
    int count;
} Fetches;

static _Thread_local Fetches fetches;

void fetch_during_products(const float *data, long count) {
    if (!data || !count || fetches.count == MOST_FETCHES) return;
    fetches.next[fetches.count] = data;
    fetches.floats_left[fetches.count++] = count;
}

void stop_fetching(void) { fetches.count = 0; }

/* Where the next `lines` cache lines to fetch begin, or null. */
INLINE const float *next_fetch(Fetches *waiting, long lines) {
    if (!waiting->count) return NULL;
    int last = waiting->count - 1;
    const float *start = waiting->next[last];
    waiting->next[last] += lines * LINE_FLOATS;
    waiting->floats_left[last] -= lines * LINE_FLOATS;
    if (waiting->floats_left[last] <= 0) waiting->count--;
    return start;
}

/* Four vectors are cut into two and two, since a block of one is slow. */
static long panel_width(long columns_left) {
    long vectors = padded(columns_left) / LANES;
    return LANES * (vectors == 4 ? 2 : smaller(vectors, BLOCK_VECTORS));
}

void pack(float *to, Matrix m) {
    for (long first = 0, width; first < m.columns; first += width) {
        width = panel_width(m.columns - first);
        Matrix from = columns_of(m, first, smaller(width, m.columns - first));
        for (long row = 0; row < m.rows; row++, to += width) {
            const float *values = row_of(from, row);
            store(to + width - LANES, splat(0));
            for (long column = 0; column < from.columns; column++) to[column] = values[column * from.column_step];
        }
    }
}

/* `rows` and `vectors` are constants at every call, so the compiler makes one unrolled loop for each pair. */
INLINE void multiply_block(int rows, int vectors, long first, Matrix out, Matrix left, Matrix right, Addend addend,
                           const float *fetch) {
    Vector sums[BLOCK_ROWS][BLOCK_VECTORS];
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[row][v] = splat(0);
            if (addend.column_bias) sums[row][v] = load(addend.column_bias + v * LANES);
            if (addend.row_bias) sums[row][v] = splat(addend.row_bias[first + row]);
        }
    }
    const float *a = row_of(left, first), *b = right.data;
    for (long k = left.columns; k > 0; k--, a += left.column_step, b += right.row_step) {
        if (fetch) {
            __builtin_prefetch(fetch, 0, 2);
            fetch += LINE_FLOATS;
        }
        Vector factors[BLOCK_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) factors[v] = load(b + v * LANES);
        UNROLL for (int row = 0; row < rows; row++) {
            UNROLL for (int v = 0; v < vectors; v++) sums[row][v] += a[row * left.row_step] * factors[v];
        }
    }
    float *to = row_of(out, first);
    UNROLL for (int row = 0; row < rows; row++, to += out.row_step) {
        UNROLL for (int v = 0; v < vectors; v++) {
            store(to + v * LANES, addend.accumulate ? sums[row][v] + load(to + v * LANES) : sums[row][v]);
        }
    }
}

INLINE void multiply_blocks(int vectors, Matrix out, Matrix left, Matrix right, Addend addend) {
    Fetches *waiting = &fetches;
    long row = 0;
    for (; row + BLOCK_ROWS <= left.rows; row += BLOCK_ROWS) {
        const float *fetch = next_fetch(waiting, left.columns);
        if (fetch) multiply_block(BLOCK_ROWS, vectors, row, out, left, right, addend, fetch);
        else multiply_block(BLOCK_ROWS, vectors, row, out, left, right, addend, NULL);
    }
    UNROLL for (int rows = BLOCK_ROWS / 2; rows > 0; rows /= 2) {
        if (row + rows > left.rows) continue;
        multiply_block(rows, vectors, row, out, left, right, addend, NULL);
        row += rows;
    }
}

/* The columns of `out` from `first` on, as many as `panel` has. */
static void multiply_panel(Matrix out, long first, Matrix left, Matrix panel, Addend addend) {
    out.data += first;
    if (addend.column_bias) addend.column_bias += first;
    if (products_in_bf16 && multiply_in_bf16(out, left, panel, addend)) return;
    long pieces = (left.columns + PANEL_DEPTH - 1) / PANEL_DEPTH, most = (left.columns + pieces - 1) / pieces;
    for (long k = 0; k < left.columns; k += most) {
        long depth = smaller(most, left.columns - k);
        Matrix a = columns_of(left, k, depth), b = rows_of(panel, k, depth);
        if (panel.columns == 3 * LANES) multiply_blocks(3, out, a, b, addend);
        else if (panel.columns == 2 * LANES) multiply_blocks(2, out, a, b, addend);
        else multiply_blocks(1, out, a, b, addend);
        addend = ACCUMULATE;
    }
}

void multiply(Matrix out, Matrix left, Matrix right, Addend addend) {
    for (long first = 0, width; first < right.columns; first += width) {
        width = panel_width(right.columns - first);
        multiply_panel(out, first, left, columns_of(right, first, width), addend);
    }
}

void multiply_packed(Matrix out, Matrix left, Packed right, Addend addend) {
    for (long first = 0, width; first < right.columns; first += width) {
        width = panel_width(right.columns - first);
        Matrix panel = dense(right.data + first * right.rows, right.rows, width);
        /* One image leaves no weight in the cache for the next, so each panel fetches the one that follows. */
        long next = panel_width(right.columns - first - width);
        fetch_during_products(row_of(panel, right.rows) + right.first_row * next, left.columns * next);
        multiply_panel(out, first, left, rows_of(panel, right.first_row, left.columns), addend);
    }
}

static void add_dot_block(Matrix out, Matrix left, Matrix right, long count, long step) {
    Vector sums[DOT_SIDE][DOT_SIDE];
    const float *a[DOT_SIDE], *b[DOT_SIDE];
    UNROLL for (int i = 0; i < DOT_SIDE; i++) {
        /* A block at the edge repeats the last row, and drops those results. */
        a[i] = row_of(left, smaller(i, left.rows - 1));
        b[i] = row_of(right, smaller(i, right.rows - 1));
        UNROLL for (int j = 0; j < DOT_SIDE; j++) sums[i][j] = splat(0);
    }
    for (long start = 0; start < count * step; start += step) {
        for (long k = start; k < start + left.columns; k += LANES) {
            UNROLL for (int i = 0; i < DOT_SIDE; i++) {
                UNROLL for (int j = 0; j < DOT_SIDE; j++) sums[i][j] += load(a[i] + k) * load(b[j] + k);
            }
        }
    }
    UNROLL for (int i = 0; i < DOT_SIDE; i++) {
        UNROLL for (int j = 0; j < DOT_SIDE; j++) {
            if (i < left.rows && j < right.rows) row_of(out, i)[j] += total(sums[i][j]);
        }
    }
}

void add_dot_products(Matrix out, Matrix left, Matrix right, long count, long step) {
    if (!out.data) return;
    for (long i = 0; i < left.rows; i += DOT_SIDE) {
        for (long j = 0; j < right.rows; j += DOT_SIDE) {
            Matrix corner = columns_of(rows_of(out, i, out.rows - i), j, out.columns - j);
            add_dot_block(corner, rows_of(left, i, left.rows - i), rows_of(right, j, right.rows - j), count, step);
        }
    }
}

void add_column_sums(Matrix sums, Matrix m) {
    if (!sums.data) return;
    for (long c = 0; c < m.columns; c += LANES) {
        Vector sum = {0};
        for (long row = 0; row < m.rows; row++) sum += load(row_of(m, row) + c);
        add_to_sums(sums, c, sum);
    }
}

void add_column_products(Matrix sums, Matrix a, Matrix b) {
    if (!sums.data) return;
    for (long c = 0; c < a.columns; c += LANES) {
        Vector sum = {0};
        for (long row = 0; row < a.rows; row++) sum += load(row_of(a, row) + c) * load(row_of(b, row) + c);
        add_to_sums(sums, c, sum);
    }
}

void add_row_sums(Matrix sums, Matrix m, long count, long step, bool in_blocks) {
    if (!sums.data) return;
    for (long row = 0; row < m.rows; row++) {
        Vector sum = {0}, block = {0};
        long terms = 0;
        for (long start = 0; start < count * step; start += step) {
            for (long c = 0; c < m.columns; c += LANES) {
                block += load(row_of(m, row) + start + c);
                if (in_blocks && ++terms % BLOCK_TERMS == 0) sum += block, block = splat(0);
            }
        }
        sums.data[row] += total(sum + block);
    }
}

void add_linear_gradients(Matrix grad_weight, Matrix grad_bias, Matrix grad, Matrix input) {
    if (grad_weight.data) multiply(grad_weight, transposed(grad), input, ACCUMULATE);
    add_column_sums(grad_bias, grad);
}

void copy_in(Matrix to, Matrix from) {
    for (long row = 0; row < from.rows; row++) {
        for (long c = 0; c < from.columns; c += LANES) {
            store(row_of(to, row) + c, load_up_to(row_of(from, row) + c, from.columns - c));
        }
    }
}

void copy_out(Matrix to, Matrix from) {
    for (long row = 0; row < from.rows; row++) {
        for (long c = 0; c < from.columns; c += LANES) {
            store_up_to(row_of(to, row) + c, load(row_of(from, row) + c), from.columns - c);
        }
    }
}
