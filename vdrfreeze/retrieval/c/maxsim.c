/* Computes exact MaxSim. maxsim.py is the reference; native.py checks and allocates arguments. */
#include "lanes.h"

/* Name the instruction set, or return NULL if this processor cannot run it. */
const char *vdr_kernel(void) { return KERNEL; }

/* Score every page for every query. `panels` holds the queries' vectors, and `vectors` the pages'.
 * `best` is scratch, with room for every lane of every panel. `scores` is (pages, queries), and
 * the row of a page with no vectors is left as it is. */
TARGET void vdr_maxsim(const int16_t *panels, const int64_t *query_offsets, int64_t queries,
                       const int16_t *vectors, const int64_t *page_offsets, int64_t pages,
                       int64_t width, int32_t *best, int64_t *scores) {
    for (int64_t page = 0; page < pages; page++) {
        int64_t start = page_offsets[page], stop = page_offsets[page + 1];
        if (start == stop) continue;
        for (int64_t lane = 0; lane < query_offsets[queries]; lane += LANES) {
            Sums most = filled(INT32_MIN), products[ROWS];
            for (int64_t row = start; row < stop; row += ROWS) {
                multiply(panels + lane * width, vectors + row * width, stop - row, width, products);
                for (int r = 0; r < ROWS; r++) most = larger(most, products[r]);
            }
            store(best + lane, most);
        }
        for (int64_t query = 0; query < queries; query++) {
            int64_t sum = 0;
            for (int64_t lane = query_offsets[query]; lane < query_offsets[query + 1]; lane++)
                sum += best[lane];
            scores[page * queries + query] = sum;
        }
    }
}
