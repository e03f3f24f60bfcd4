/* Finds each query vector's largest product with a page's rows, in an order that suits the cache.
 * native.py checks and allocates all that these structures point to. */
#pragma once
#include "lanes.h"

/* A group of panels and a strip of rows together stay in the second-level cache. */
enum { GROUP_BYTES = 384 << 10, STRIP_BYTES = 64 << 10, AHEAD_BYTES = 64 << 10 };

/* Query i has the lanes from offsets[i] up to offsets[i + 1]. `best` has room for every lane. */
typedef struct {
    const Word *panels;
    const int64_t *offsets;
    int64_t count;
    int32_t *best;
} Queries;

/* Page i has the rows from offsets[i] up to offsets[i + 1], of `width` numbers of 16, 8 or 1 bits.
 * A bit is a sign: 1 for 1, and 0 for -1, with the first number in a byte's lowest bit. */
typedef struct {
    const char *numbers;
    const int64_t *offsets;
    int64_t count, width, bits;
} Pages;

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

INLINE int64_t rows_of(Pages pages, int64_t page) {
    return pages.offsets[page + 1] - pages.offsets[page];
}

INLINE const void *stored_row(Pages pages, int64_t row) {
    return pages.numbers + row * (pages.width * pages.bits / 8);
}

/* Some rows in the form that a step takes, and the stored numbers that will be needed next. */
typedef struct {
    const Word *first, *ahead;
    int64_t count, words;
} Rows;

/* Describe `count` of the stored rows from `row` on, which lie at `first` in so many words each. */
INLINE Rows rows_at(Pages pages, int64_t row, int64_t count, const void *first, int64_t words) {
    const char *ahead = (const char *)stored_row(pages, row + count);
    if (count * words * sizeof(Word) > AHEAD_BYTES)
        ahead = (const char *)stored_row(pages, row) + AHEAD_BYTES;
    return (Rows){first, (const Word *)ahead, count, words};
}

/* Raise one panel's `best` to its largest products with these rows. */
INLINE void raise_in_strides(Step step, int stride, const Word *panel, Rows rows, int32_t *best) {
    Sums most = load(best), products[ROWS];
    for (; rows.count >= ROWS; rows.count -= ROWS) {
        multiply(step, stride, panel, rows.first, ROWS, rows.words, rows.ahead, products);
        for (int r = 0; r < ROWS; r++) most = larger(most, products[r]);
        rows.first += ROWS * rows.words;
        rows.ahead += ROWS * rows.words;
    }
    if (rows.count) {
        multiply(step, stride, panel, rows.first, rows.count, rows.words, rows.ahead, products);
        for (int r = 0; r < ROWS; r++) most = larger(most, products[r]);
    }
    store(best, most);
}

/* Do that with the longest stride that fits. */
INLINE void raise_best(Step step, const Word *panel, Rows rows, int32_t *best) {
    if (rows.words % 4 == 0) raise_in_strides(step, 4, panel, rows, best);
    else raise_in_strides(step, 1, panel, rows, best);
}

/* `raise_best` with one step. Each is a function APART, so that it has all the registers. */
typedef void Raise(const Word *panel, const Rows *rows, int32_t *best);
#define APART static __attribute__((noinline))

/* Start on a new page, in the panels that hold the lanes from `first` up to `stop`. */
INLINE void clear_maxima(Queries queries, int64_t first, int64_t stop) {
    for (first -= first % LANES; first < stop; first += LANES)
        store(queries.best + first, filled(INT32_MIN));
}

/* Raise `best` in those panels to their largest products with these rows. */
INLINE void raise_maxima(Raise raise, Queries queries, int64_t first, int64_t stop, Rows rows) {
    int64_t words = rows.words;
    int64_t group = LANES * (1 + (GROUP_BYTES - 1) / (words * sizeof(Word) * LANES));
    int64_t height = ROWS * (1 + (STRIP_BYTES - 1) / (words * sizeof(Word) * ROWS));
    for (first -= first % LANES; first < stop; first += group)
        for (int64_t row = 0; row < rows.count; row += height) {
            Rows strip = {rows.first + row * words, rows.ahead + row * words,
                          smaller(height, rows.count - row), words};
            for (int64_t lane = first; lane < smaller(stop, first + group); lane += LANES)
                raise(queries.panels + lane * words, &strip, queries.best + lane);
        }
}

INLINE int64_t sum_of_maxima(Queries queries, int64_t query) {
    int64_t sum = 0;
    for (int64_t lane = queries.offsets[query]; lane < queries.offsets[query + 1]; lane++)
        sum += queries.best[lane];
    return sum;
}
