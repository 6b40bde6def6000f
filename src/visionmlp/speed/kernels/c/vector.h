/* Vectors of floats, as wide as the processor that this file is compiled for. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
enum { LANES = 16, REGISTERS = 32 };
#elif defined(__AVX2__)
#include <immintrin.h>
enum { LANES = 8, REGISTERS = 16 };
#elif defined(__aarch64__)
enum { LANES = 4, REGISTERS = 32 };
#else
enum { LANES = 4, REGISTERS = 16 };
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Mask __attribute__((vector_size(4 * LANES)));
typedef float Four __attribute__((vector_size(16)));
typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4)));

INLINE long smaller(long a, long b) { return a < b ? a : b; }
INLINE long larger(long a, long b) { return a > b ? a : b; }
INLINE long padded(long count) { return (count + LANES - 1) / LANES * LANES; }

/* function(width, ...). A narrow row takes less time than the loop over it, unless the compiler knows its width. */
#define WITH_WIDTH(width, function, ...)                                                                               \
    if (width == 32) function(32, __VA_ARGS__);                                                                        \
    else if (width == 48) function(48, __VA_ARGS__);                                                                   \
    else if (width == 64) function(64, __VA_ARGS__);                                                                   \
    else function(width, __VA_ARGS__)

INLINE Vector splat(float value) { return value - (Vector){0}; }
INLINE Vector load(const float *from) { return *(const Unaligned *)from; }
INLINE void store(float *to, Vector values) { *(Unaligned *)to = values; }

INLINE Mask lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    Mask lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

INLINE Mask first_lanes(long count) { return lane_numbers() < (int32_t)count; }

/* Zeros from lane `count` on. */
INLINE Vector only(Vector values, long count) {
    return count >= LANES ? values : (Vector)((Mask)values & first_lanes(count));
}

/* The next two touch at most `count` floats. Masked moves have no portable spelling. */
INLINE Vector load_up_to(const float *from, long count) {
    if (count >= LANES) return load(from);
#if defined(__AVX512F__)
    return _mm512_maskz_loadu_ps((1 << count) - 1, from);
#elif defined(__AVX2__)
    return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
#else
    return (Vector){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

INLINE void store_up_to(float *to, Vector values, long count) {
    if (count >= LANES) {
        store(to, values);
        return;
    }
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (1 << count) - 1, values);
#elif defined(__AVX2__)
    _mm256_maskstore_ps(to, (__m256i)first_lanes(count), values);
#else
    for (long lane = 0; lane < count; lane++) to[lane] = values[lane];
#endif
}

INLINE float total(Vector values) {
    Four parts[LANES / 4];
    memcpy(parts, &values, sizeof values);
    Four sum = parts[0];
    UNROLL for (int part = 1; part < LANES / 4; part++) sum += parts[part];
    sum += (Four){sum[2], sum[3], sum[0], sum[1]};
    return sum[0] + sum[1];
}

/* `from` counts through the lanes of `a`, then those of `b`. */
INLINE Vector shuffle(Vector a, Vector b, Mask from) {
#ifdef __clang__
    Vector result = {0};
    UNROLL for (int lane = 0; lane < LANES; lane++) result[lane] = (from[lane] < LANES ? a : b)[from[lane] % LANES];
    return result;
#else
    return __builtin_shuffle(a, b, from);
#endif
}

/* Runs of `unit` lanes, from `a` and `b` in turn, out of their first or second half. It compiles to one shuffle. */
INLINE Vector interleave(int unit, int half, Vector a, Vector b) {
    Mask lanes = lane_numbers(), from = half * LANES / 2 + lanes / (2 * unit) * unit + lanes % unit;
    return shuffle(a, b, from + lanes / unit % 2 * LANES);
}

/* Of a square whose cells are runs of `unit` lanes, with a vector for each row. `unit` is a constant power of two. */
INLINE void transpose(int unit, Vector *rows) {
    int side = LANES / unit;
    UNROLL for (int done = 1; done < side; done *= 2) {
        Vector mixed[LANES];
        UNROLL for (int i = 0; i < side; i++) mixed[i] = interleave(unit, i % 2, rows[i / 2], rows[(side + i) / 2]);
        UNROLL for (int i = 0; i < side; i++) rows[i] = mixed[i];
    }
}

INLINE Vector choose(Mask where, Vector yes, Vector no) { return (Vector)((where & (Mask)yes) | (~where & (Mask)no)); }
INLINE Vector absolute(Vector values) { return (Vector)((Mask)values & INT32_MAX); }

/* GELU(x) = x·Φ(x) = max(x, 0) − t·Φ(−t), with t = |x|.
 *
 * The eighth root of Φ(−t) is nearly a polynomial P(t), so neither an exponential nor a division is needed. This is a
 * minimax fit up to t = 6, after which t·Φ(−t) is below 1e-8. Its error is less than that of rounding to float32. */
enum { DEGREE = 8 };
static const float ROOT_OF_TAIL[DEGREE + 1] = {
    9.170040488e-01f, -9.145785123e-02f, -3.192625567e-02f, -6.754216156e-04f, 1.507853973e-03f,
    3.231919618e-05f, -5.962968135e-05f, 7.375344921e-06f, -2.888828021e-07f,
};

INLINE Vector distance_from_zero(Vector x) {
    Vector t = absolute(x);
    return choose(t < 6.0f, t, splat(6.0f));
}

INLINE Vector root_of_tail(Vector t) {
    Vector root = splat(ROOT_OF_TAIL[DEGREE]);
    UNROLL for (int power = DEGREE - 1; power >= 0; power--) root = root * t + ROOT_OF_TAIL[power];
    return root;
}

INLINE Vector gelu(Vector x) {
    Vector t = distance_from_zero(x), root = root_of_tail(t);
    Vector square = root * root, fourth = square * square;
    return choose(x < 0.0f, splat(0), x) - t * fourth * fourth;
}

/* The derivative of t·P⁸ is P⁷·(P + 8t·P′). */
INLINE Vector gelu_slope(Vector x) {
    Vector t = distance_from_zero(x), root = root_of_tail(t);
    Vector square = root * root, fourth = square * square;
    Vector factor = splat(ROOT_OF_TAIL[DEGREE] * (1 + 8 * DEGREE));
    UNROLL for (int power = DEGREE - 1; power >= 0; power--) {
        factor = factor * t + ROOT_OF_TAIL[power] * (1 + 8 * power);
    }
    Vector below_zero = fourth * square * root * factor;
    return choose(x < 0.0f, below_zero, 1.0f - below_zero);
}
