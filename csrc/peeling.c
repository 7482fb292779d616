/* Plans a peeling decode: solve an equation that has one unknown left, and repeat.
 *
 * Over the reals each step passes its rounding noise on. So of the equations that are ready,
 * the one with the least noise goes first, as in Dijkstra's algorithm. */
#include <stdlib.h>

#include "graph.h"

typedef struct {
    double variance;
    int64_t term; /* the unknown's place in `member` */
    int64_t equation;
} candidate;

typedef struct {
    const int64_t *start, *member;
    const double *weight;
    int64_t *first_use, *used_in; /* the equations of each symbol */
    int64_t *unknowns;            /* by equation */
    cdl_value *value;             /* by symbol */
    double *variance;             /* by symbol */
    candidate *heap;
    int64_t ready;
} peeler;

static void push(peeler *p, int64_t equation)
{
    candidate item = {0, 0, equation};
    for (int64_t t = p->start[equation]; t < p->start[equation + 1]; t++) {
        if (p->value[p->member[t]].node == CDL_UNKNOWN) item.term = t;
        else item.variance += p->weight[t] * p->weight[t] * p->variance[p->member[t]];
    }
    item.variance /= p->weight[item.term] * p->weight[item.term];
    int64_t at = p->ready++;
    for (; at && p->heap[(at - 1) / 2].variance > item.variance; at = (at - 1) / 2)
        p->heap[at] = p->heap[(at - 1) / 2];
    p->heap[at] = item;
}

static candidate pop(peeler *p)
{
    candidate top = p->heap[0], last = p->heap[--p->ready];
    int64_t at = 0;
    for (int64_t child = 1; child < p->ready; at = child, child = 2 * child + 1) {
        if (child + 1 < p->ready && p->heap[child + 1].variance < p->heap[child].variance) child++;
        if (last.variance <= p->heap[child].variance) break;
        p->heap[at] = p->heap[child];
    }
    p->heap[at] = last;
    return top;
}

static void index_equations(peeler *p, int64_t symbols, int64_t equations)
{
    for (int64_t t = 0; t < p->start[equations]; t++) p->first_use[p->member[t] + 2]++;
    for (int64_t s = 0; s < symbols; s++) p->first_use[s + 2] += p->first_use[s + 1];
    for (int64_t e = 0; e < equations; e++) {
        for (int64_t t = p->start[e]; t < p->start[e + 1]; t++) {
            p->used_in[p->first_use[p->member[t] + 1]++] = e;
            p->unknowns[e] += p->value[p->member[t]].node == CDL_UNKNOWN;
        }
        if (p->unknowns[e] == 1) push(p, e);
    }
}

static void peel(peeler *p, cdl_graph *graph)
{
    while (p->ready) {
        candidate next = pop(p);
        int64_t symbol = p->member[next.term];
        if (p->value[symbol].node != CDL_UNKNOWN) continue;
        for (int64_t t = p->start[next.equation]; t < p->start[next.equation + 1]; t++)
            if (t != next.term)
                cdl_graph_add(graph, -p->weight[t] / p->weight[next.term], p->value[p->member[t]]);
        p->value[symbol] = cdl_graph_close(graph);
        p->variance[symbol] = next.variance;
        for (int64_t u = p->first_use[symbol]; u < p->first_use[symbol + 1]; u++)
            if (--p->unknowns[p->used_in[u]] == 1) push(p, p->used_in[u]);
    }
}

int cdl_peeling_plan(cdl_schedule *schedule, int64_t symbols, const int64_t *input_of,
                     int64_t inputs, int64_t equations, const int64_t *start,
                     const int64_t *member, const double *weight, const int64_t *wanted,
                     int64_t outputs)
{
    peeler p = {start, member, weight,
                cdl_zeros(symbols + 2, sizeof(int64_t)), cdl_zeros(start[equations], sizeof(int64_t)),
                cdl_zeros(equations, sizeof(int64_t)), cdl_zeros(symbols, sizeof(cdl_value)),
                cdl_zeros(symbols, sizeof(double)), cdl_zeros(equations, sizeof(candidate)), 0};
    cdl_value *results = cdl_zeros(outputs, sizeof *results);
    cdl_graph graph;
    int status = cdl_graph_init(&graph, inputs, equations, start[equations]);
    if (!p.first_use || !p.used_in || !p.unknowns || !p.value || !p.variance || !p.heap || !results)
        status = CDL_NO_MEMORY;
    if (status == CDL_OK) {
        for (int64_t s = 0; s < symbols; s++) {
            p.value[s] = (cdl_value){input_of[s] < 0 ? CDL_UNKNOWN : input_of[s], 1};
            p.variance[s] = 1;
        }
        index_equations(&p, symbols, equations);
        peel(&p, &graph);
        for (int64_t i = 0; i < outputs; i++) {
            results[i] = p.value[wanted[i]];
            if (results[i].node == CDL_UNKNOWN) status = CDL_UNDECODABLE;
        }
    }
    if (status == CDL_OK) status = cdl_graph_compile(&graph, results, outputs, schedule);
    cdl_graph_free(&graph);
    free(results);
    free(p.first_use);
    free(p.used_in);
    free(p.unknowns);
    free(p.value);
    free(p.variance);
    free(p.heap);
    return status;
}
