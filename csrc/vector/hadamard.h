/* The Hadamard transform, depth first, several butterfly stages to a pass over memory.
 * Every path runs the stages in the same order, so all give the same bits. */

#if LANES == 2
#define EACH_LANE(f, s) f(0, s), f(1, s)
#elif LANES == 4
#define EACH_LANE(f, s) f(0, s), f(1, s), f(2, s), f(3, s)
#elif LANES == 8
#define EACH_LANE(f, s) f(0, s), f(1, s), f(2, s), f(3, s), f(4, s), f(5, s), f(6, s), f(7, s)
#else
#define EACH_LANE(f, s)                                                                         \
    f(0, s), f(1, s), f(2, s), f(3, s), f(4, s), f(5, s), f(6, s), f(7, s), f(8, s), f(9, s), \
        f(10, s), f(11, s), f(12, s), f(13, s), f(14, s), f(15, s)
#endif
#define PARTNER(lane, s) (((lane) ^ (s)) % LANES)
#define SIGN(lane, s) ((lane) & (s) ? -1 : 1)
#ifdef __clang__
#define PARTNERS(v, s) __builtin_shufflevector(v, v, EACH_LANE(PARTNER, s))
#else
#define PARTNERS(v, s) __builtin_shuffle(v, (TYPED(indices)){EACH_LANE(PARTNER, s)})
#endif
#define LANE_STAGE(v, s, first) \
    if (s < LANES && s >= first) v = PARTNERS(v, s) + v * (VECTOR){EACH_LANE(SIGN, s)}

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
                                 int64_t last, int radix)
{
    int far = stride * (int64_t)sizeof(REAL) * radix > 65536; /* so not in the first cache */
    for (int64_t i = first; i <= last; i += LANES) {
        if (far) UNROLL for (int r = 0; r < radix; r++) PREFETCH(in + i + r * stride, 1024);
        TYPED(vector_butterfly)(out + i, stride, in + i, stride, radix, LANES);
    }
}

INLINE void TYPED(runs)(REAL *out, const REAL *in, int64_t stride, int64_t length, int radix)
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
        TYPED(whole_vectors)(out, in, stride, 0, last, radix);
        return;
    }
    TYPED(vector_butterfly)(head, LANES, in, stride, radix, LANES);
    TYPED(vector_butterfly)(tail, LANES, in + last, stride, radix, LANES);
    TYPED(whole_vectors)(out, in, stride, first, last, radix);
    UNROLL for (int r = 0; r < radix; r++)
    {
        AT(out + r * stride) = AT(head + r * LANES);
        AT(out + last + r * stride) = AT(tail + r * LANES);
    }
}

/* `stages` stages across runs of `length` that lie `stride` apart. */
FUNCTION void TYPED(pass)(REAL *out, const REAL *in, int64_t stride, int64_t length, int stages)
{
    if (stages == 1) TYPED(runs)(out, in, stride, length, 2);
    else if (stages == 2) TYPED(runs)(out, in, stride, length, 4);
    else if (stages == 3) TYPED(runs)(out, in, stride, length, 8);
    else TYPED(runs)(out, in, stride, length, 16);
}

/* The share of `stages` for the last pass, so that the passes are few and even. */
static int TYPED(last_pass)(int stages, int most)
{
    return stages / ((stages + most - 1) / most);
}

/* Transform 2^stages rows of `width` that lie `stride` apart, `first` stages in the first pass. */
FUNCTION void TYPED(rows)(REAL *out, const REAL *in, int stages, int64_t stride, int64_t width,
                          int first)
{
    int last = stages <= first ? stages : TYPED(last_pass)(stages - first, 3);
    if (last == stages) {
        TYPED(pass)(out, in, stride, width, last);
        return;
    }
    int64_t part = stride << (stages - last);
    for (int r = 0; r < 1 << last; r++)
        TYPED(rows)(out + r * part, in + r * part, stages - last, stride, width, first);
    if (width == stride) TYPED(pass)(out, out, part, part, last);
    else for (int64_t at = 0; at < part; at += stride) TYPED(pass)(out + at, out + at, part, width, last);
}

INLINE void TYPED(leaves)(REAL *out, const REAL *in, int64_t length, int radix, int first)
{
    for (int64_t i = 0; i < length; i += radix * LANES)
        TYPED(vector_butterfly)(out + i, LANES, in + i, LANES, radix, first);
}

/* Transform 2^stages vectors that each hold several rows of `first` numbers. */
FUNCTION void TYPED(packed)(REAL *out, const REAL *in, int stages, int first)
{
    int64_t length = (int64_t)LANES << stages;
    if (stages > 2 * MOST_STAGES) {
        int last = TYPED(last_pass)(stages - 2 * MOST_STAGES, 3);
        int64_t part = length >> last;
        for (int r = 0; r < 1 << last; r++)
            TYPED(packed)(out + r * part, in + r * part, stages - last, first);
        TYPED(pass)(out, out, part, part, last);
        return;
    }
    int leaf = stages >= MOST_STAGES ? MOST_STAGES : 0;
    if (!leaf) TYPED(leaves)(out, in, length, 1, first);
    else if (first == 1) TYPED(leaves)(out, in, length, 1 << MOST_STAGES, 1);
    else TYPED(leaves)(out, in, length, 1 << MOST_STAGES, first);
    if (stages > leaf) TYPED(pass)(out, out, LANES << leaf, LANES << leaf, stages - leaf);
}

FUNCTION void TYPED(hadamard)(void *result, const void *data, int64_t outer, int64_t n, int64_t inner)
{
    REAL *out = result;
    const REAL *in = data;
    int64_t size = n * inner, tile = 32768 / sizeof(REAL);
    int stages = __builtin_ctzll((unsigned long long)n);
    /* Sixteen rows overflow a cache set, so take so many only where that saves a pass. */
    int first = stages % 3 == 2 ? 2 : stages % 3 == 1 && stages > 4 ? MOST_STAGES : 3;
    if (n == 1) {
        memmove(out, in, (size_t)(outer * inner) * sizeof(REAL));
        return;
    }
    for (int64_t o = 0; o < outer; o++, out += size, in += size) {
        if (inner < LANES && LANES % inner == 0 && size >= LANES)
            TYPED(packed)(out, in, __builtin_ctzll((unsigned long long)(size / LANES)), (int)inner);
        else
            for (int64_t at = 0; at < inner; at += tile)
                TYPED(rows)(out + at, in + at, stages, inner, MIN(tile, inner - at), first);
    }
}

#undef EACH_LANE
