/* A small dense matrix times rows that lie anywhere in memory, so that a decoder need not
 * stack its blocks first. */

#define TILE_ROWS 6
#define TILE_VECTORS (REGISTERS >= 32 ? 4 : 2)
#define TILE_WIDTH (TILE_VECTORS * LANES)

/* One register tile. The first of a strip reads `in` and fills `panel`; the rest read that. */
INLINE void TYPED(tile)(void *const *out, void *const *in, REAL *panel, const REAL *weights,
                        int64_t k, int64_t at, int rows, int first)
{
    VECTOR sum[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) sum[i][v] = (VECTOR){0};
    for (int64_t j = 0; j < k; j++, panel += TILE_WIDTH) {
        VECTOR x[TILE_VECTORS];
        const REAL *row = (const REAL *)in[j] + at;
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        {
            if (first) {
                /* The hardware follows too few streams to fetch k rows ahead by itself. */
                PREFETCH(row + v * LANES, 512);
                AT(panel + v * LANES) = x[v] = AT(row + v * LANES);
            } else
                x[v] = AT(panel + v * LANES);
        }
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) sum[i][v] += weights[i * k + j] * x[v];
    }
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) AT((REAL *)out[i] + at + v * LANES) = sum[i][v];
}

INLINE void TYPED(any_tile)(void *const *out, void *const *in, REAL *panel, const REAL *weights,
                            int64_t k, int64_t at, int64_t rows, int first)
{
    if (rows == 1) TYPED(tile)(out, in, panel, weights, k, at, 1, first);
    else if (rows == 2) TYPED(tile)(out, in, panel, weights, k, at, 2, first);
    else if (rows == 3) TYPED(tile)(out, in, panel, weights, k, at, 3, first);
    else if (rows == 4) TYPED(tile)(out, in, panel, weights, k, at, 4, first);
    else if (rows == 5) TYPED(tile)(out, in, panel, weights, k, at, 5, first);
    else TYPED(tile)(out, in, panel, weights, k, at, TILE_ROWS, first);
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
    for (int64_t next = rows.first; next < rows.last; next += TILE_WIDTH) {
        int64_t at = CDL_MIN(next, rows.last - TILE_WIDTH); /* the last strip overlaps the one before */
        TYPED(any_tile)(out, in, panel, weights, k, at, m, 1);
        for (int64_t i = TILE_ROWS; i < m; i += TILE_ROWS)
            TYPED(any_tile)(out + i, in, panel, weights + i * k, k, at, m - i, 0);
    }
    free(panel);
    return CDL_OK;
}
