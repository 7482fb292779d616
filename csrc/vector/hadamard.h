/* The Hadamard transform of a block, depth first, several butterfly stages to a pass over it.
 * Every path runs the stages in the same order, so all give the same bits. */

#define STAGES(type, v, radix)                                      \
    UNROLL for (int half = 1; half < radix; half *= 2)              \
        UNROLL for (int r = 0; r < radix; r++) if (!(r & half)) {   \
        type a = v[r], b = v[r + half];                             \
        v[r] = a + b;                                               \
        v[r + half] = a - b;                                        \
    }

#define MOST_STAGES (REGISTERS >= 32 ? 4 : 3)

/* Butterflies across `radix` vectors, after the stages within each from distance `first` up. */
INLINE void TYPED(vector_butterfly)(REAL *out, int64_t out_stride, const REAL *in, int64_t stride,
                                    int radix, int first)
{
    VECTOR v[16];
    UNROLL for (int r = 0; r < radix; r++)
    {
        v[r] = AT(in + r * stride);
        LANE_STAGE(v[r], 1, first);
        LANE_STAGE(v[r], 2, first);
        LANE_STAGE(v[r], 4, first);
        LANE_STAGE(v[r], 8, first);
    }
    STAGES(VECTOR, v, radix)
    UNROLL for (int r = 0; r < radix; r++) AT(out + r * out_stride) = v[r];
}

INLINE void TYPED(scalar_butterfly)(REAL *out, const REAL *in, int64_t stride, int radix)
{
    REAL v[16];
    UNROLL for (int r = 0; r < radix; r++) v[r] = in[r * stride];
    STAGES(REAL, v, radix)
    UNROLL for (int r = 0; r < radix; r++) out[r * stride] = v[r];
}

INLINE void TYPED(whole_vectors)(REAL *out, const REAL *in, int64_t stride, int64_t first,
                                 int64_t last, int radix, fetcher *shared)
{
    fetcher ahead = *shared; /* in registers, where no store to a vector can change it */
    int lines = lines_due(&ahead, radix);
    for (int64_t i = first; i <= last; i += LANES) {
        fetch(&ahead, lines);
        TYPED(vector_butterfly)(out + i, stride, in + i, stride, radix, LANES);
    }
    *shared = ahead;
}

INLINE void TYPED(runs)(REAL *out, const REAL *in, int64_t stride, int64_t length, int radix,
                        fetcher *ahead)
{
    if (length < LANES) {
        for (int64_t i = 0; i < length; i++) TYPED(scalar_butterfly)(out + i, in + i, stride, radix);
        return;
    }
    /* Long runs store aligned vectors. The ragged ends overlap those, so they are computed
     * first and stored last. */
    REAL head[16 * LANES], tail[16 * LANES];
    int64_t first = length < 24 * LANES ? 0 : -(uintptr_t)out % VECTOR_BYTES / sizeof(REAL);
    int64_t last = length - LANES;
    if (!first && length % LANES == 0) {
        TYPED(whole_vectors)(out, in, stride, 0, last, radix, ahead);
        return;
    }
    TYPED(vector_butterfly)(head, LANES, in, stride, radix, LANES);
    TYPED(vector_butterfly)(tail, LANES, in + last, stride, radix, LANES);
    TYPED(whole_vectors)(out, in, stride, first, last, radix, ahead);
    UNROLL for (int r = 0; r < radix; r++)
    {
        AT(out + r * stride) = AT(head + r * LANES);
        AT(out + last + r * stride) = AT(tail + r * LANES);
    }
}

/* `stages` stages across runs of `length` that lie `stride` apart. */
FUNCTION void TYPED(pass)(REAL *out, const REAL *in, int64_t stride, int64_t length, int stages,
                          fetcher *ahead)
{
    if (stages == 1) TYPED(runs)(out, in, stride, length, 2, ahead);
    else if (stages == 2) TYPED(runs)(out, in, stride, length, 4, ahead);
    else if (stages == 3) TYPED(runs)(out, in, stride, length, 8, ahead);
    else TYPED(runs)(out, in, stride, length, 16, ahead);
}

/* The share of `stages` for the last pass, so that the passes are few and even. */
static int TYPED(last_pass)(int stages, int most)
{
    return stages / ((stages + most - 1) / most);
}

/* Transform 2^stages rows of `width` that lie `stride` apart, `first` stages in the first pass. */
FUNCTION void TYPED(rows)(REAL *out, const REAL *in, int stages, int64_t stride, int64_t width,
                          int first, fetcher *ahead)
{
    int last = stages <= first ? stages : TYPED(last_pass)(stages - first, 3);
    if (last == stages) {
        TYPED(pass)(out, in, stride, width, last, ahead);
        return;
    }
    int64_t part = stride << (stages - last);
    for (int r = 0; r < 1 << last; r++)
        TYPED(rows)(out + r * part, in + r * part, stages - last, stride, width, first, ahead);
    if (width == stride) TYPED(pass)(out, out, part, part, last, ahead);
    else for (int64_t at = 0; at < part; at += stride) TYPED(pass)(out + at, out + at, part, width, last, ahead);
}

INLINE void TYPED(leaves)(REAL *out, const REAL *in, int64_t length, int radix, int first,
                          fetcher *shared)
{
    fetcher ahead = *shared;
    int lines = lines_due(&ahead, radix);
    for (int64_t i = 0; i < length; i += radix * LANES) {
        fetch(&ahead, lines);
        TYPED(vector_butterfly)(out + i, LANES, in + i, LANES, radix, first);
    }
    *shared = ahead;
}

/* Transform each 2^stages of the vectors, all of which fit the registers. */
FUNCTION void TYPED(short_rows)(REAL *out, const REAL *in, int64_t length, int stages, int first)
{
    fetcher none = {0};
    if (stages == 0) TYPED(leaves)(out, in, length, 1, first, &none);
    else if (stages == 1) TYPED(leaves)(out, in, length, 2, first, &none);
    else if (stages == 2) TYPED(leaves)(out, in, length, 4, first, &none);
    else TYPED(leaves)(out, in, length, 8, first, &none);
}

/* Transform 2^stages vectors, 16 or more, that each hold several rows of `first` numbers. */
FUNCTION void TYPED(packed)(REAL *out, const REAL *in, int stages, int first, fetcher *ahead)
{
    int64_t length = (int64_t)LANES << stages;
    if (stages > 2 * MOST_STAGES) {
        int last = TYPED(last_pass)(stages - 2 * MOST_STAGES, 3);
        int64_t part = length >> last;
        for (int r = 0; r < 1 << last; r++)
            TYPED(packed)(out + r * part, in + r * part, stages - last, first, ahead);
        TYPED(pass)(out, out, part, part, last, ahead);
        return;
    }
    int leaf = MOST_STAGES;
    if (first == 1) TYPED(leaves)(out, in, length, 1 << leaf, 1, ahead);
    else TYPED(leaves)(out, in, length, 1 << leaf, first, ahead);
    if (stages > leaf) TYPED(pass)(out, out, LANES << leaf, LANES << leaf, stages - leaf, ahead);
}

/* A contiguous block, with a whole number of rows in each vector. */
FUNCTION void TYPED(narrow)(const cdl_block *block, const cdl_block *next, int width)
{
    REAL *out = (REAL *)block->out;
    const REAL *in = (const REAL *)block->in;
    int64_t length = (int64_t)width << block->stages, total = block->count * length;
    int stages = __builtin_ctzll((unsigned long long)(length / LANES));
    if (stages <= 3) {
        TYPED(short_rows)(out, in, total, stages, width);
        return;
    }
    /* The hardware keeps ahead of transforms that are no longer than this. */
    fetcher ahead = block_fetcher(stages > 2 * MOST_STAGES ? next : NULL, 3);
    for (int64_t at = 0; at < total; at += length) TYPED(packed)(out + at, in + at, stages, width, &ahead);
}

FUNCTION void TYPED(wide)(const cdl_block *block, const cdl_block *next, int64_t width)
{
    int64_t stride = block->stride / (int64_t)sizeof(REAL);
    int stages = block->stages;
    /* Sixteen rows overflow a cache set, so take so many only where that saves a pass. */
    int first = stages % 3 == 2 ? 2 : stages % 3 == 1 && stages > 4 ? MOST_STAGES : 3;
    fetcher ahead = block_fetcher(next, 1 + (stages - first + 2) / 3);
    for (int64_t at = 0; at < block->count * block->step; at += block->step) {
        const REAL *in = (const REAL *)(block->in + at);
        TYPED(rows)((REAL *)(block->out + at), in, stages, stride, width, first, &ahead);
    }
}

FUNCTION void TYPED(rescale)(const cdl_block *block)
{
    cdl_runs runs = cdl_block_runs(block);
    REAL scale = (REAL)block->scale;
    for (int64_t run = 0; run < runs.count; run++) {
        REAL *out = (REAL *)(block->out + run * block->stride);
        for (int64_t i = 0; i < runs.bytes / (int64_t)sizeof(REAL); i++) out[i] *= scale;
    }
}

FUNCTION void TYPED(hadamard)(const cdl_block *block, const cdl_block *next)
{
    int64_t width = block->width / (int64_t)sizeof(REAL);
    int packs = width < LANES && LANES % width == 0 && width << block->stages >= LANES;
    if (packs && block->width == block->stride) TYPED(narrow)(block, next, (int)width);
    else TYPED(wide)(block, next, width);
    if (block->scale != 1) TYPED(rescale)(block);
}
