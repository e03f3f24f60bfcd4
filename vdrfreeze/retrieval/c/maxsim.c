/* Computes exact MaxSim. maxsim.py is the reference; native.py checks and allocates arguments.
 * `scores` is (pages, queries), and the row of a page with no vectors is left as it is. */
#include "maxima.h"

enum { FEW_LANES = 128, PIECE_BYTES = 16 << 10 };

/* Name the instruction set, or return NULL if this processor cannot run it. */
const char *vdr_kernel(void) { return KERNEL; }

/* Say whether this processor can run vdr_hamming. */
int vdr_has_signs(void) { return HAS_SIGNS != 0; }

APART TARGET void raise_by_pairs(const Word *panel, const Rows *rows, int32_t *best) {
    raise_best(add_pairs, panel, *rows, best);
}

APART SIGNS_TARGET void raise_by_signs(const Word *panel, const Rows *rows, int32_t *best) {
    /* At the usual widths a row is so short that a loop over its words would cost the most. The
     * branches are alike, but in two of them the compiler knows the length. */
    if (rows->words == 2) raise_best(add_differing, panel, *rows, best);
    else if (rows->words == 4) raise_best(add_differing, panel, *rows, best);
    else raise_best(add_differing, panel, *rows, best);
}

/* Write 32 signs as 1 and -1. */
INLINE void widen_signs(uint32_t signs, int16_t *out) {
#if defined(AVX512)
    __m512i wide = _mm512_mask_blend_epi16(signs, _mm512_set1_epi16(-1), _mm512_set1_epi16(1));
    _mm512_storeu_si512(out, wide);
#else
    typedef uint16_t Sixteen __attribute__((vector_size(32)));
    Sixteen bits = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    for (int half = 0; half < 2; half++) {
        Sixteen wide = (Sixteen)((bits & (uint16_t)(signs >> 16 * half)) == 0) | 1;
        memcpy(out + 16 * half, &wide, sizeof wide);
    }
#endif
}

/* Return `count` stored rows as int16: where they lie, or else widened into `scratch`. */
INLINE Rows int16_rows(Pages pages, int64_t row, int64_t count, int16_t *restrict scratch) {
    const void *numbers = stored_row(pages, row);
    if (pages.bits == 8)
        for (int64_t i = 0; i < count * pages.width; i++) scratch[i] = ((const int8_t *)numbers)[i];
    if (pages.bits == 1)
        for (int64_t i = 0; i < count * pages.width / 32; i++)
            widen_signs(((const Word *)numbers)[i], scratch + 32 * i);
    return rows_at(pages, row, count, pages.bits == 16 ? numbers : scratch, pages.width / 2);
}

/* Find a page's maxima for the lanes from `first` up to `stop`. */
INLINE void find_maxima(Queries queries, int64_t first, int64_t stop, Pages pages, int64_t page,
                        int16_t *scratch) {
    /* For a few lanes, widening would cost too much if it left the first-level cache. */
    int64_t height = rows_of(pages, page), end = pages.offsets[page + 1];
    if (pages.bits < 16 && stop - first <= FEW_LANES)
        height = ROWS * (1 + (PIECE_BYTES - 1) / (pages.width * sizeof *scratch * ROWS));
    clear_maxima(queries, first, stop);
    for (int64_t row = pages.offsets[page]; row < end; row += height)
        raise_maxima(raise_by_pairs, queries, first, stop,
                     int16_rows(pages, row, smaller(height, end - row), scratch));
}

/* Score the pairs for which `wanted`, of the shape of `scores`, is not 0, or all if it is NULL.
 * The panels hold int16. `scratch` has room for the longest page as int16. */
TARGET void vdr_maxsim(const Word *panels, const int64_t *query_offsets, int64_t query_count,
                       int32_t *best, const char *numbers, const int64_t *page_offsets,
                       int64_t page_count, int64_t width, int64_t bits, const uint8_t *wanted,
                       int16_t *scratch, int64_t *scores) {
    Queries queries = {panels, query_offsets, query_count, best};
    Pages pages = {numbers, page_offsets, page_count, width, bits};
    for (int64_t page = 0; page < pages.count; page++) {
        if (rows_of(pages, page) == 0) continue;
        const uint8_t *is_wanted = wanted ? wanted + page * queries.count : NULL;
        /* Each round takes a run of neighbouring queries that are wanted. */
        for (int64_t first = 0, stop; first < queries.count; first = stop + 1) {
            stop = wanted ? first : queries.count;
            while (stop < queries.count && is_wanted[stop]) stop++;
            if (stop == first) continue;
            find_maxima(queries, queries.offsets[first], queries.offsets[stop], pages, page,
                        scratch);
            for (int64_t query = first; query < stop; query++)
                scores[page * queries.count + query] = sum_of_maxima(queries, query);
        }
    }
}

/* Score pages of signs for queries of signs. The panels hold the queries' signs inverted, so the
 * bits that differ are the signs that agree. If n agree, the dot product is n - (width - n). */
TARGET void vdr_hamming(const Word *panels, const int64_t *query_offsets, int64_t query_count,
                        int32_t *best, const char *numbers, const int64_t *page_offsets,
                        int64_t page_count, int64_t width, int64_t *scores) {
    Queries queries = {panels, query_offsets, query_count, best};
    Pages pages = {numbers, page_offsets, page_count, width, 1};
    int64_t lanes = queries.offsets[queries.count];
    for (int64_t page = 0; page < pages.count; page++) {
        int64_t row = pages.offsets[page], count = rows_of(pages, page);
        if (count == 0) continue;
        clear_maxima(queries, 0, lanes);
        raise_maxima(raise_by_signs, queries, 0, lanes,
                     rows_at(pages, row, count, stored_row(pages, row), width / 32));
        for (int64_t query = 0; query < queries.count; query++) {
            int64_t vectors = queries.offsets[query + 1] - queries.offsets[query];
            scores[page * queries.count + query] =
                2 * sum_of_maxima(queries, query) - vectors * width;
        }
    }
}
