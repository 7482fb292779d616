/* Fetches rows into the second cache a few lines at a time, behind the arithmetic on others. */

typedef struct {
    uintptr_t at, end; /* what is left of the current row */
    int64_t stride, width, rows;
    int passes; /* over the other rows, across which the fetching is spread */
} fetcher;

/* Of NULL, it fetches nothing. */
static fetcher block_fetcher(const cdl_block *block, int passes)
{
    if (!block) return (fetcher){0};
    cdl_runs runs = cdl_block_runs(block);
    uintptr_t at = (uintptr_t)block->in;
    return (fetcher){at, at + (uintptr_t)runs.bytes, block->stride, runs.bytes, runs.count, passes};
}

/* How many lines to fetch with each so many vectors of a pass. */
INLINE int lines_due(const fetcher *ahead, int vectors)
{
    if (!ahead->rows) return 0;
    return (vectors * VECTOR_BYTES - 1) / (ahead->passes * CDL_LINE) + 1;
}

INLINE void fetch(fetcher *ahead, int lines)
{
    if (!ahead->rows) return;
    for (int line = 0; line < lines; line++) PREFETCH(ahead->at, line * CDL_LINE);
    ahead->at += (uintptr_t)lines * CDL_LINE;
    if (ahead->at >= ahead->end) {
        ahead->rows--;
        ahead->end += (uintptr_t)ahead->stride;
        ahead->at = ahead->end - (uintptr_t)ahead->width;
    }
}
