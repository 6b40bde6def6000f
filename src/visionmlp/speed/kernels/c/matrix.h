/* Matrices and their products.
 *
 * A matrix is "padded" if each row may be read and written up to a whole number of vectors. The core's own buffers are,
 * and hold zeros there unless a comment says otherwise. PyTorch's tensors are not. */
#pragma once

#include "vector.h"

enum { LINE_FLOATS = 16 }; /* of the cache */

typedef struct {
    float *data;
    long rows, columns, row_step, column_step;
} Matrix;

/* A matrix cut into panels of a few vectors' width, each in one piece, in the order in which a product reads them. */
typedef struct {
    const float *data;
    long rows, columns;
    long first_row; /* where a product begins, so that it can use a part of the rows */
} Packed;

/* What is added to a product. `column_bias` is padded. */
typedef struct {
    bool accumulate; /* the values that are there already */
    const float *column_bias, *row_bias;
} Addend;

#define NOTHING ((Addend){0})
#define ACCUMULATE ((Addend){.accumulate = true})
#define BIAS(values) ((Addend){.column_bias = (values)})

INLINE Matrix dense(const float *data, long rows, long columns) {
    return (Matrix){(float *)data, rows, columns, columns, 1};
}

INLINE float *row_of(Matrix m, long row) { return m.data + row * m.row_step; }
INLINE Matrix transposed(Matrix m) { return (Matrix){m.data, m.columns, m.rows, m.column_step, m.row_step}; }

INLINE Matrix rows_of(Matrix m, long first, long count) {
    return (Matrix){row_of(m, first), count, m.columns, m.row_step, m.column_step};
}

INLINE Matrix columns_of(Matrix m, long first, long count) { return transposed(rows_of(transposed(m), first, count)); }

/* `to` has room for m.rows × padded(m.columns) floats. */
void pack(float *to, Matrix m);

/* out = left · right + addend. `out` and `right` are padded, and `left` may have any steps. */
void multiply(Matrix out, Matrix left, Matrix right, Addend addend);
void multiply_packed(Matrix out, Matrix left, Packed right, Addend addend);

/* out += Σ left · rightᵀ over `count` pairs of padded matrices, which lie `step` floats apart. */
void add_dot_products(Matrix out, Matrix left, Matrix right, long count, long step);

/* Adds to the one row of `sums` from column `c` on, and to the row below it what rounding takes from that sum. */
INLINE void add_to_sums(Matrix sums, long c, Vector term) {
    Vector before = load(sums.data + c), after = before + term, added = after - before;
    float *lost = row_of(sums, 1) + c;
    store(sums.data + c, after);
    store(lost, load(lost) + ((before - (after - added)) + (term - added)));
}

/* These take padded matrices, and do nothing if `sums` has no data, as for a frozen weight. */
void add_column_sums(Matrix sums, Matrix m);
void add_column_products(Matrix sums, Matrix a, Matrix b);
void add_row_sums(Matrix sums, Matrix m, long count, long step, bool in_blocks);

/* The gradients of a linear layer's weight and bias. */
void add_linear_gradients(Matrix grad_weight, Matrix grad_bias, Matrix grad, Matrix input);

void copy_in(Matrix padded_to, Matrix from);
void copy_out(Matrix to, Matrix padded_from);

/* Products leave the memory idle, and the passes between them wait for it. So while they run, this thread's products
 * fetch the floats that it has asked for here into the cache. */
void fetch_during_products(const float *data, long count);
void stop_fetching(void);
