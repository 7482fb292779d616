/* A single-precision matrix times a few vectors, in one pass over it. BLAS would either sum a long
 * row in single precision, in an order that it does not state, or need the matrix converted. */

#define DOT_ROWS 4
/* The most terms in a lane's sum, and the most of those sums in a subtotal. */
#define DOT_TERMS 128

typedef float TYPED(singles) __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

INLINE REAL TYPED(lane_sum)(VECTOR v)
{
    LANE_STAGE(v, 1, 1);
    LANE_STAGE(v, 2, 1);
    LANE_STAGE(v, 4, 1);
    LANE_STAGE(v, 8, 1);
    return v[0];
}

/* Add the terms of the columns from `at` up to `end` to each row's subtotal. */
INLINE void TYPED(dot_span)(double *subtotal, const float *matrix, const REAL *x, int64_t columns,
                            int64_t at, int64_t end, int rows)
{
    VECTOR sum[DOT_ROWS];
    UNROLL for (int i = 0; i < rows; i++) sum[i] = (VECTOR){0};
    for (; at < end; at += LANES)
        UNROLL for (int i = 0; i < rows; i++)
        {
            const float *entries = matrix + i * columns + at;
            PREFETCH(entries, DOT_ROWS * columns * sizeof(float));
            sum[i] += __builtin_convertvector(*(const TYPED(singles) *)entries, VECTOR) * AT(x + at);
        }
    UNROLL for (int i = 0; i < rows; i++) subtotal[i] += TYPED(lane_sum)(sum[i]);
}

INLINE void TYPED(dot_tile)(REAL *out, const float *matrix, const REAL *x, int64_t columns,
                            int64_t vectors, int rows)
{
    double total[DOT_ROWS] = {0};
    int64_t span = DOT_TERMS * LANES, whole = columns - columns % LANES;
    for (int64_t start = 0; start < whole; start += DOT_TERMS * span) {
        double subtotal[DOT_ROWS] = {0};
        for (int64_t at = start; at < CDL_MIN(whole, start + DOT_TERMS * span); at += span)
            TYPED(dot_span)(subtotal, matrix, x, columns, at, CDL_MIN(whole, at + span), rows);
        UNROLL for (int i = 0; i < rows; i++) total[i] += subtotal[i];
    }
    UNROLL for (int i = 0; i < rows; i++)
    {
        for (int64_t at = whole; at < columns; at++) total[i] += (double)matrix[i * columns + at] * x[at];
        out[i * vectors] = (REAL)total[i];
    }
}

FUNCTION void TYPED(dots)(const cdl_product *product, int64_t first, int64_t last)
{
    int64_t columns = product->columns, vectors = product->vectors;
    for (int64_t row = first, rows; row < last; row += rows) {
        rows = last - row < DOT_ROWS ? 1 : DOT_ROWS;
        for (int64_t v = 0; v < vectors; v++) {
            REAL *out = (REAL *)product->out + row * vectors + v;
            const float *matrix = product->matrix + row * columns;
            const REAL *x = (const REAL *)product->x + v * columns;
            if (rows == 1) TYPED(dot_tile)(out, matrix, x, columns, vectors, 1);
            else TYPED(dot_tile)(out, matrix, x, columns, vectors, DOT_ROWS);
        }
    }
}

#undef DOT_TERMS
#undef DOT_ROWS
