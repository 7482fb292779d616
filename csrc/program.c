/* Compiles a graph of sums of two terms to a program that works in place. */
#include <stdlib.h>

#include "graph.h"

typedef struct {
    int64_t uses; /* readers that are still to run */
    uint32_t slot;
} node_state;

void cdl_program_free(cdl_program *program)
{
    free(program->operation);
    free(program->result);
    *program = (cdl_program){0};
}

/* Returns how many sums are needed. */
static int64_t count_uses(const cdl_graph *graph, const cdl_value *results, int64_t outputs, node_state *state)
{
    int64_t needed = 0;
    for (int64_t i = 0; i < outputs; i++) state[results[i].node].uses++;
    for (int64_t v = graph->nodes - 1; v >= graph->inputs; v--) {
        if (!state[v].uses) continue;
        needed++;
        for (int t = 0; t < 2; t++) state[graph->term[graph->start[v] + t].node].uses++;
    }
    return needed;
}

/* A sum takes the slot that was freed last, which is likely to be in the first cache. */
static void emit(const cdl_graph *graph, node_state *state, cdl_program *program, uint32_t *spare)
{
    int64_t spares = 0;
    for (int64_t v = 0; v < graph->inputs; v++) state[v].slot = (uint32_t)v;
    for (int64_t v = graph->inputs; v < graph->nodes; v++) {
        if (!state[v].uses) continue;
        cdl_operation *operation = program->operation + program->count++;
        for (int t = 0; t < 2; t++) {
            cdl_value term = graph->term[graph->start[v] + t];
            operation->source[t] = state[term.node].slot;
            operation->weight[t] = (float)term.weight;
            if (--state[term.node].uses == 0) spare[spares++] = operation->source[t];
        }
        state[v].slot = spares ? spare[--spares] : (uint32_t)program->slots++;
        operation->target = state[v].slot;
    }
}

int cdl_graph_program(const cdl_graph *graph, const cdl_value *results, int64_t outputs, cdl_program *program)
{
    *program = (cdl_program){.inputs = graph->inputs, .outputs = outputs, .slots = graph->inputs};
    node_state *state = cdl_zeros(graph->nodes, sizeof *state);
    if (!state) return CDL_NO_MEMORY;
    program->operation = cdl_zeros(count_uses(graph, results, outputs, state), sizeof(cdl_operation));
    program->result = cdl_zeros(outputs, sizeof(cdl_value));
    uint32_t *spare = cdl_zeros(graph->nodes, sizeof *spare);
    int ready = spare && program->operation && program->result;
    if (ready) {
        emit(graph, state, program, spare);
        for (int64_t i = 0; i < outputs; i++)
            program->result[i] = (cdl_value){state[results[i].node].slot, results[i].weight};
    } else
        cdl_program_free(program);
    free(state);
    free(spare);
    return ready ? CDL_OK : CDL_NO_MEMORY;
}
