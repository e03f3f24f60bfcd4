/* Computes LANES int32 dot products at a time, with AVX-512 VNNI, AVX2 or NEON.
 *
 * A word is 32 bits of a vector: two int16, four bytes or 32 signs. A panel holds LANES vectors as
 * [word][vector]. Page rows are broadcast against it, so no sum ever crosses lanes. Partial sums of
 * unit vectors fit 32 bits.
 *
 * Each instruction set defines the same operations:
 *   KERNEL         its name, or NULL if this processor cannot run it
 *   filled         sets every lane's sum to one value
 *   load, store    read and write LANES sums
 *   larger         takes the maximum in each lane
 *   add_pairs      adds, in each lane, the dot product of its word and a row's, as two int16
 *   add_differing  adds the number of bits in which they differ. HAS_SIGNS says if it can run
 *   add_bytes      adds their dot product as four bytes, of which the row's are too high by
 *                  BYTE_OFFSET. HAS_BYTES says if it can run; not every set has it
 *   doubles, lesser, any_equal  load, take the minimum of, and compare DOUBLES doubles at a time
 */
#pragma once
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline)) TARGET

typedef int32_t Word __attribute__((may_alias, aligned(1)));

#if defined(AVX512)
#include <immintrin.h>
enum { LANES = 32, ROWS = 8, BYTE_OFFSET = 128 };
#define FEATURES "avx512f,avx512dq,avx512bw,avx512vl,avx512vnni"
#define TARGET __attribute__((target(FEATURES)))
#define BYTES_TARGET TARGET
#define SIGNS_TARGET __attribute__((target(FEATURES ",avx512vpopcntdq")))
#define KERNEL (__builtin_cpu_supports("avx512vnni") ? "avx512-vnni" : NULL)
#define HAS_BYTES 1
#define HAS_SIGNS __builtin_cpu_supports("avx512vpopcntdq")

typedef int32_t Sixteen __attribute__((vector_size(64)));
typedef struct {
    Sixteen low, high;
} Sums;

INLINE Sums filled(int32_t value) { return (Sums){(Sixteen){0} + value, (Sixteen){0} + value}; }

INLINE Sums load(const Word *words) {
    return (Sums){(Sixteen)_mm512_loadu_si512(words), (Sixteen)_mm512_loadu_si512(words + 16)};
}

INLINE void store(int32_t *out, Sums sums) {
    _mm512_storeu_si512(out, (__m512i)sums.low);
    _mm512_storeu_si512(out + 16, (__m512i)sums.high);
}

INLINE Sums larger(Sums a, Sums b) {
    return (Sums){(Sixteen)_mm512_max_epi32((__m512i)a.low, (__m512i)b.low),
                  (Sixteen)_mm512_max_epi32((__m512i)a.high, (__m512i)b.high)};
}

/* With the intrinsics for these instructions, gcc copies or spills every sum. */
static inline TARGET Sums add_pairs(Sums sums, const Word *panel, int32_t word) {
    Sums lanes = load(panel), row = filled(word);
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums.low) : "v"(row.low), "v"(lanes.low));
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums.high) : "v"(row.low), "v"(lanes.high));
    return sums;
}

/* The instruction takes one side as unsigned, and that is why the row's bytes have an offset. */
static inline BYTES_TARGET Sums add_bytes(Sums sums, const Word *panel, int32_t word) {
    Sums lanes = load(panel), row = filled(word);
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums.low) : "v"(row.low), "v"(lanes.low));
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums.high) : "v"(row.low), "v"(lanes.high));
    return sums;
}

static inline SIGNS_TARGET Sums add_differing(Sums sums, const Word *panel, int32_t word) {
    Sums lanes = load(panel);
    sums.low += (Sixteen)_mm512_popcnt_epi32((__m512i)(lanes.low ^ word));
    sums.high += (Sixteen)_mm512_popcnt_epi32((__m512i)(lanes.high ^ word));
    return sums;
}

typedef __m512d Doubles;
#define doubles _mm512_loadu_pd
#define lesser _mm512_min_pd
#define any_equal(a, b) _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ)

#elif defined(__x86_64__)
#include <immintrin.h>
enum { LANES = 16, ROWS = 4 };
#define TARGET __attribute__((target("avx2")))
#define SIGNS_TARGET TARGET
#define KERNEL (__builtin_cpu_supports("avx2") ? "avx2" : NULL)
#define HAS_SIGNS 1

typedef int32_t Eight __attribute__((vector_size(32)));
typedef struct {
    Eight low, high;
} Sums;

INLINE Sums filled(int32_t value) { return (Sums){(Eight){0} + value, (Eight){0} + value}; }

INLINE Sums load(const Word *words) {
    return (Sums){(Eight)_mm256_loadu_si256((const void *)words),
                  (Eight)_mm256_loadu_si256((const void *)(words + 8))};
}

INLINE void store(int32_t *out, Sums sums) {
    _mm256_storeu_si256((void *)out, (__m256i)sums.low);
    _mm256_storeu_si256((void *)(out + 8), (__m256i)sums.high);
}

INLINE Sums larger(Sums a, Sums b) {
    return (Sums){(Eight)_mm256_max_epi32((__m256i)a.low, (__m256i)b.low),
                  (Eight)_mm256_max_epi32((__m256i)a.high, (__m256i)b.high)};
}

/* With the intrinsic for this addition, gcc copies or spills every sum. */
INLINE Eight plus(Eight sums, __m256i more) {
    __asm__("vpaddd %1, %0, %0" : "+x"(sums) : "x"(more));
    return sums;
}

static inline TARGET Sums add_pairs(Sums sums, const Word *panel, int32_t word) {
    Sums lanes = load(panel);
    __m256i row = _mm256_set1_epi32(word);
    return (Sums){plus(sums.low, _mm256_madd_epi16((__m256i)lanes.low, row)),
                  plus(sums.high, _mm256_madd_epi16((__m256i)lanes.high, row))};
}

/* Count each word's set bits, by looking up its half bytes in a table. */
INLINE __m256i count_bits(Eight words) {
    __m256i table = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    __m256i low = _mm256_shuffle_epi8(table, (__m256i)(words & 0x0f0f0f0f));
    __m256i high = _mm256_shuffle_epi8(table, (__m256i)((words >> 4) & 0x0f0f0f0f));
    __m256i pairs = _mm256_maddubs_epi16(_mm256_add_epi8(low, high), _mm256_set1_epi8(1));
    return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

static inline SIGNS_TARGET Sums add_differing(Sums sums, const Word *panel, int32_t word) {
    Sums lanes = load(panel);
    return (Sums){plus(sums.low, count_bits(lanes.low ^ word)),
                  plus(sums.high, count_bits(lanes.high ^ word))};
}

typedef __m256d Doubles;
#define doubles _mm256_loadu_pd
#define lesser _mm256_min_pd
#define any_equal(a, b) _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_EQ_OQ))

#elif defined(__aarch64__)
#include <arm_neon.h>
enum { LANES = 16, ROWS = 4, BYTE_OFFSET = 0 };
#define TARGET
#define SIGNS_TARGET
#define KERNEL "neon"
#define HAS_SIGNS 1

#if defined(__ARM_FEATURE_DOTPROD)
#define BYTES_TARGET
#define HAS_BYTES 1
#elif defined(__linux__) && !defined(__clang__)
#include <sys/auxv.h>
#define BYTES_TARGET __attribute__((target("arch=armv8.2-a+dotprod")))
#define HAS_BYTES (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
#endif

typedef int32x4x4_t Sums;

INLINE Sums filled(int32_t value) {
    int32x4_t four = vdupq_n_s32(value);
    return (Sums){{four, four, four, four}};
}

INLINE Sums load(const Word *words) {
    Sums sums;
    memcpy(&sums, words, sizeof sums);
    return sums;
}

INLINE void store(int32_t *out, Sums sums) {
    for (int i = 0; i < 4; i++) vst1q_s32(out + 4 * i, sums.val[i]);
}

INLINE Sums larger(Sums a, Sums b) {
    for (int i = 0; i < 4; i++) a.val[i] = vmaxq_s32(a.val[i], b.val[i]);
    return a;
}

static inline Sums add_pairs(Sums sums, const Word *panel, int32_t word) {
    int16_t row[2] = {(int16_t)word, (int16_t)(word >> 16)};
    for (int half = 0; half < 2; half++) {
        int16x8x2_t pairs = vld2q_s16((const int16_t *)(panel + 8 * half));
        for (int number = 0; number < 2; number++) {
            int16x8_t eight = pairs.val[number];
            sums.val[2 * half] = vmlal_n_s16(sums.val[2 * half], vget_low_s16(eight), row[number]);
            sums.val[2 * half + 1] = vmlal_high_n_s16(sums.val[2 * half + 1], eight, row[number]);
        }
    }
    return sums;
}

#if defined(HAS_BYTES)
static inline BYTES_TARGET Sums add_bytes(Sums sums, const Word *panel, int32_t word) {
    Sums lanes = load(panel);
    int8x16_t row = vreinterpretq_s8_s32(vdupq_n_s32(word));
    for (int i = 0; i < 4; i++)
        sums.val[i] = vdotq_s32(sums.val[i], vreinterpretq_s8_s32(lanes.val[i]), row);
    return sums;
}
#endif

static inline Sums add_differing(Sums sums, const Word *panel, int32_t word) {
    Sums lanes = load(panel);
    for (int i = 0; i < 4; i++) {
        int8x16_t counts = vcntq_s8(vreinterpretq_s8_s32(lanes.val[i] ^ word));
        sums.val[i] = vpadalq_s16(sums.val[i], vpaddlq_s8(counts));
    }
    return sums;
}

typedef float64x2_t Doubles;
#define doubles vld1q_f64
#define lesser vminnmq_f64
#define any_equal(a, b) vmaxvq_u32(vreinterpretq_u32_u64(vceqq_f64(a, b)))

#else
#error "there is no native kernel for this processor, so the NumPy reference will be used"
#endif

enum { DOUBLES = sizeof(Doubles) / sizeof(double) };

/* One of add_pairs, add_bytes and add_differing. The compiler inlines it. */
typedef Sums Step(Sums sums, const Word *panel, int32_t word);

/* Multiply a panel with ROWS rows of so many words. Past `count` rows, the last one is repeated.
 * The loop takes `stride` words at a time, which must divide `words`. Meanwhile as many bytes as
 * the rows have are fetched into the cache from `ahead`, which need not be valid. */
INLINE void multiply(Step step, int stride, const Word *panel, const Word *rows, int64_t count,
                     int64_t words, const Word *ahead, Sums out[ROWS]) {
    const Word *row[ROWS];
#pragma GCC unroll 8
    for (int r = 0; r < ROWS; r++) {
        row[r] = rows + (r < count ? r : count - 1) * words;
        out[r] = filled(0);
    }
    int64_t at = 0;
    do
#pragma GCC unroll 4
        for (int i = 0; i < stride; i++) {
            if (i % 2 == 0) __builtin_prefetch(ahead + (at + i) * ROWS, 0, 2);
#pragma GCC unroll 8
            for (int r = 0; r < ROWS; r++)
                out[r] = step(out[r], panel + (at + i) * LANES, row[r][at + i]);
        }
    while ((at += stride) < words);
}
