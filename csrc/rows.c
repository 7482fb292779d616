/* Shares the kernels on rows among threads, a range of columns to each. */
#include <string.h>

#include "threads.h"

/* No range is shorter, and each begins at a multiple. So a column meets the same vector code
 * however many threads there are, and gets the same bits. */
#define UNIT 64
/* Each range sets up scratch or weights afresh, which longer ones than this repay. */
#define AMPLE 4096

typedef struct {
    cdl_rows rows;
    int64_t parts;
    const cdl_real_kernels *kernels;
    const cdl_schedule *schedule;
    const cdl_program *program;
    const double *weights;
    int64_t runs;
} division;

static int64_t count_parts(int64_t length, int threads)
{
    if (threads == 1) return 1;
    int64_t parts = CDL_MIN(length / AMPLE / threads, CDL_TASKS_PER_THREAD) * threads;
    return CDL_MAX(CDL_MIN(CDL_MAX(parts, threads), length / UNIT), 1);
}

static cdl_rows part(cdl_rows rows, int64_t index, int64_t parts)
{
    int64_t first = rows.first, length = rows.last - first;
    rows.first = first + cdl_edge(length, UNIT, index, parts);
    rows.last = first + cdl_edge(length, UNIT, index + 1, parts);
    return rows;
}

static int combine_part(void *context, int64_t index)
{
    const division *all = context;
    cdl_rows rows = all->rows;
    int64_t run = index / all->parts, length = rows.last / all->runs;
    rows.first = run * length;
    rows.last = rows.first + length;
    const double *weights = all->weights + run * rows.outputs * rows.inputs;
    return all->kernels->combine(weights, part(rows, index % all->parts, all->parts));
}

int cdl_combine(const cdl_real_kernels *kernels, const double *weights, int64_t runs, cdl_rows rows,
                int threads)
{
    int64_t parts = runs >= CDL_TASKS_PER_THREAD * threads ? 1 : count_parts(rows.last / runs, threads);
    division all = {.rows = rows, .parts = parts, .kernels = kernels, .weights = weights, .runs = runs};
    return cdl_share(combine_part, &all, runs * parts, threads);
}

static int replay_part(void *context, int64_t index)
{
    const division *all = context;
    return all->kernels->replay(all->schedule, part(all->rows, index, all->parts));
}

int cdl_replay(const cdl_real_kernels *kernels, const cdl_schedule *schedule, cdl_rows rows, int threads)
{
    int64_t parts = count_parts(rows.last, threads);
    division all = {.rows = rows, .parts = parts, .kernels = kernels, .schedule = schedule};
    return cdl_share(replay_part, &all, parts, threads);
}

static int run_part(void *context, int64_t index)
{
    const division *all = context;
    return all->kernels->run(all->program, part(all->rows, index, all->parts));
}

int cdl_run(const cdl_real_kernels *kernels, const cdl_program *program, cdl_rows rows, int threads)
{
    int64_t parts = count_parts(rows.last, threads);
    division all = {.rows = rows, .parts = parts, .kernels = kernels, .program = program};
    return cdl_share(run_part, &all, parts, threads);
}

/* A task is a range of the rows laid end to end, so that few threads fault in the same page. */
static int copy_part(void *context, int64_t index)
{
    const division *all = context;
    int64_t length = all->rows.last, total = length * all->rows.outputs;
    int64_t at = cdl_edge(total, UNIT, index, all->parts), end = cdl_edge(total, UNIT, index + 1, all->parts);
    while (at < end) {
        int64_t row = at / length, first = at % length, count = CDL_MIN(length - first, end - at);
        char *out = all->rows.out[row], *in = all->rows.in[row];
        if (out != in) memcpy(out + first, in + first, (size_t)count);
        at += count;
    }
    return CDL_OK;
}

void cdl_copy(cdl_rows rows, int threads)
{
    division all = {.rows = rows, .parts = count_parts(rows.last * rows.outputs, threads)};
    cdl_share(copy_part, &all, all.parts, threads);
}
