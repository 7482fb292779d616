/* Cuts a Hadamard transform into blocks that fit the second cache, and shares it among threads.
 * However it is cut, each entry meets the stages in the same order, and so gets the same bits. */
#include <string.h>

#include "threads.h"

enum {
    BLOCK_BYTES = 128 << 10, /* this block and the next fit the second cache */
    SLAB_BYTES = 4 << 20,    /* fits the last cache */
    RUN_BYTES = 2048,        /* shorter runs come slowly from memory */
    BLOCK_STAGES = 5,        /* of a block of such runs; more rows overflow the first cache's sets */
    CACHED_BYTES = 1 << 20,  /* so little is likely to be in cache already */
};

/* Each block is held back until the next is known, which is then fetched behind its arithmetic. */
typedef struct {
    const cdl_real_kernels *kernels;
    cdl_block held;
} pipeline;

static int contiguous(cdl_block block) { return block.width == block.stride; }

static int64_t bytes(cdl_block block) { return block.count * block.width << block.stages; }

static cdl_block transforms(cdl_block block, int64_t first, int64_t last)
{
    block.out += first * block.step;
    block.in += first * block.step;
    block.count = last - first;
    return block;
}

static cdl_block columns(cdl_block block, int64_t first, int64_t last)
{
    block.out += first;
    block.in += first;
    block.width = last - first;
    return block;
}

/* The first `stages` stages, of one transform or of several that are contiguous. */
static cdl_block early(cdl_block block, int stages)
{
    block.count <<= block.stages - stages;
    block.stages = stages;
    block.scale = 1;
    block.step = block.stride << stages;
    return block;
}

/* The stages that follow those. */
static cdl_block late(cdl_block block, int stages)
{
    if (contiguous(block)) block.width <<= stages;
    else {
        block.count = (int64_t)1 << stages;
        block.step = block.stride;
    }
    block.in = block.out;
    block.stride <<= stages;
    block.stages -= stages;
    return block;
}

/* How many stages come early, so that the sweeps over the data are few and even. */
static int early_stages(cdl_block block)
{
    int first = contiguous(block) ? BLOCK_STAGES : 0;
    while (first && block.width << (first + 1) <= BLOCK_BYTES) first++;
    if (block.width > RUN_BYTES) first = 0;
    int rest = block.stages - first, sweeps = (rest + BLOCK_STAGES - 1) / BLOCK_STAGES;
    return block.stages - CDL_MAX(rest / CDL_MAX(sweeps, 1), 3);
}

static void cut(pipeline *line, cdl_block block);

static void cut_transforms(pipeline *line, cdl_block block)
{
    int64_t most = contiguous(block) ? CDL_MAX(BLOCK_BYTES / (block.width << block.stages), 1) : 1;
    for (int64_t first = 0; first < block.count; first += most)
        cut(line, transforms(block, first, CDL_MIN(first + most, block.count)));
}

/* The cuts lie between cache lines of `out`, so that only the outer ends are ragged. */
static void cut_columns(pipeline *line, cdl_block block, int64_t most)
{
    int64_t parts = (block.width + most / 2) / most, first = 0;
    for (int64_t part = 1; part <= parts; part++) {
        int64_t last = cdl_edge(block.width, CDL_LINE, part, parts);
        if (part < parts) last -= (int64_t)((uintptr_t)block.out % CDL_LINE);
        cut(line, columns(block, first, last));
        first = last;
    }
}

static void cut(pipeline *line, cdl_block block)
{
    int fits = block.stages <= BLOCK_STAGES;
    int64_t most = fits ? BLOCK_BYTES >> block.stages : CDL_MAX(SLAB_BYTES >> block.stages, 2 * RUN_BYTES);
    if (block.count > 1 && (bytes(block) > BLOCK_BYTES || !contiguous(block))) cut_transforms(line, block);
    else if (block.width >= 2 * most) cut_columns(line, block, most);
    else if (fits || bytes(block) < 2 * BLOCK_BYTES) {
        if (line->held.count) line->kernels->hadamard(&line->held, &block);
        line->held = block;
    } else {
        int stages = early_stages(block);
        cut(line, early(block, stages));
        cut(line, late(block, stages));
    }
}

typedef struct {
    const cdl_real_kernels *kernels;
    cdl_block block;
    int64_t parts;
    int by_columns;
} division;

static int run_part(void *context, int64_t index)
{
    const division *all = context;
    int64_t length = all->by_columns ? all->block.width : all->block.count;
    int64_t unit = all->by_columns ? CDL_LINE : 1;
    int64_t first = cdl_edge(length, unit, index, all->parts);
    int64_t last = cdl_edge(length, unit, index + 1, all->parts);
    cdl_block part = (all->by_columns ? columns : transforms)(all->block, first, last);
    pipeline line = {.kernels = all->kernels};
    if (bytes(all->block) < CACHED_BYTES && contiguous(part)) line.held = part;
    else cut(&line, part);
    all->kernels->hadamard(&line.held, NULL);
    return CDL_OK;
}

static void share(const cdl_real_kernels *kernels, cdl_block block, int threads)
{
    int64_t wanted = threads == 1 ? 1 : (int64_t)CDL_TASKS_PER_THREAD * threads;
    int64_t runs = block.width / (2 * RUN_BYTES), most = CDL_MAX(block.count, runs);
    if (most < wanted && block.stages > BLOCK_STAGES) {
        int stages = early_stages(block), fewest = block.stages - BLOCK_STAGES;
        while (stages > fewest && early(block, stages).count < wanted) stages--;
        share(kernels, early(block, stages), threads);
        share(kernels, late(block, stages), threads);
        return;
    }
    division all = {kernels, block, CDL_MIN(most, wanted), block.count < CDL_MIN(most, wanted)};
    cdl_share(run_part, &all, all.parts, threads);
}

void cdl_hadamard(const cdl_real_kernels *kernels, void *out, const void *in, int64_t outer,
                  int64_t n, int64_t row_bytes, double scale, int threads)
{
    int stages = __builtin_ctzll((unsigned long long)n);
    cdl_block whole = {out, in, outer, n * row_bytes, row_bytes, row_bytes, stages, scale};
    if (n == 1) memmove(out, in, (size_t)bytes(whole));
    else share(kernels, whole, threads);
}
