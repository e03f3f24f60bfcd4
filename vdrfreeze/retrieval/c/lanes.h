/* Computes LANES int32 dot products at a time, with AVX-512 VNNI, AVX2 or NEON.
 *
 * A panel holds LANES vectors as [pair of numbers][vector][2]. Page rows are broadcast against
 * it, so no sum ever crosses lanes. Partial sums of unit vectors fit 32 bits.
 *
 * Each instruction set defines the same operations:
 *   KERNEL        its name, or NULL if this processor cannot run it
 *   filled        sets every lane's sum to one value
 *   load          reads one pair of numbers of each of a panel's vectors
 *   multiply_add  adds, in each lane, that pair's dot product with a row's pair
 *   larger        takes the maximum in each lane
 *   store         writes the LANES sums to memory
 *   doubles, lesser, any_equal  load, take the minimum of, and compare DOUBLES doubles at a time
 */
#pragma once
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline)) TARGET

#if defined(AVX512)
#include <immintrin.h>
enum { LANES = 32, ROWS = 8 };
#define TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx512vnni")))
#define KERNEL (__builtin_cpu_supports("avx512vnni") ? "avx512-vnni" : NULL)

typedef struct {
    __m512i low, high;
} Sums, Pairs;

INLINE Sums filled(int32_t value) {
    return (Sums){_mm512_set1_epi32(value), _mm512_set1_epi32(value)};
}

INLINE Pairs load(const int16_t *panel) {
    return (Pairs){_mm512_loadu_si512(panel), _mm512_loadu_si512(panel + 32)};
}

INLINE Sums multiply_add(Sums sums, Pairs pairs, const int16_t *row) {
    int32_t both;
    memcpy(&both, row, sizeof both);
    __m512i pair = _mm512_set1_epi32(both);
    /* With the intrinsic, gcc copies or spills every sum. */
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums.low) : "v"(pairs.low), "v"(pair));
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums.high) : "v"(pairs.high), "v"(pair));
    return sums;
}

INLINE Sums larger(Sums a, Sums b) {
    return (Sums){_mm512_max_epi32(a.low, b.low), _mm512_max_epi32(a.high, b.high)};
}

INLINE void store(int32_t *out, Sums sums) {
    _mm512_storeu_si512(out, sums.low);
    _mm512_storeu_si512(out + 16, sums.high);
}

typedef __m512d Doubles;
#define doubles _mm512_loadu_pd
#define lesser _mm512_min_pd
#define any_equal(a, b) _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ)

#elif defined(__x86_64__)
#include <immintrin.h>
enum { LANES = 16, ROWS = 4 };
#define TARGET __attribute__((target("avx2")))
#define KERNEL (__builtin_cpu_supports("avx2") ? "avx2" : NULL)

typedef int32_t Eight __attribute__((vector_size(32)));
typedef struct {
    Eight low, high;
} Sums;
typedef struct {
    __m256i low, high;
} Pairs;

INLINE Sums filled(int32_t value) { return (Sums){(Eight){0} + value, (Eight){0} + value}; }

INLINE Pairs load(const int16_t *panel) {
    return (Pairs){_mm256_loadu_si256((const void *)panel),
                   _mm256_loadu_si256((const void *)(panel + 16))};
}

INLINE Sums multiply_add(Sums sums, Pairs pairs, const int16_t *row) {
    int32_t both;
    memcpy(&both, row, sizeof both);
    __m256i pair = _mm256_set1_epi32(both);
    /* With the intrinsic for this addition, gcc copies or spills every sum. */
    __asm__("vpaddd %1, %0, %0" : "+x"(sums.low) : "x"(_mm256_madd_epi16(pairs.low, pair)));
    __asm__("vpaddd %1, %0, %0" : "+x"(sums.high) : "x"(_mm256_madd_epi16(pairs.high, pair)));
    return sums;
}

INLINE Sums larger(Sums a, Sums b) {
    return (Sums){(Eight)_mm256_max_epi32((__m256i)a.low, (__m256i)b.low),
                  (Eight)_mm256_max_epi32((__m256i)a.high, (__m256i)b.high)};
}

INLINE void store(int32_t *out, Sums sums) {
    _mm256_storeu_si256((void *)out, (__m256i)sums.low);
    _mm256_storeu_si256((void *)(out + 8), (__m256i)sums.high);
}

typedef __m256d Doubles;
#define doubles _mm256_loadu_pd
#define lesser _mm256_min_pd
#define any_equal(a, b) _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_EQ_OQ))

#elif defined(__aarch64__)
#include <arm_neon.h>
enum { LANES = 16, ROWS = 4 };
#define TARGET
#define KERNEL "neon"

typedef int32x4x4_t Sums;
typedef struct {
    int16x8x2_t halves[2];
} Pairs;

INLINE Sums filled(int32_t value) {
    int32x4_t four = vdupq_n_s32(value);
    return (Sums){{four, four, four, four}};
}

INLINE Pairs load(const int16_t *panel) {
    return (Pairs){{vld2q_s16(panel), vld2q_s16(panel + 16)}};
}

INLINE Sums multiply_add(Sums sums, Pairs pairs, const int16_t *row) {
    for (int half = 0; half < 2; half++)
        for (int number = 0; number < 2; number++) {
            int16x8_t eight = pairs.halves[half].val[number];
            sums.val[2 * half] = vmlal_n_s16(sums.val[2 * half], vget_low_s16(eight), row[number]);
            sums.val[2 * half + 1] = vmlal_high_n_s16(sums.val[2 * half + 1], eight, row[number]);
        }
    return sums;
}

INLINE Sums larger(Sums a, Sums b) {
    for (int i = 0; i < 4; i++) a.val[i] = vmaxq_s32(a.val[i], b.val[i]);
    return a;
}

INLINE void store(int32_t *out, Sums sums) {
    for (int i = 0; i < 4; i++) vst1q_s32(out + 4 * i, sums.val[i]);
}

typedef float64x2_t Doubles;
#define doubles vld1q_f64
#define lesser vminnmq_f64
#define any_equal(a, b) vmaxvq_u32(vreinterpretq_u32_u64(vceqq_f64(a, b)))

#else
#error "there is no native kernel for this processor, so the NumPy reference will be used"
#endif

enum { DOUBLES = sizeof(Doubles) / sizeof(double) };

/* Multiply a panel with ROWS rows of even width. Past `count` rows, the last one is repeated. */
INLINE void multiply(const int16_t *panel, const int16_t *rows, int64_t count, int64_t width,
                     Sums out[ROWS]) {
    const int16_t *row[ROWS];
#pragma GCC unroll 8
    for (int r = 0; r < ROWS; r++) {
        row[r] = rows + (r < count ? r : count - 1) * width;
        out[r] = filled(0);
    }
#pragma GCC unroll 4
    for (int64_t at = 0; at < width; at += 2) {
        Pairs pairs = load(panel + at * LANES);
        for (int r = 0; r < ROWS; r++) out[r] = multiply_add(out[r], pairs, row[r] + at);
    }
}
