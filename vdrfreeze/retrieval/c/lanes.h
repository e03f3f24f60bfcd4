/* Sixteen int32 dot products at a time, on each processor that has been tested.
 *
 * A panel holds sixteen vectors as [pair of numbers][vector][2]. Page rows are broadcast against
 * it, so no sum ever crosses lanes. Sums may wrap on the way: the final one always fits.
 */
#include <stdint.h>
#include <string.h>

enum { LANES = 16, ROWS = 4 };
#define INLINE static inline __attribute__((always_inline)) TARGET

#if defined(__x86_64__)
#include <immintrin.h>
#define TARGET __attribute__((target("avx2")))
#define KERNEL (__builtin_cpu_supports("avx2") ? "avx2" : NULL)

typedef struct { __m256i low, high; } Sums;
typedef Sums Pairs;

INLINE Sums filled(int32_t value) { return (Sums){_mm256_set1_epi32(value), _mm256_set1_epi32(value)}; }

INLINE Pairs load(const int16_t *panel) {
    return (Pairs){_mm256_loadu_si256((const void *)panel), _mm256_loadu_si256((const void *)(panel + 16))};
}

INLINE Sums multiply_add(Sums sums, Pairs pairs, const int16_t *row) {
    int32_t both;
    memcpy(&both, row, sizeof both);
    __m256i pair = _mm256_set1_epi32(both);
    sums.low = _mm256_add_epi32(sums.low, _mm256_madd_epi16(pairs.low, pair));
    sums.high = _mm256_add_epi32(sums.high, _mm256_madd_epi16(pairs.high, pair));
    __asm__("" : "+x"(sums.low), "+x"(sums.high)); /* or gcc regroups the sums, and spills them */
    return sums;
}

INLINE Sums larger(Sums a, Sums b) {
    return (Sums){_mm256_max_epi32(a.low, b.low), _mm256_max_epi32(a.high, b.high)};
}

INLINE void store(int32_t *out, Sums sums) {
    _mm256_storeu_si256((void *)out, sums.low);
    _mm256_storeu_si256((void *)(out + 8), sums.high);
}

#elif defined(__aarch64__)
#include <arm_neon.h>
#define TARGET
#define KERNEL "neon"

typedef int32x4x4_t Sums;
typedef struct { int16x8x2_t halves[2]; } Pairs;

INLINE Sums filled(int32_t value) {
    int32x4_t four = vdupq_n_s32(value);
    return (Sums){{four, four, four, four}};
}

INLINE Pairs load(const int16_t *panel) { return (Pairs){{vld2q_s16(panel), vld2q_s16(panel + 16)}}; }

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

#else
#error "there is no native kernel for this processor, so the NumPy reference will be used"
#endif

/* Multiply a panel with ROWS rows of even width. Past `count` rows, the last one is repeated. */
INLINE void multiply(const int16_t *panel, const int16_t *rows, int64_t count, int64_t width, Sums out[ROWS]) {
    const int16_t *row[ROWS];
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
