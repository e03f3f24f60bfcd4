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

typedef struct { int64_t place; double value; } Least;

/* The least of values[from:to] that is not gone, and its first place. A cost is never negative, so
 * adding `gone` leaves it as it is or makes it infinite. */
INLINE Least least(const double *values, const double *gone, int64_t from, int64_t to) {
    Doubles low[4];
    for (int i = 0; i < 4; i++) low[i] = (Doubles){0} + INFINITY;
    int64_t at = from;
    for (; at + 4 * DOUBLES <= to; at += 4 * DOUBLES)
        for (int i = 0; i < 4; i++)
            low[i] = lesser(doubles(values + at + i * DOUBLES) + doubles(gone + at + i * DOUBLES), low[i]);

    double lanes[4 * DOUBLES];
    memcpy(lanes, low, sizeof lanes);
    Doubles all = lesser(lesser(low[0], low[1]), lesser(low[2], low[3]));
    Least found = {to, INFINITY};
    for (int i = 0; i < DOUBLES; i++) found.value = all[i] < found.value ? all[i] : found.value;
    for (; at < to; at++)
        if (values[at] + gone[at] < found.value) found = (Least){at, values[at]};
    for (int lane = 0; lane < 4 * DOUBLES; lane++)
        if (lanes[lane] == found.value)
            for (at = from + lane; at < found.place; at += 4 * DOUBLES)
                if (values[at] + gone[at] == found.value) found.place = at;
    return found;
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
        t->bound[i] = least(t->cost + i * t->stride, t->gone, i + 1, t->count).value;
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
    bound[i] = least(a, t->gone, i + 1, t->count).value;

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
        Least top = least(t.bound, t.gone, 0, count);
        Least partner = least(fresh_row(&t, top.place, done), t.gone, top.place + 1, count);
        t.bound[top.place] = partner.value;
        if (partner.value != top.value) continue;
        pairs[2 * done] = top.place;
        pairs[2 * done + 1] = partner.place;
        merge(&t, top.place, partner.place, done++);
    }
}
