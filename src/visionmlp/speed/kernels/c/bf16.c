#include "bf16.h"

#include "call.h"

_Thread_local bool products_in_bf16;

#if defined(__AVX512F__) && defined(__linux__) && __has_include(<avx512bf16intrin.h>)

#define BF16 __attribute__((target("avx512bf16,avx512bw")))

/* The instruction multiplies pairs: two neighbours along the depth, side by side in 32 bits. */
enum { MOST_PAIRS = 128, BLOCK_ROWS = 8, BLOCK_VECTORS = 3 };
/* In a smaller product, rounding the factors takes the time that it would save. */
enum { LEAST_SIDE = 32 };

typedef uint32_t Pair __attribute__((may_alias));

/* On Intel's processors the instruction is no faster than float32, and PyTorch has a better one. */
EXPORT bool has_bf16_products(void) { return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd"); }

BF16 INLINE __m512i rounded(Vector first, Vector second) { return (__m512i)_mm512_cvtne2ps_pbh(second, first); }

BF16 INLINE __m512i interleaved(Vector first, Vector second) {
    typedef int16_t Places __attribute__((vector_size(64)));
    Places places = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                     8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    return _mm512_permutexvar_epi16((__m512i)places, rounded(first, second));
}

/* A vector of columns from `first` on, in which each two rows of `m` become one. */
BF16 INLINE void pair_rows(__m512i *to, long step, Matrix m, long first) {
    for (long row = 0; row < m.rows; row += 2, to += step) {
        const float *values = row_of(m, row) + first;
        Vector below = row + 1 < m.rows ? load_up_to(values + m.row_step, m.columns - first) : splat(0);
        *to = interleaved(load_up_to(values, m.columns - first), below);
    }
}

/* A row of MOST_PAIRS for each row of `m`, in which each two columns become one. */
BF16 INLINE void pair_columns(__m512i *to, Matrix m) {
    for (long row = 0; row < m.rows; row++, to += MOST_PAIRS / LANES) {
        for (long c = 0; c < m.columns; c += 2 * LANES) {
            const float *values = row_of(m, row) + c;
            Vector next = c + LANES < m.columns ? load_up_to(values + LANES, m.columns - c - LANES) : splat(0);
            to[c / (2 * LANES)] = rounded(load_up_to(values, m.columns - c), next);
        }
    }
}

typedef struct {
    const Pair *left;
    long row_step, pair_step;
    const __m512i *right;
    long pairs;
} Factors;

/* Up to BLOCK_ROWS rows of `out` from `first` on. Sums for rows beyond its end are dropped. */
BF16 INLINE void multiply_block(int vectors, Matrix out, long first, Factors factors, Addend addend) {
    Vector sums[BLOCK_ROWS][BLOCK_VECTORS] = {0};
    const Pair *a = factors.left;
    const __m512i *b = factors.right;
    for (long k = factors.pairs; k > 0; k--, a += factors.pair_step, b += vectors) {
        UNROLL for (int row = 0; row < BLOCK_ROWS; row++) {
            __m512bh pair = (__m512bh)_mm512_set1_epi32(a[row * factors.row_step]);
            UNROLL for (int v = 0; v < vectors; v++) sums[row][v] = _mm512_dpbf16_ps(sums[row][v], pair, (__m512bh)b[v]);
        }
    }
    UNROLL for (int row = 0; row < BLOCK_ROWS; row++) {
        if (first + row >= out.rows) break;
        float *to = row_of(out, first + row);
        UNROLL for (int v = 0; v < vectors; v++) {
            Vector sum = sums[row][v];
            if (addend.column_bias) sum += load(addend.column_bias + v * LANES);
            if (addend.row_bias) sum += addend.row_bias[first + row];
            store(to + v * LANES, addend.accumulate ? sum + load(to + v * LANES) : sum);
        }
    }
}

BF16 INLINE void multiply_piece(int vectors, Matrix out, Matrix left, Matrix panel, Addend addend) {
    __m512i right[MOST_PAIRS * BLOCK_VECTORS], rows[MOST_PAIRS];
    long pairs = (left.columns + 1) / 2;
    panel.columns = vectors * LANES;
    for (int v = 0; v < vectors; v++) pair_rows(right + v, vectors, panel, v * LANES);
    for (long first = 0; first < left.rows; first += BLOCK_ROWS) {
        if (left.column_step == 1) {
            pair_columns(rows, rows_of(left, first, smaller(BLOCK_ROWS, left.rows - first)));
            multiply_block(vectors, out, first, (Factors){(Pair *)rows, MOST_PAIRS, 1, right, pairs}, addend);
        } else { /* It is transposed in memory, so one vector holds the rows of two blocks. */
            if (first % LANES == 0) pair_rows(rows, 1, transposed(left), first);
            multiply_block(vectors, out, first, (Factors){(Pair *)rows + first % LANES, 1, LANES, right, pairs}, addend);
        }
    }
}

BF16 bool multiply_in_bf16(Matrix out, Matrix left, Matrix panel, Addend addend) {
    if (smaller(left.rows, left.columns) < LEAST_SIDE || (left.column_step != 1 && left.row_step != 1)) return false;
    out.rows = left.rows;
    for (long k = 0; k < left.columns; k += 2 * MOST_PAIRS) {
        long depth = smaller(2 * MOST_PAIRS, left.columns - k);
        Matrix a = columns_of(left, k, depth), b = rows_of(panel, k, depth);
        if (panel.columns == 3 * LANES) multiply_piece(3, out, a, b, addend);
        else if (panel.columns == 2 * LANES) multiply_piece(2, out, a, b, addend);
        else multiply_piece(1, out, a, b, addend);
        addend = ACCUMULATE;
    }
    return true;
}

#else

EXPORT bool has_bf16_products(void) { return false; }

bool multiply_in_bf16(Matrix out, Matrix left, Matrix panel, Addend addend) {
    (void)out, (void)left, (void)panel, (void)addend;
    return false;
}

#endif
