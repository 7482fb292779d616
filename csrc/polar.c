/* Plans the successive decoding of a polar code (Bartan and Pilanci).
 *
 * If a and b encode the halves of u, the codeword is (a + b, a - b). So a[j] needs both y[j] and
 * y[j + half]; once all of a is decoded, b[j] needs either. */
#include <stdlib.h>

#include "graph.h"

typedef struct {
    cdl_graph graph;
    const int64_t *output_of;
    int64_t *data_before; /* how many of u[0..i) carry data */
    cdl_value *results;
} planner;

static cdl_value mix(cdl_graph *graph, double p, cdl_value x, double q, cdl_value y)
{
    cdl_graph_add(graph, p, x);
    cdl_graph_add(graph, q, y);
    return cdl_graph_close(graph);
}

static int known(cdl_value value) { return value.node != CDL_UNKNOWN; }

/* Decode u[first..first + size) from y, and fill in y's erasures. `work` has room for 2 size. */
static int decode(planner *plan, cdl_value *y, int64_t first, int64_t size, cdl_value *work)
{
    if (plan->data_before[first + size] == plan->data_before[first]) {
        for (int64_t j = 0; j < size; j++) y[j] = (cdl_value){CDL_ZERO, 0};
        return 1;
    }
    if (size == 1) {
        plan->results[plan->output_of[first]] = y[0];
        return known(y[0]);
    }
    cdl_graph *graph = &plan->graph;
    int64_t half = size / 2;
    cdl_value *a = work, *b = work + half, *high = y + half;
    for (int64_t j = 0; j < half; j++) {
        a[j] = b[j] = (cdl_value){CDL_UNKNOWN, 0};
        if (known(y[j]) && known(high[j])) {
            a[j] = mix(graph, 0.5, y[j], 0.5, high[j]);
            b[j] = mix(graph, 0.5, y[j], -0.5, high[j]);
        }
    }
    if (!decode(plan, a, first, half, work + size)) return 0;
    for (int64_t j = 0; j < half; j++) {
        if (known(b[j])) continue;
        if (known(y[j])) b[j] = mix(graph, 1, y[j], -1, a[j]);
        else if (known(high[j])) b[j] = mix(graph, 1, a[j], -1, high[j]);
    }
    if (!decode(plan, b, first + half, half, work + size)) return 0;
    for (int64_t j = 0; j < half; j++) {
        if (!known(y[j])) y[j] = mix(graph, 1, a[j], 1, b[j]);
        if (!known(high[j])) high[j] = mix(graph, 1, a[j], -1, b[j]);
    }
    return 1;
}

int cdl_polar_plan(cdl_program *program, int64_t size, const int64_t *input_of, int64_t inputs,
                   const int64_t *output_of, int64_t outputs)
{
    planner plan = {.output_of = output_of,
                    .data_before = cdl_zeros(size + 1, sizeof(int64_t)),
                    .results = cdl_zeros(outputs, sizeof(cdl_value))};
    cdl_value *y = cdl_zeros(3 * size, sizeof *y);
    /* Each pair takes two sums at each level, whichever of the two is known. */
    int64_t sums = size * __builtin_ctzll((unsigned long long)size);
    int status = cdl_graph_init(&plan.graph, inputs, sums, 2 * sums);
    if (!y || !plan.data_before || !plan.results) status = CDL_NO_MEMORY;
    if (status == CDL_OK) {
        for (int64_t i = 0; i < size; i++) {
            y[i] = (cdl_value){input_of[i] < 0 ? CDL_UNKNOWN : input_of[i], 1};
            plan.data_before[i + 1] = plan.data_before[i] + (output_of[i] >= 0);
        }
        status = decode(&plan, y, 0, size, y + size)
                     ? cdl_graph_program(&plan.graph, plan.results, outputs, program)
                     : CDL_UNDECODABLE;
    }
    cdl_graph_free(&plan.graph);
    free(plan.data_before);
    free(plan.results);
    free(y);
    return status;
}
