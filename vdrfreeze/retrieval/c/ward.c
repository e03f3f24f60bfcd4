/* Clusters points by Ward's linkage, with the same merges and the same bits as ward.py.
 * Compile with -ffp-contract=off, since a fused multiply-add rounds differently.
 *
 * Two kinds of laziness make it quick, and change no cost and no choice:
 *  - A merge writes only the union's row. Another row copies that column when it is next read.
 *  - `bound[i]` is a lower bound on row i's lowest cost to a later row. It is made exact only when
 *    it is the lowest of all the bounds.
 */
#include <math.h>

#include "lanes.h"

/* Holds the state of a clustering. A cluster is named by its first row. */
typedef struct {
    int64_t count, stride, leaves;
    double *cost; /* (count, stride) */
    double *size, *bound;
    double *gone;     /* 0 for a cluster, and infinity once it has joined an earlier one */
    int64_t *seen;    /* the number of merges that each row reflects */
    int64_t *formed;  /* the merge that last changed each cluster, from 1 */
    int64_t *unions;  /* the clusters that merges have formed and that remain, oldest first */
    int64_t *winners; /* a tournament of the bounds, as a heap of (2, leaves) */
    int64_t union_count;
} Tree;

/* Return row i's lowest cost to a later cluster. Adding `gone` leaves a cost as it is, or makes it
 * infinite if that cluster no longer exists. */
INLINE double least(const Tree *t, const double *row, int64_t i) {
    Doubles low[4];
    for (int n = 0; n < 4; n++) low[n] = (Doubles){0} + INFINITY;
    for (int64_t at = i + 1; at < t->count; at += 4 * DOUBLES)
        for (int n = 0; n < 4; n++)
            low[n] = lesser(doubles(row + at + n * DOUBLES) + doubles(t->gone + at + n * DOUBLES),
                            low[n]);
    Doubles all = lesser(lesser(low[0], low[1]), lesser(low[2], low[3]));
    double lowest = INFINITY;
    for (int n = 0; n < DOUBLES; n++) lowest = all[n] < lowest ? all[n] : lowest;
    return lowest;
}

/* Return the first later cluster whose cost to row i is `bound[i]`, which must be exact. */
INLINE int64_t partner(const Tree *t, const double *row, int64_t i) {
    Doubles wanted = (Doubles){0} + t->bound[i];
    int64_t at = i + 1;
    while (!any_equal(doubles(row + at) + doubles(t->gone + at), wanted)) at += DOUBLES;
    while (row[at] + t->gone[at] != t->bound[i]) at++;
    return at;
}

/* Set row i's bound, and update the tournament tree so that winners[1] is the row with the lowest.
 * Between equal bounds the lower row wins. */
INLINE void set_bound(Tree *t, int64_t i, double bound) {
    t->bound[i] = bound;
    for (int64_t node = t->leaves + i; node > 1; node /= 2) {
        int64_t rival = t->winners[node ^ 1];
        int loses = (t->bound[rival] < bound) | ((t->bound[rival] == bound) & (rival < i));
        t->winners[node / 2] = i = loses ? rival : i;
        bound = t->bound[i];
    }
}

/* Return row i of the costs, after copying in its costs to the unions formed since its last use. */
INLINE double *fresh_row(Tree *t, int64_t i, int64_t merges) {
    double *row = t->cost + i * t->stride;
    for (int64_t u = t->union_count - 1; u >= 0 && t->formed[t->unions[u]] > t->seen[i]; u--)
        row[t->unions[u]] = t->cost[t->unions[u] * t->stride + i];
    t->seen[i] = merges;
    return row;
}

/* Make each point a cluster: fill in the squared distances, the sizes and the bounds. */
INLINE void start(Tree *t, const int16_t *panels, const int16_t *points, int64_t width) {
    double *square = t->size; /* borrowed until the costs are known */
    for (int64_t i = 0; i < t->stride; i++) {
        int32_t sum = 0;
        for (int64_t at = 0; i < t->count && at < width; at++)
            sum += points[i * width + at] * points[i * width + at];
        square[i] = sum;
    }
    for (int64_t i = 0; i < t->count; i += ROWS)
        for (int64_t lane = 0; lane < t->count; lane += LANES) {
            Sums sums[ROWS];
            int32_t products[ROWS][LANES];
            const Word *panel = (const Word *)(panels + lane * width);
            const Word *rows = (const Word *)(points + i * width);
            multiply(add_pairs, 1, panel, rows, t->count - i, width / 2, rows, sums);
            for (int r = 0; r < ROWS; r++) store(products[r], sums[r]);
            for (int r = 0; r < ROWS && i + r < t->count; r++) {
                double *row = t->cost + (i + r) * t->stride + lane, own = square[i + r];
#pragma omp simd
                for (int j = 0; j < LANES; j++)
                    row[j] = own + square[lane + j] - 2.0 * products[r][j];
            }
        }
    for (int64_t i = 0; i < t->leaves; i++) t->bound[i] = INFINITY, t->winners[t->leaves + i] = i;
    for (int64_t node = t->leaves - 1; node > 0; node--) t->winners[node] = t->winners[2 * node];
    for (int64_t i = t->count; i < t->stride; i++)
        t->gone[i] = INFINITY; /* `least` reads past the end */
    for (int64_t i = 0; i < t->count; i++) {
        t->size[i] = 1;
        memset(t->cost + i * t->stride + t->count, 0, (t->stride - t->count) * sizeof(double));
        set_bound(t, i, least(t, t->cost + i * t->stride, i));
    }
}

/* Merge cluster j into cluster i, where i < j and row i is fresh. `merges` have been done. */
INLINE void merge(Tree *t, int64_t i, int64_t j, int64_t merges) {
    double *a = t->cost + i * t->stride, *b = fresh_row(t, j, merges), *size = t->size;
    double between = a[j], size_i = size[i], size_j = size[j];
#pragma omp simd
    for (int64_t k = 0; k < t->count; k++) /* Lance-Williams, in the reference's order */
        a[k] = ((size_i + size[k]) * a[k] + (size_j + size[k]) * b[k] - size[k] * between) /
               (size_i + size_j + size[k]);
    size[i] += size_j;
    t->gone[j] = INFINITY;
    set_bound(t, j, INFINITY);
    set_bound(t, i, least(t, a, i));

    int64_t lowered = 0; /* a union is no closer than its parts were, but for rounding */
#pragma omp simd reduction(| : lowered)
    for (int64_t k = 0; k < i; k++) lowered |= a[k] + t->gone[k] < t->bound[k];
    for (int64_t k = 0; lowered && k < i; k++)
        if (a[k] + t->gone[k] < t->bound[k]) set_bound(t, k, a[k]);

    int64_t kept = 0;
    for (int64_t u = 0; u < t->union_count; u++)
        if (t->unions[u] != i && t->unions[u] != j) t->unions[kept++] = t->unions[u];
    t->unions[kept] = i;
    t->union_count = kept + 1;
    t->seen[i] = t->formed[i] = merges + 1;
}

/* Do the `merges` cheapest merges, and write each one's two clusters to `pairs`.
 *
 * `panels` holds the `points` again, packed. `shape` is count, width, stride and leaves.
 * `stride` is at least `count` + 2 LANES, and `leaves` is a power of two that is at least `stride`.
 * `cost` is (count, stride). `reals` is (3, leaves) and `integers` (5, leaves), and both start as
 * zeros. `pairs` is (merges, 2). */
TARGET void vdr_ward(const int16_t *panels, const int16_t *points, const int64_t *shape,
                     double *cost, double *reals, int64_t *integers, int64_t merges,
                     int64_t *pairs) {
    int64_t count = shape[0], width = shape[1], stride = shape[2], leaves = shape[3];
    Tree t = {count,
              stride,
              leaves,
              cost,
              reals,
              reals + leaves,
              reals + 2 * leaves,
              integers,
              integers + leaves,
              integers + 2 * leaves,
              integers + 3 * leaves,
              0};
    start(&t, panels, points, width);
    for (int64_t done = 0; done < merges;) {
        int64_t i = t.winners[1];
        double *row = fresh_row(&t, i, done), lowest = least(&t, row, i);
        if (lowest != t.bound[i]) {
            set_bound(&t, i, lowest);
            continue;
        }
        pairs[2 * done] = i;
        pairs[2 * done + 1] = partner(&t, row, i);
        merge(&t, i, pairs[2 * done + 1], done);
        done++;
    }
}
