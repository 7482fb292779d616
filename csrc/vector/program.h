/* Runs a program on one tile of columns after another. A decoder that reads each row many times is
 * bound by the caches, so the tile is copied into compact, aligned slots, and worked on in place. */

#define STRIP_BYTES 512
#define STRIP (STRIP_BYTES / (int64_t)sizeof(REAL))

/* Run operations on slots of `width`, which is a multiple of the constant `unrolled`. */
INLINE void TYPED(operate)(REAL *slots, int64_t width, int unrolled, const cdl_operation *next,
                           const cdl_operation *end)
{
    for (; next < end; next++) {
        REAL *out = slots + next->target * width, p = next->weight[0], q = next->weight[1];
        const REAL *x = slots + next->source[0] * width, *y = slots + next->source[1] * width;
        for (int64_t at = 0; at < width; at += unrolled)
            UNROLL for (int i = 0; i < unrolled; i += LANES)
                AT(out + at + i) = p * AT(x + at + i) + q * AT(y + at + i);
    }
}

INLINE void TYPED(move_strip)(REAL *out, const REAL *in, REAL weight)
{
    UNROLL for (int64_t i = 0; i < STRIP; i += LANES) AT(out + i) = weight * AT(in + i);
}

/* Run the program on each of a tile's strips, which have `size` numbers of slots each. Behind the
 * arithmetic, it fetches the next tile of the inputs, and then this tile of the outputs. */
FUNCTION void TYPED(operate_on_tile)(const cdl_program *program, cdl_rows tile, REAL *slots, int64_t size)
{
    int64_t strips = (tile.last - tile.first) / STRIP, given = tile.inputs + tile.outputs;
    const cdl_operation *operations = program->operation;
    int64_t share = program->count / given + 1; /* operations for each fetch */
    int64_t row = 0, piece = 0;
    for (int64_t strip = 0; strip < strips; strip++)
        for (int64_t turn = 0; turn < given; turn++) {
            const REAL *ahead = row < tile.inputs ? (REAL *)tile.in[row] + tile.last
                                                  : (REAL *)tile.out[row - tile.inputs] + tile.first;
            UNROLL for (int at = 0; at < STRIP_BYTES; at += CDL_LINE) PREFETCH(ahead, piece * STRIP_BYTES + at);
            if (++piece == strips) {
                piece = 0;
                row++;
            }
            int64_t first = CDL_MIN(turn * share, program->count), last = CDL_MIN(first + share, program->count);
            TYPED(operate)(slots + strip * size, STRIP, STRIP, operations + first, operations + last);
        }
}

/* A tile of whole strips. */
FUNCTION void TYPED(run_tile)(const cdl_program *program, cdl_rows tile, REAL *slots, int64_t size)
{
    int64_t strips = (tile.last - tile.first) / STRIP;
    for (int64_t i = 0; i < tile.inputs; i++) {
        const REAL *in = (REAL *)tile.in[i] + tile.first;
        for (int64_t s = 0; s < strips; s++) TYPED(move_strip)(slots + s * size + i * STRIP, in + s * STRIP, 1);
    }
    TYPED(operate_on_tile)(program, tile, slots, size);
    for (int64_t i = 0; i < tile.outputs; i++) {
        REAL *out = (REAL *)tile.out[i] + tile.first, weight = (REAL)program->result[i].weight;
        const REAL *result = slots + program->result[i].node * STRIP;
        for (int64_t s = 0; s < strips; s++) TYPED(move_strip)(out + s * STRIP, result + s * size, weight);
    }
}

/* Fewer columns than a strip, in slots of `width`: a whole number of vectors. */
FUNCTION void TYPED(run_rest)(const cdl_program *program, cdl_rows rest, REAL *slots, int64_t width)
{
    int64_t length = rest.last - rest.first;
    memset(slots, 0, (size_t)(rest.inputs * width) * sizeof(REAL));
    for (int64_t i = 0; i < rest.inputs; i++)
        memcpy(slots + i * width, (REAL *)rest.in[i] + rest.first, (size_t)length * sizeof(REAL));
    TYPED(operate)(slots, width, LANES, program->operation, program->operation + program->count);
    for (int64_t i = 0; i < rest.outputs; i++) {
        REAL *out = (REAL *)rest.out[i] + rest.first, weight = (REAL)program->result[i].weight;
        for (int64_t at = 0; at < length; at++) out[at] = weight * slots[program->result[i].node * width + at];
    }
}

FUNCTION int TYPED(run)(const cdl_program *program, cdl_rows rows)
{
    int64_t length = rows.last - rows.first, rest = length % STRIP, whole = rows.last - rest;
    int64_t width = (rest + LANES - 1) / LANES * LANES, size = program->slots * STRIP + LANES;
    /* Long runs come fastest from memory, so long as the slots stay in the second cache. */
    int64_t strips = CDL_MAX(CDL_MIN((256 << 10) / (program->slots * STRIP_BYTES), 4), 1);
    int64_t room = length < STRIP ? program->slots * width : strips * size;
    REAL *slots = allocate_lines(room * (int64_t)sizeof(REAL));
    if (!slots) return CDL_NO_MEMORY;
    cdl_rows tile = rows;
    for (; tile.first < whole; tile.first = tile.last) {
        tile.last = CDL_MIN(tile.first + strips * STRIP, whole);
        TYPED(run_tile)(program, tile, slots, size);
    }
    tile.last = rows.last;
    if (rest) TYPED(run_rest)(program, tile, slots, width);
    free(slots);
    return CDL_OK;
}
