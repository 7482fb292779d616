/* Runs a schedule on one tile of columns after another, so that its scratch stays in cache. */

INLINE void TYPED(sum)(REAL *out, REAL *const *rows, const REAL *weights, int terms, int64_t width)
{
    const REAL *x[4];
    REAL w[4];
    UNROLL for (int t = 0; t < terms; t++) x[t] = rows[t], w[t] = weights[t];
    int64_t i = 0;
    for (; i + LANES <= width; i += LANES) {
        VECTOR sum = w[0] * AT(x[0] + i);
        UNROLL for (int t = 1; t < terms; t++) sum += w[t] * AT(x[t] + i);
        AT(out + i) = sum;
    }
    for (; i < width; i++) {
        REAL sum = w[0] * x[0][i];
        UNROLL for (int t = 1; t < terms; t++) sum += w[t] * x[t][i];
        out[i] = sum;
    }
}

FUNCTION void TYPED(replay_tile)(const cdl_schedule *schedule, REAL *const *slot, int64_t width)
{
    for (int64_t step = 0; step < schedule->steps; step++) {
        REAL *out = slot[schedule->target[step]], *rows[4], weights[4];
        int64_t t = schedule->start[step], end = schedule->start[step + 1];
        if (t == end) memset(out, 0, (size_t)width * sizeof(REAL));
        for (int terms = 0; t < end; terms = 1, rows[0] = out, weights[0] = 1) {
            for (; terms < 4 && t < end; terms++, t++) {
                rows[terms] = slot[schedule->source[t]];
                weights[terms] = (REAL)schedule->weight[t];
            }
            if (terms == 1) TYPED(sum)(out, rows, weights, 1, width);
            else if (terms == 2) TYPED(sum)(out, rows, weights, 2, width);
            else if (terms == 3) TYPED(sum)(out, rows, weights, 3, width);
            else TYPED(sum)(out, rows, weights, 4, width);
        }
    }
}

FUNCTION int TYPED(replay)(const cdl_schedule *schedule, cdl_rows rows)
{
    int64_t length = rows.last - rows.first;
    int64_t given = schedule->inputs + schedule->outputs, line = CDL_LINE / sizeof(REAL);
    /* Long runs stream best, up to where the scratch no longer fits the last cache. */
    int64_t bytes = 8192;
    while (bytes > 512 && bytes * schedule->scratch > 16 << 20) bytes /= 2;
    int64_t tile = CDL_MIN(bytes / (int64_t)sizeof(REAL), length);
    /* An odd number of lines a row spreads the scratch over the cache's sets. */
    int64_t pitch = tile < line ? tile : ((tile + line - 1) / line | 1) * line;
    REAL **slot = malloc((size_t)(given + schedule->scratch + 1) * sizeof *slot);
    REAL *scratch = allocate_lines(schedule->scratch * pitch * (int64_t)sizeof(REAL));
    int status = slot && scratch ? CDL_OK : CDL_NO_MEMORY;
    if (status == CDL_OK) {
        for (int64_t i = 0; i < schedule->scratch; i++) slot[given + i] = scratch + i * pitch;
        for (int64_t at = rows.first; at < rows.last; at += tile) {
            for (int64_t i = 0; i < schedule->inputs; i++) slot[i] = (REAL *)rows.in[i] + at;
            for (int64_t i = 0; i < schedule->outputs; i++)
                slot[schedule->inputs + i] = (REAL *)rows.out[i] + at;
            TYPED(replay_tile)(schedule, slot, CDL_MIN(tile, rows.last - at));
        }
    }
    free(slot);
    free(scratch);
    return status;
}
