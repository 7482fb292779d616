#include "graph.h"

#include <stdlib.h>

/* Folding recurses; this bounds the stack and the length of a step. */
#define MOST_FOLDS 3

void *cdl_zeros(int64_t count, int64_t size) { return calloc((size_t)count + 1, (size_t)size); }

int cdl_graph_init(cdl_graph *graph, int64_t inputs, int64_t sums, int64_t terms)
{
    *graph = (cdl_graph){inputs, inputs, 0, cdl_zeros(inputs + sums + 1, sizeof(int64_t)),
                         cdl_zeros(terms, sizeof(cdl_value))};
    return graph->start && graph->term ? CDL_OK : CDL_NO_MEMORY;
}

void cdl_graph_free(cdl_graph *graph)
{
    free(graph->start);
    free(graph->term);
}

void cdl_graph_add(cdl_graph *graph, double weight, cdl_value value)
{
    if (value.node != CDL_ZERO)
        graph->term[graph->terms++] = (cdl_value){value.node, weight * value.weight};
}

cdl_value cdl_graph_close(cdl_graph *graph)
{
    int64_t count = graph->terms - graph->start[graph->nodes];
    if (count == 0) return (cdl_value){CDL_ZERO, 0};
    if (count == 1) return graph->term[--graph->terms];
    graph->start[++graph->nodes] = graph->terms;
    return (cdl_value){graph->nodes - 1, 1};
}

void cdl_schedule_free(cdl_schedule *schedule)
{
    free(schedule->target);
    free(schedule->start);
    free(schedule->source);
    free(schedule->weight);
    *schedule = (cdl_schedule){0};
}

typedef struct {
    int64_t uses;  /* readers that are still to run */
    int64_t slot;  /* where the node is kept, or -1 */
    double scale;  /* the slot holds this multiple of the node */
    int folds;     /* how deep it lies in the sum that it is folded into; 0 if it is stored */
} node_state;

static void add_term(cdl_schedule *schedule, int64_t source, double weight)
{
    int64_t t = schedule->start[schedule->steps + 1]++;
    schedule->source[t] = source;
    schedule->weight[t] = weight;
}

static void open_step(cdl_schedule *schedule, int64_t target)
{
    schedule->target[schedule->steps] = target;
    schedule->start[schedule->steps + 1] = schedule->start[schedule->steps];
}

/* Emit the terms of `weight` times sum v, and push the scratch that they read last on `spare`. */
static void emit_terms(const cdl_graph *graph, node_state *state, int64_t v, double weight,
                       cdl_schedule *schedule, int64_t *spare, int64_t *spares)
{
    for (int64_t t = graph->start[v]; t < graph->start[v + 1]; t++) {
        cdl_value term = graph->term[t];
        node_state *read = state + term.node;
        if (read->folds) {
            emit_terms(graph, state, term.node, weight * term.weight, schedule, spare, spares);
            continue;
        }
        add_term(schedule, read->slot, weight * term.weight / read->scale);
        if (--read->uses == 0 && read->slot >= schedule->inputs + schedule->outputs)
            spare[(*spares)++] = read->slot;
    }
}

static void emit(const cdl_graph *graph, node_state *state, const cdl_value *results,
                 cdl_schedule *schedule, int64_t *spare)
{
    int64_t inputs = graph->inputs, given = inputs + schedule->outputs, spares = 0;
    for (int64_t v = 0; v < graph->nodes; v++) state[v] = (node_state){0, v < inputs ? v : -1, 1, 0};
    for (int64_t i = 0; i < schedule->outputs; i++) {
        if (results[i].node == CDL_ZERO) continue;
        node_state *result = state + results[i].node;
        result->uses += 2; /* never folded */
        if (result->slot < 0) result->slot = inputs + i, result->scale = results[i].weight;
    }
    /* Backwards, so that a node's uses are complete when it is reached. Until then, `folds`
     * holds the depth that it would have. */
    for (int64_t v = graph->nodes - 1; v >= inputs; v--) {
        if (state[v].uses != 1 || state[v].folds > MOST_FOLDS) state[v].folds = 0;
        for (int64_t t = graph->start[v]; state[v].uses && t < graph->start[v + 1]; t++) {
            int64_t read = graph->term[t].node;
            state[read].uses++;
            if (read >= inputs) state[read].folds = state[v].folds + 1;
        }
    }
    for (int64_t v = inputs; v < graph->nodes; v++) {
        if (!state[v].uses || state[v].folds) continue;
        if (state[v].slot < 0) state[v].slot = spares ? spare[--spares] : given + schedule->scratch++;
        open_step(schedule, state[v].slot);
        emit_terms(graph, state, v, state[v].scale, schedule, spare, &spares);
        schedule->steps++;
    }
    /* What is left are outputs that are zero, or multiples of an input or of another output. */
    for (int64_t i = 0; i < schedule->outputs; i++) {
        int64_t v = results[i].node;
        if (v != CDL_ZERO && state[v].slot == inputs + i) continue;
        open_step(schedule, inputs + i);
        if (v != CDL_ZERO) add_term(schedule, state[v].slot, results[i].weight / state[v].scale);
        schedule->steps++;
    }
}

int cdl_graph_compile(const cdl_graph *graph, const cdl_value *results, int64_t outputs,
                      cdl_schedule *schedule)
{
    int64_t steps = graph->nodes - graph->inputs + outputs, terms = graph->terms + outputs;
    *schedule = (cdl_schedule){graph->inputs, outputs, 0, 0,
                               cdl_zeros(steps, sizeof(int64_t)), cdl_zeros(steps + 1, sizeof(int64_t)),
                               cdl_zeros(terms, sizeof(int64_t)), cdl_zeros(terms, sizeof(double))};
    node_state *state = cdl_zeros(graph->nodes, sizeof *state);
    int64_t *spare = cdl_zeros(graph->nodes, sizeof *spare);
    int ready = state && spare && schedule->target && schedule->start && schedule->source &&
                schedule->weight;
    if (ready) emit(graph, state, results, schedule, spare);
    else cdl_schedule_free(schedule);
    free(state);
    free(spare);
    return ready ? CDL_OK : CDL_NO_MEMORY;
}
