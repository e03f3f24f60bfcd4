/* Ward's clustering, with the merges and the bits of ward.py. Compile with -ffp-contract=off.
 *
 * Two kinds of laziness make it quick, and change no cost and no choice:
 *  - A merge writes only the union's row. Another row copies that column when it is next read.
 *  - `bound[i]` is at most row i's least cost to a later row. It is made exact when it is the least.
 */
#include <math.h>

#include "lanes.h"

typedef struct {
    int64_t count, stride;
    double *cost;     /* (count, stride) */
    double *size, *bound;
    double *gone;     /* 0 for a cluster, and infinity once it has joined an earlier one */
    int64_t *seen;    /* the number of merges that each row reflects */
    int64_t *formed;  /* the merge that last changed each cluster, from 1 */
    int64_t *unions;  /* the clusters that merges have formed and that remain, oldest first */
    int64_t union_count;
} Tree;

/* Costs are never negative, and each is an exact choice, so any order finds the same least. */
INLINE double least(const double *values, const double *gone, int64_t from, int64_t to) {
    double low[LANES], lowest = INFINITY;
    for (int lane = 0; lane < LANES; lane++) low[lane] = INFINITY;
    for (; from + LANES <= to; from += LANES)
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++) {
            double value = values[from + lane] + gone[from + lane];
            low[lane] = value < low[lane] ? value : low[lane];
        }
    for (; from < to; from++) lowest = values[from] + gone[from] < lowest ? values[from] : lowest;
    for (int lane = 0; lane < LANES; lane++) lowest = low[lane] < lowest ? low[lane] : lowest;
    return lowest;
}

INLINE int64_t first_with(double value, const double *values, const double *gone, int64_t from) {
    while (values[from] != value || gone[from]) from++;
    return from;
}

INLINE double *fresh_row(Tree *t, int64_t i, int64_t merges) {
    double *row = t->cost + i * t->stride;
    for (int64_t u = t->union_count - 1; u >= 0 && t->formed[t->unions[u]] > t->seen[i]; u--)
        row[t->unions[u]] = t->cost[t->unions[u] * t->stride + i];
    t->seen[i] = merges;
    return row;
}

INLINE void start(Tree *t, const int16_t *panels, const int16_t *points, int64_t width) {
    double *square = t->size; /* borrowed until the costs are known */
    for (int64_t i = 0; i < t->stride; i++) {
        int32_t sum = 0;
        for (int64_t at = 0; i < t->count && at < width; at++) sum += points[i * width + at] * points[i * width + at];
        square[i] = sum;
    }
    for (int64_t i = 0; i < t->count; i += ROWS)
        for (int64_t lane = 0; lane < t->count; lane += LANES) {
            Sums sums[ROWS];
            int32_t products[ROWS][LANES];
            multiply(panels + lane * width, points + i * width, t->count - i, width, sums);
            for (int r = 0; r < ROWS; r++) store(products[r], sums[r]);
            for (int r = 0; r < ROWS && i + r < t->count; r++) {
                double *row = t->cost + (i + r) * t->stride + lane, own = square[i + r];
#pragma omp simd
                for (int j = 0; j < LANES; j++) row[j] = own + square[lane + j] - 2.0 * products[r][j];
            }
        }
    for (int64_t i = 0; i < t->count; i++) {
        t->size[i] = 1;
        t->bound[i] = least(t->cost + i * t->stride, t->gone, i + 1, t->count);
    }
}

INLINE void merge(Tree *t, int64_t i, int64_t j, int64_t merges) {
    double *a = t->cost + i * t->stride, *b = fresh_row(t, j, merges), *size = t->size;
    double between = a[j], size_i = size[i], size_j = size[j], *bound = t->bound;
#pragma omp simd
    for (int64_t k = 0; k < t->count; k++) /* Lance-Williams, in the reference's order */
        a[k] = ((size_i + size[k]) * a[k] + (size_j + size[k]) * b[k] - size[k] * between) / (size_i + size_j + size[k]);
#pragma omp simd
    for (int64_t k = 0; k < i; k++) bound[k] = a[k] < bound[k] ? a[k] : bound[k];
    size[i] += size_j;
    t->gone[j] = INFINITY;
    bound[i] = least(a, t->gone, i + 1, t->count);

    int64_t kept = 0;
    for (int64_t u = 0; u < t->union_count; u++)
        if (t->unions[u] != i && t->unions[u] != j) t->unions[kept++] = t->unions[u];
    t->unions[kept] = i;
    t->union_count = kept + 1;
    t->seen[i] = t->formed[i] = merges + 1;
}

/* `stride` is `count` rounded up to whole panels, or more. `cost` is (count, stride); `reals` and
 * `integers` are (3, stride) and start as zeros. `pairs` is (merges, 2). */
TARGET void vdr_ward(const int16_t *panels, const int16_t *points, int64_t count, int64_t width, int64_t stride,
                     double *cost, double *reals, int64_t *integers, int64_t merges, int64_t *pairs) {
    Tree t = {count, stride, cost, reals, reals + stride, reals + 2 * stride,
              integers, integers + stride, integers + 2 * stride, 0};
    start(&t, panels, points, width);
    for (int64_t done = 0; done < merges;) {
        double lowest = least(t.bound, t.gone, 0, count);
        int64_t i = first_with(lowest, t.bound, t.gone, 0);
        double *row = fresh_row(&t, i, done);
        t.bound[i] = least(row, t.gone, i + 1, count);
        if (t.bound[i] != lowest) continue;
        pairs[2 * done] = i;
        pairs[2 * done + 1] = first_with(lowest, row, t.gone, i + 1);
        merge(&t, i, pairs[2 * done + 1], done);
        done++;
    }
}
