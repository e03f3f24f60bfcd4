/* Computes an upper bound of MaxSim from 8-bit products, which take half the time of exact ones.
 *
 * Proof. Write each of a page's rows as p = s P + e, and each query vector as q = t Q + f, where P
 * and Q are bytes, s and t are positive integers, s is one number for the whole page, and e and f
 * are the exact integer remainders. Then, by the Cauchy-Schwarz inequality,
 *
 *     q.p  =  s t Q.P + q.e + s f.P  <=  s t Q.P + |q| |e| + s |f| |P|.
 *
 * Let E and N be at least the largest |e| and |P| in the page. Take the maximum over its rows, and
 * the sum over the query's vectors:
 *
 *     MaxSim  <=  s sum(t max Q.P) + E sum |q| + s N sum |f|.
 *
 * This holds however P and Q were rounded, since e and f are measured afterwards. All of it is
 * integer arithmetic, and each length is rounded up. bound.py prepares the queries' side.
 */
#include <math.h>

#include "maxima.h"

#if !defined(HAS_BYTES)
int vdr_has_bytes(void) { return 0; }
#else

/* Say whether this processor can run vdr_bound. */
int vdr_has_bytes(void) { return HAS_BYTES != 0; }

APART BYTES_TARGET void raise_by_bytes(const Word *panel, const Rows *rows, int32_t *best) {
    raise_best(add_bytes, panel, *rows, best);
}

typedef struct {
    int64_t step, remainder, length; /* s, E and N */
} Rounding;

/* Return an integer that is at least the square root, which a double gives to far within 1. */
INLINE int64_t root_above(int32_t square) { return square ? (int64_t)sqrt(square) + 1 : 0; }

/* Round int16 rows to bytes. A number of P is at most 127 and one of e under 200, so the squares
 * of their lengths fit 32 bits for a width up to 32,768. */
INLINE Rounding round_int16(const int16_t *rows, int64_t count, int64_t width,
                            uint8_t *restrict out) {
    int16_t low = 0, high = 5 * 127; /* so that the step is 5 or more, and `inverse` fits */
    for (int64_t i = 0; i < count * width; i++) {
        low = rows[i] < low ? rows[i] : low;
        high = rows[i] > high ? rows[i] : high;
    }
    int16_t step = ((high > -low ? high : -low) + 126) / 127, inverse = (1 << 17) / step;
    __asm__("" : "+r"(inverse)); /* or gcc forgets that it has 16 bits, and multiplies in 32 */
    int32_t remainder = 0, length = 0;
    for (int64_t start = 0; start < count * width; start += width) {
        int32_t e_square = 0, p_square = 0;
        for (int64_t i = start; i < start + width; i++) {
            int16_t twice = (rows[i] * inverse) >> 16, rounded = (int16_t)(twice + 1) >> 1;
            int16_t left = rows[i] - step * rounded;
            out[i] = rounded + BYTE_OFFSET;
            e_square += left * left;
            p_square += rounded * rounded;
        }
        remainder = e_square > remainder ? e_square : remainder;
        length = p_square > length ? p_square : length;
    }
    return (Rounding){step, root_above(remainder), root_above(length)};
}

/* Copy one row of int8, and return the square of its length. */
INLINE int32_t copy_row(const int8_t *row, int64_t width, uint8_t *restrict out) {
    int32_t square = 0;
    int64_t i = 0;
#if defined(AVX512)
    /* The square of a number x is (x + 128) x - 128 x, which takes two byte products. */
    __m512i offset = _mm512_set1_epi8((char)BYTE_OFFSET), sums = {0}, excess = {0};
    for (; i + 64 <= width; i += 64) {
        __m512i numbers = _mm512_loadu_si512(row + i), raised = _mm512_add_epi8(numbers, offset);
        _mm512_storeu_si512(out + i, raised);
        sums = _mm512_dpbusd_epi32(sums, raised, numbers);
        excess = _mm512_dpbusd_epi32(excess, offset, numbers);
    }
    square = _mm512_reduce_add_epi32(_mm512_sub_epi32(sums, excess));
#endif
    for (; i < width; i++) {
        out[i] = row[i] + BYTE_OFFSET;
        square += row[i] * row[i];
    }
    return square;
}

/* Copy int8 rows, which need no rounding. */
INLINE Rounding copy_int8(const int8_t *rows, int64_t count, int64_t width, uint8_t *restrict out) {
    int32_t length = 0;
    for (int64_t start = 0; start < count * width; start += width) {
        int32_t p_square = copy_row(rows + start, width, out + start);
        length = p_square > length ? p_square : length;
    }
    return (Rounding){1, 0, root_above(length)};
}

/* Write signs as 1 and -1, which need no rounding. */
INLINE Rounding copy_signs(const Word *rows, int64_t count, int64_t width, uint8_t *restrict out) {
    for (int64_t i = 0; i < count * width / 32; i++) {
#if defined(AVX512)
        __m256i bytes = _mm256_mask_blend_epi8(rows[i], _mm256_set1_epi8(BYTE_OFFSET - 1),
                                               _mm256_set1_epi8((char)(BYTE_OFFSET + 1)));
        _mm256_storeu_si256((void *)(out + 32 * i), bytes);
#else
        uint8x8_t bits = {1, 2, 4, 8, 16, 32, 64, 128};
        for (int part = 0; part < 4; part++) {
            uint8x8_t is_negative = (uint8x8_t)((bits & (uint8_t)(rows[i] >> 8 * part)) == 0);
            vst1_u8(out + 32 * i + 8 * part, (is_negative | 1) + (uint8_t)BYTE_OFFSET);
        }
#endif
    }
    return (Rounding){1, 0, root_above(width)};
}

/* Write the bound of each page and query to `bounds`, which is as the `scores` of maxsim.c. The
 * panels hold Q, and `steps` each lane's t. `terms` is (queries, 3): the sums over a query of |q|,
 * of |f|, and of t times all of Q's numbers. `scratch` has room for the longest page as bytes. */
TARGET void vdr_bound(const Word *panels, const int64_t *query_offsets, int64_t query_count,
                      int32_t *best, const char *numbers, const int64_t *page_offsets,
                      int64_t page_count, int64_t width, int64_t bits, const int32_t *steps,
                      const int64_t (*terms)[3], uint8_t *scratch, int64_t *bounds) {
    Queries queries = {panels, query_offsets, query_count, best};
    Pages pages = {numbers, page_offsets, page_count, width, bits};
    int64_t lanes = queries.offsets[queries.count];
    for (int64_t page = 0; page < pages.count; page++) {
        int64_t row = pages.offsets[page], count = rows_of(pages, page);
        if (count == 0) continue;
        const void *rows = stored_row(pages, row);
        Rounding rounding = bits == 16  ? round_int16(rows, count, width, scratch)
                            : bits == 8 ? copy_int8(rows, count, width, scratch)
                                        : copy_signs(rows, count, width, scratch);
        clear_maxima(queries, 0, lanes);
        raise_maxima(raise_by_bytes, queries, 0, lanes,
                     rows_at(pages, row, count, scratch, width / 4));
        for (int64_t query = 0; query < queries.count; query++) {
            int64_t sum = -BYTE_OFFSET * terms[query][2];
            for (int64_t lane = queries.offsets[query]; lane < queries.offsets[query + 1]; lane++)
                sum += (int64_t)steps[lane] * best[lane];
            bounds[page * queries.count + query] =
                rounding.step * (sum + rounding.length * terms[query][1]) +
                rounding.remainder * terms[query][0];
        }
    }
}
#endif
