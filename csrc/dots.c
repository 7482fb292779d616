/* Shares a matrix's product with a few vectors among threads, a range of rows to each. */
#include "threads.h"

/* A multiple of the kernel's tile, so that a row meets the same code for any number of threads. */
#define UNIT 4

typedef struct {
    const cdl_real_kernels *kernels;
    const cdl_product *product;
    int64_t parts;
} division;

static int dots_part(void *context, int64_t index)
{
    const division *all = context;
    int64_t rows = all->product->rows;
    int64_t first = cdl_edge(rows, UNIT, index, all->parts);
    int64_t last = cdl_edge(rows, UNIT, index + 1, all->parts);
    all->kernels->dots(all->product, first, last);
    return CDL_OK;
}

void cdl_dots(const cdl_real_kernels *kernels, const cdl_product *product, int threads)
{
    division all = {kernels, product, threads == 1 ? 1 : CDL_TASKS_PER_THREAD * threads};
    cdl_share(dots_part, &all, all.parts, threads);
}
