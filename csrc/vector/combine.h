/* A small dense matrix times rows that lie anywhere in memory, so that a decoder need not
 * stack its blocks first. */

#define TILE_ROWS 6
#define TILE_VECTORS (REGISTERS >= 32 ? 4 : 2)
#define TILE_WIDTH (TILE_VECTORS * LANES)

#ifndef CDL_PLACES
#define CDL_PLACES
/* A tile's place in its strip. The first of several reads `in` and fills a panel for the others. */
enum { ONLY, FIRST, LATER };
#endif

INLINE void TYPED(tile)(void *const *out, void *const *in, REAL *panel, const REAL *weights,
                        int64_t k, int64_t at, int rows, int place)
{
    VECTOR sum[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) sum[i][v] = (VECTOR){0};
    for (int64_t j = 0; j < k; j++, panel += TILE_WIDTH) {
        VECTOR x[TILE_VECTORS];
        const REAL *row = (const REAL *)in[j] + at;
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        {
            if (place != LATER) {
                /* The hardware follows too few streams to fetch k rows ahead by itself. */
                if (place == ONLY) PREFETCH_NEAR(row + v * LANES, 512);
                else PREFETCH(row + v * LANES, 512);
                x[v] = AT(row + v * LANES);
                if (place == FIRST) AT(panel + v * LANES) = x[v];
            } else
                x[v] = AT(panel + v * LANES);
        }
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) sum[i][v] += weights[i * k + j] * x[v];
    }
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        {
            REAL *target = (REAL *)out[i] + at + v * LANES;
            if (place == ONLY) PREFETCH_NEAR(target, 512);
            AT(target) = sum[i][v];
        }
}

INLINE void TYPED(any_tile)(void *const *out, void *const *in, REAL *panel, const REAL *weights,
                            int64_t k, int64_t at, int64_t rows, int place)
{
    if (rows == 1) TYPED(tile)(out, in, panel, weights, k, at, 1, place);
    else if (rows == 2) TYPED(tile)(out, in, panel, weights, k, at, 2, place);
    else if (rows == 3) TYPED(tile)(out, in, panel, weights, k, at, 3, place);
    else if (rows == 4) TYPED(tile)(out, in, panel, weights, k, at, 4, place);
    else if (rows == 5) TYPED(tile)(out, in, panel, weights, k, at, 5, place);
    else TYPED(tile)(out, in, panel, weights, k, at, TILE_ROWS, place);
}

FUNCTION int TYPED(combine)(const double *exact, cdl_rows rows)
{
    void *const *out = rows.out, *const *in = rows.in;
    int64_t m = rows.outputs, k = rows.inputs;
    if (m == 0) return CDL_OK;
    if (rows.last - rows.first < TILE_WIDTH) {
        for (int64_t i = 0; i < m; i++)
            for (int64_t at = rows.first; at < rows.last; at++) {
                double sum = 0;
                for (int64_t j = 0; j < k; j++) sum += exact[i * k + j] * ((const REAL *)in[j])[at];
                ((REAL *)out[i])[at] = (REAL)sum;
            }
        return CDL_OK;
    }
    REAL *panel = allocate_lines((TILE_WIDTH + m) * k * (int64_t)sizeof(REAL));
    if (!panel) return CDL_NO_MEMORY;
    REAL *weights = panel + TILE_WIDTH * k;
    for (int64_t i = 0; i < m * k; i++) weights[i] = (REAL)exact[i];
    /* Strips after the first are aligned in the first row, and so usually in all. The second and
     * the last may overlap the one before. */
    int64_t skew = (uintptr_t)((REAL *)in[0] + rows.first) % VECTOR_BYTES / sizeof(REAL);
    if (rows.last - rows.first < 16 * TILE_WIDTH) skew = 0;
    for (int64_t next = rows.first - skew; next < rows.last; next += TILE_WIDTH) {
        int64_t at = CDL_MIN(CDL_MAX(next, rows.first), rows.last - TILE_WIDTH);
        if (m <= TILE_ROWS) TYPED(any_tile)(out, in, panel, weights, k, at, m, ONLY);
        else TYPED(tile)(out, in, panel, weights, k, at, TILE_ROWS, FIRST);
        for (int64_t i = TILE_ROWS; i < m; i += TILE_ROWS)
            TYPED(any_tile)(out + i, in, panel, weights + i * k, k, at, m - i, LATER);
    }
    free(panel);
    return CDL_OK;
}
