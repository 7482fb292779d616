/* Real Reed-Solomon codes: trigonometric polynomials with k terms, sampled at the angles
 * 2 pi point / n. With chord(d) = 2 sin(pi d / n), the erasure locator at a point is the
 * product of its chords to the other erased points. Forney's formula then gives each decoding
 * weight to high relative accuracy, with no linear solve. Locators keep their exponents apart,
 * since they would overflow in long codes. */
#include <complex.h>
#include <math.h>
#include <stdlib.h>

#include "graph.h"

#define PI 3.14159265358979323846

typedef struct {
    double *chord;      /* by distance */
    double *mantissa;   /* by point: (-1)^point times the locator is mantissa * 2^exponent */
    int *exponent;
    int64_t *erased, erasures;
} locator;

static void locator_free(locator *l)
{
    free(l->chord);
    free(l->mantissa);
    free(l->exponent);
    free(l->erased);
}

static double between(const locator *l, int64_t p, int64_t q)
{
    return p > q ? l->chord[p - q] : -l->chord[q - p];
}

static void evaluate(locator *l, int64_t point)
{
    double product = point % 2 ? -1 : 1;
    int exponent = 0, part;
    for (int64_t e = 0; e < l->erasures; e++) {
        if (l->erased[e] != point) product *= between(l, point, l->erased[e]);
        if (e % 16 == 15) product = frexp(product, &part), exponent += part;
    }
    l->mantissa[point] = frexp(product, &part);
    l->exponent[point] = exponent + part;
}

/* Evaluate the locator at the known points. Free it even on failure. */
static int locator_init(locator *l, int64_t n, const int64_t *known, int64_t count)
{
    *l = (locator){cdl_zeros(n, sizeof(double)), cdl_zeros(n, sizeof(double)),
                   cdl_zeros(n, sizeof(int)), cdl_zeros(n, sizeof(int64_t)), 0};
    if (!l->chord || !l->mantissa || !l->exponent || !l->erased) return CDL_NO_MEMORY;
    for (int64_t d = 0; d < n; d++)
        l->chord[d] = 2 * sin(PI * (double)(2 * d > n ? n - d : d) / (double)n);
    for (int64_t j = 0; j < count; j++) l->mantissa[known[j]] = 1;
    for (int64_t point = 0; point < n; point++)
        if (l->mantissa[point] == 0) l->erased[l->erasures++] = point;
    for (int64_t j = 0; j < count; j++) evaluate(l, known[j]);
    return CDL_OK;
}

int cdl_rs_choose(int64_t n, int64_t k, int64_t *known, int64_t count, int64_t keep)
{
    locator l;
    int status = locator_init(&l, n, known, count);
    /* Drop the point with the largest locator: it has the most close neighbours. */
    for (; status == CDL_OK && count > k; count--) {
        int64_t worst = keep;
        for (int64_t j = keep + 1; j < count; j++) {
            int64_t p = known[j], q = known[worst];
            if (l.exponent[p] != l.exponent[q] ? l.exponent[p] > l.exponent[q]
                                               : fabs(l.mantissa[p]) > fabs(l.mantissa[q]))
                worst = j;
        }
        int64_t dropped = known[worst];
        known[worst] = known[count - 1];
        known[count - 1] = dropped;
        for (int64_t j = keep; j < count - 1; j++) {
            int part;
            l.mantissa[known[j]] = frexp(l.mantissa[known[j]] * between(&l, known[j], dropped), &part);
            l.exponent[known[j]] += part;
        }
    }
    locator_free(&l);
    return status;
}

int cdl_rs_weights(double *weights, int64_t n, const int64_t *known, int64_t k,
                   const int64_t *wanted, int64_t m)
{
    locator l;
    int status = locator_init(&l, n, known, k);
    for (int64_t i = 0; status == CDL_OK && i < m; i++) {
        int64_t p = wanted[i];
        evaluate(&l, p);
        for (int64_t j = 0; j < k; j++) {
            int64_t q = known[j];
            weights[i * k + j] = ldexp(l.mantissa[q] / (l.mantissa[p] * between(&l, p, q)),
                                       l.exponent[q] - l.exponent[p]);
        }
    }
    locator_free(&l);
    return status;
}

static double complex turn(int64_t n, int64_t half_turns)
{
    return cexp(I * PI * (double)(half_turns % (2 * n)) / (double)n);
}

static double squared_norm(const double complex *x, int64_t length)
{
    double sum = 0;
    for (int64_t i = 0; i < length; i++) sum += creal(x[i]) * creal(x[i]) + cimag(x[i]) * cimag(x[i]);
    return sum;
}

static void project_out(double complex *x, const double complex *unit, int64_t length)
{
    double complex along = 0;
    for (int64_t i = 0; i < length; i++) along += conj(unit[i]) * x[i];
    for (int64_t i = 0; i < length; i++) x[i] -= along * unit[i];
}

/* Turn the columns into an orthonormal basis of what stands above `floor`, by Gram-Schmidt with
 * pivoting. Returns the rank, at least 1 and less than `rows`. */
static int64_t signal_space(double complex *matrix, int64_t rows, int64_t columns, double floor)
{
    int64_t rank = 0;
    for (; rank < columns && rank < rows - 1; rank++) {
        double complex *unit = matrix + rank * rows, *best = unit;
        for (int64_t c = rank + 1; c < columns; c++)
            if (squared_norm(matrix + c * rows, rows) > squared_norm(best, rows)) best = matrix + c * rows;
        double norm = sqrt(squared_norm(best, rows));
        if (rank && norm <= floor) break;
        for (int64_t i = 0; i < rows; i++) {
            double complex pivot = best[i] / norm;
            best[i] = unit[i];
            unit[i] = pivot;
        }
        for (int twice = 0; twice < 2; twice++)
            for (int64_t c = rank + 1; c < columns; c++) project_out(matrix + c * rows, unit, rows);
    }
    return rank;
}

/* The syndromes are a sum of one complex exponential for each error. So the columns of their
 * Hankel matrix span the errors' exponentials (Prony), and the suspect is the point whose own
 * lies nearest to that span. Values are scaled by the largest, so none overflows. */
int64_t cdl_rs_suspect(int64_t n, int64_t k, const int64_t *known, const double *values,
                       int64_t count, double noise)
{
    int64_t checks = count - k, rows = checks / 2 + 1, columns = checks - rows + 1;
    double complex *syndrome = cdl_zeros(checks + rows + rows * columns, sizeof *syndrome);
    locator l;
    int64_t suspect = locator_init(&l, n, known, count);
    if (!syndrome) suspect = CDL_NO_MEMORY;
    if (suspect == CDL_OK) {
        double complex *probe = syndrome + checks, *hankel = probe + rows;
        double largest = 0, spread = 0, nearest = INFINITY;
        int top = l.exponent[known[0]];
        for (int64_t j = 0; j < count; j++) {
            largest = fmax(largest, fabs(values[j]));
            if (l.exponent[known[j]] > top) top = l.exponent[known[j]];
        }
        for (int64_t j = 0; j < count; j++) {
            double weight = ldexp(l.mantissa[known[j]], l.exponent[known[j]] - top);
            spread += weight * weight;
            for (int64_t t = 0; t < checks; t++)
                syndrome[t] += weight * (values[j] / largest) * turn(n, (2 * t - checks + 1) * known[j]);
        }
        for (int64_t c = 0; c < columns; c++)
            for (int64_t r = 0; r < rows; r++) hankel[c * rows + r] = syndrome[c + r];
        double floor = fmax(noise / largest, 1e-14) * sqrt(spread * (double)rows);
        int64_t rank = signal_space(hankel, rows, columns, floor);
        for (int64_t j = 0; j < count; j++) {
            for (int64_t r = 0; r < rows; r++) probe[r] = turn(n, 2 * r * known[j]);
            for (int64_t c = 0; c < rank; c++) project_out(probe, hankel + c * rows, rows);
            double distance = squared_norm(probe, rows);
            if (distance < nearest) nearest = distance, suspect = j;
        }
    }
    locator_free(&l);
    free(syndrome);
    return suspect;
}
