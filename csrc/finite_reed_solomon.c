/* Reed-Solomon codes over a prime field: polynomials f of degree below k, sampled at the powers
 * of a root of unity.
 *
 * Let L vanish at the erased points. The product P = f L is known everywhere, so one transform
 * gives its coefficients. Those past its degree are the syndromes. At an erased point,
 * x P'(x) = f(x) x L'(x), so a second transform gives f there. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "graph.h"
#include "threads.h"

#define TILE 64

static uint32_t multiply(uint32_t a, uint32_t b, uint32_t prime)
{
    return (uint32_t)((uint64_t)a * b % prime);
}

static uint32_t invert(uint32_t a, uint32_t prime)
{
    uint32_t result = 1;
    for (uint32_t e = prime - 2; e; e /= 2, a = multiply(a, a, prime))
        if (e % 2) result = multiply(result, a, prime);
    return result;
}

static uint32_t residue(int64_t x, uint32_t prime)
{
    return (uint32_t)((uint64_t)x < prime ? x : (x % prime + prime) % prime);
}

static int64_t reversed(int64_t i, int64_t size)
{
    int64_t result = 0;
    for (; size > 1; size /= 2, i /= 2) result = 2 * result + i % 2;
    return result;
}

int cdl_field_init(cdl_field *field, uint32_t prime, uint32_t root, int64_t size)
{
    *field = (cdl_field){prime, size, cdl_zeros(size, sizeof(uint32_t)), cdl_zeros(size, sizeof(uint32_t))};
    if (!field->power || !field->quotient) return CDL_NO_MEMORY;
    uint32_t power = 1;
    for (int64_t i = 0; i < size; i++, power = multiply(power, root, prime)) {
        field->power[i] = power;
        field->quotient[i] = (uint32_t)(((uint64_t)power << 32) / prime);
    }
    return CDL_OK;
}

void cdl_field_free(cdl_field *field)
{
    free(field->power);
    free(field->quotient);
}

/* The values of a polynomial with `count` coefficients at the roots of unity of order `size`. */
static void evaluate(const cdl_isa *isa, const cdl_field *field, uint32_t *values, int64_t size,
                     const uint32_t *coefficients, int64_t count)
{
    memset(values, 0, (size_t)size * sizeof *values);
    for (int64_t i = 0; i < count; i++) values[reversed(i, size)] = coefficients[i];
    isa->synthesise(field, values, size, 1);
}

/* The count + 1 coefficients of the product of (x - root^point), by halves. `work` has room
 * for twice the field's size; `product` has room for 2 count + 1. */
static void vanishing(const cdl_isa *isa, const cdl_field *field, uint32_t *product,
                      const int64_t *points, int64_t count, uint32_t *work)
{
    uint32_t prime = field->prime;
    if (count <= 32) {
        product[0] = 1;
        for (int64_t i = 0; i < count; i++) {
            uint32_t minus = prime - field->power[points[i]];
            product[i + 1] = 1;
            for (int64_t j = i; j >= 0; j--)
                product[j] = (multiply(product[j], minus, prime) + (j ? product[j - 1] : 0)) % prime;
        }
        return;
    }
    int64_t left = count / 2, size = 1;
    while (size <= count) size *= 2;
    vanishing(isa, field, product, points, left, work);
    vanishing(isa, field, product + left + 1, points + left, count - left, work);
    evaluate(isa, field, work, size, product, left + 1);
    evaluate(isa, field, work + size, size, product + left + 1, count - left + 1);
    for (int64_t i = 0; i < size; i++) work[i] = multiply(work[i], work[size + i], prime);
    isa->analyse(field, work, size, 1);
    isa->scale(field, work, invert((uint32_t)size, prime), size);
    for (int64_t i = 0; i <= count; i++) product[i] = work[reversed(i, size)];
}

/* By point: L where it is known, and x L'(x) where it is erased. Free the result. */
static uint32_t *locator_values(const cdl_isa *isa, const cdl_field *field, const int64_t *known,
                                int64_t count)
{
    int64_t size = field->size, erasures = 0;
    uint32_t *values = cdl_zeros(5 * size, sizeof *values);
    int64_t *erased = cdl_zeros(size, sizeof *erased);
    if (values && erased) {
        uint32_t *work = values + size, *locator = work + 2 * size;
        for (int64_t j = 0; j < count; j++) values[known[j]] = 1;
        for (int64_t point = 0; point < size; point++)
            if (!values[point]) erased[erasures++] = point;
        vanishing(isa, field, locator, erased, erasures, work);
        evaluate(isa, field, values, size, locator, erasures + 1);
        for (int64_t i = 0; i <= erasures; i++) locator[i] = multiply(locator[i], (uint32_t)i, field->prime);
        evaluate(isa, field, work, size, locator, erasures + 1);
        for (int64_t e = 0; e < erasures; e++) values[erased[e]] = work[erased[e]];
    } else {
        free(values);
        values = NULL;
    }
    free(erased);
    return values;
}

typedef struct {
    const cdl_isa *isa;
    const cdl_field *field;
    cdl_rows rows;
    const int64_t *wanted, *known, *degree;
    const uint32_t *factor;
    int64_t first_syndrome, parts;
    _Atomic int64_t conflict; /* the first seen so far, or the rows' length */
} recovery;

static void recover_tile(recovery *all, uint32_t *tile, int64_t at, int64_t width)
{
    const cdl_isa *isa = all->isa;
    const cdl_field *field = all->field;
    int64_t size = field->size;
    uint32_t prime = field->prime, seen[TILE] = {0}; /* nonzero where a column's syndromes are */
    memset(tile, 0, (size_t)(size * width) * sizeof *tile);
    for (int64_t j = 0; j < all->rows.inputs; j++) {
        const int64_t *in = (const int64_t *)all->rows.in[j] + at;
        uint32_t *row = tile + all->known[j] * width;
        for (int64_t c = 0; c < width; c++) row[c] = residue(in[c], prime);
        isa->scale(field, row, all->factor[all->known[j]], width);
    }
    isa->analyse(field, tile, size, width);
    for (int64_t i = 0; i < size; i++) {
        uint32_t *row = tile + i * width;
        if (all->degree[i] < all->first_syndrome) isa->scale(field, row, (uint32_t)all->degree[i], width);
        else for (int64_t c = 0; c < width; c++) seen[c] |= row[c];
    }
    int64_t clean = 0, before = all->conflict;
    while (clean < width && !seen[clean]) clean++;
    while (clean < width && at + clean < before)
        if (atomic_compare_exchange_weak(&all->conflict, &before, at + clean)) break;
    if (all->rows.outputs) isa->synthesise(field, tile, size, width);
    for (int64_t i = 0; i < all->rows.outputs; i++) {
        int64_t *out = (int64_t *)all->rows.out[i] + at;
        uint32_t *row = tile + all->wanted[i] * width;
        isa->scale(field, row, all->factor[all->wanted[i]], width);
        for (int64_t c = 0; c < width; c++) out[c] = row[c];
    }
}

static int recover_part(void *context, int64_t index)
{
    recovery *all = context;
    int64_t first = cdl_edge(all->rows.last, TILE, index, all->parts);
    int64_t last = cdl_edge(all->rows.last, TILE, index + 1, all->parts);
    uint32_t *tile = cdl_zeros(all->field->size * CDL_MIN(last - first, TILE), sizeof *tile);
    if (!tile) return CDL_NO_MEMORY;
    for (int64_t at = first; at < last && at < all->conflict; at += TILE)
        recover_tile(all, tile, at, CDL_MIN(last - at, TILE));
    free(tile);
    return CDL_OK;
}

int cdl_finite_recover(const cdl_isa *isa, const cdl_field *field, int64_t k, const int64_t *wanted,
                       const int64_t *known, cdl_rows rows, int threads, int64_t *conflict)
{
    int64_t size = field->size, *degree = cdl_zeros(size, sizeof *degree);
    uint32_t prime = field->prime, *factor = locator_values(isa, field, known, rows.inputs);
    int64_t parts = threads == 1 ? 1 : CDL_MIN(CDL_TASKS_PER_THREAD * threads, CDL_MAX(rows.last / TILE, 1));
    recovery all = {isa, field, rows, wanted, known, degree, factor, k + size - rows.inputs, parts, rows.last};
    int status = CDL_NO_MEMORY;
    if (factor && degree) {
        for (int64_t i = 0; i < size; i++) degree[i] = reversed(i, size);
        for (int64_t i = 0; i < rows.outputs; i++)
            factor[wanted[i]] = invert(multiply(factor[wanted[i]], (uint32_t)size, prime), prime);
        status = cdl_share(recover_part, &all, parts, threads);
    }
    *conflict = all.conflict < rows.last ? all.conflict : -1;
    free(factor);
    free(degree);
    return status;
}

/* Berlekamp-Massey: the shortest recurrence of `count` syndromes, whose degree is returned.
 * `locator` is zeroed, with room for 3 (count + 1). */
static int64_t shortest_recurrence(uint32_t *locator, const uint32_t *syndrome, int64_t count, uint32_t prime)
{
    uint32_t *before = locator + count + 1, *copy = before + count + 1, last_inverse = 1;
    size_t bytes = (size_t)(count + 1) * sizeof *locator;
    int64_t degree = 0, shift = 1;
    locator[0] = before[0] = 1;
    for (int64_t t = 0; t < count; t++, shift++) {
        uint32_t miss = 0;
        for (int64_t i = 0; i <= degree; i++) miss = (miss + multiply(locator[i], syndrome[t - i], prime)) % prime;
        if (!miss) continue;
        uint32_t minus = prime - multiply(miss, last_inverse, prime);
        memcpy(copy, locator, bytes);
        for (int64_t i = 0; i + shift <= count; i++)
            locator[i + shift] = (locator[i + shift] + multiply(minus, before[i], prime)) % prime;
        if (2 * degree <= t) {
            memcpy(before, copy, bytes);
            degree = t + 1 - degree, last_inverse = invert(miss, prime), shift = 0;
        }
    }
    return degree;
}

int cdl_finite_locate(const cdl_isa *isa, const cdl_field *field, int64_t k, uint8_t *wrong,
                      const int64_t *values, const int64_t *known, int64_t count)
{
    int64_t size = field->size, checks = count - k;
    uint32_t prime = field->prime, *factor = locator_values(isa, field, known, count);
    uint32_t *column = cdl_zeros(size + checks + 3 * (checks + 1), sizeof *column);
    int status = factor && column ? CDL_UNDECODABLE : CDL_NO_MEMORY;
    if (factor && column) {
        uint32_t *syndrome = column + size, *locator = syndrome + checks;
        for (int64_t j = 0; j < count; j++)
            column[known[j]] = multiply(residue(values[j], prime), factor[known[j]], prime);
        isa->analyse(field, column, size, 1);
        for (int64_t t = 0; t < checks; t++) syndrome[t] = column[reversed(size - checks + t, size)];
        int64_t errors = shortest_recurrence(locator, syndrome, checks, prime), roots = 0;
        if (2 * errors <= checks) {
            evaluate(isa, field, column, size, locator, errors + 1);
            for (int64_t j = 0; j < count; j++) roots += wrong[j] = !column[known[j]];
            if (roots == errors) status = CDL_OK;
        }
    }
    free(factor);
    free(column);
    return status;
}
