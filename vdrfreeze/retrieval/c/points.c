/* Computes the points that HAC clusters, with the same bits as positions.mix.
 * Compile with -ffp-contract=off, since a fused multiply-add rounds differently. */
#include <math.h>

#include "lanes.h"

/* Scale ROWS rows to unit length. The rows are interleaved for speed, but each row's own sum runs
 * from left to right, as in the reference. */
INLINE void normalise(double *rows, int64_t width) {
    double sums[ROWS] = {0};
    for (int64_t at = 0; at < width; at++)
        for (int r = 0; r < ROWS; r++) sums[r] += rows[r * width + at] * rows[r * width + at];
    for (int r = 0; r < ROWS; r++) {
        double norm = sums[r] == 0 ? 1 : sqrt(sums[r]);
        for (int64_t at = 0; at < width; at++) rows[r * width + at] /= norm;
    }
}

/* Write unit((1 - w) unit(vector) + w code) to `points`, in fixed point, for `count` vectors.
 * `weights` is 1 - w and w. `rows` is (ROWS, width) of scratch, and starts as zeros. */
TARGET void vdr_points(const int16_t *vectors, const double *code, int64_t count, int64_t width,
                       const double *weights, double *rows, int16_t *points) {
    double vector_weight = weights[0], code_weight = weights[1];
    for (int64_t start = 0; start < count * width; start += ROWS * width) {
        int64_t left = count * width - start, numbers = left < ROWS * width ? left : ROWS * width;
        for (int64_t i = 0; i < numbers; i++) rows[i] = vectors[start + i];
        normalise(rows, width);
        for (int64_t i = 0; i < numbers; i++)
            rows[i] = vector_weight * rows[i] + code_weight * code[start + i];
        normalise(rows, width);
        for (int64_t i = 0; i < numbers; i++)
            points[start + i] = (int16_t)(int32_t)rint(rows[i] * 32767);
    }
}
