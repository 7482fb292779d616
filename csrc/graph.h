/* A graph of weighted sums, which the planners build and which compiles to a schedule or a program. */
#ifndef CDL_GRAPH_H
#define CDL_GRAPH_H

#include "kernels.h"

/* In place of a node, these say that a value is known to be zero, or is unknown. */
enum { CDL_ZERO = -1, CDL_UNKNOWN = -2 };

/* Nodes below `inputs` are the inputs. Node v sums term[start[v]] up to term[start[v + 1]]. */
typedef struct {
    int64_t inputs, nodes, terms;
    int64_t *start;
    cdl_value *term;
} cdl_graph;

/* Reserve room for `sums` sums with `terms` terms in all. Free the graph even on failure. */
int cdl_graph_init(cdl_graph *graph, int64_t inputs, int64_t sums, int64_t terms);
void cdl_graph_free(cdl_graph *graph);

/* Add a term to the open sum; close it and get its value. */
void cdl_graph_add(cdl_graph *graph, double weight, cdl_value value);
cdl_value cdl_graph_close(cdl_graph *graph);

/* The schedule for `results`: unused sums dropped, sums used once folded into their user, and
 * scratch reused. */
int cdl_graph_compile(const cdl_graph *graph, const cdl_value *results, int64_t outputs,
                      cdl_schedule *schedule);

/* The program for `results`, none of which is zero. Each sum must have two terms, with weights
 * that a float holds exactly. */
int cdl_graph_program(const cdl_graph *graph, const cdl_value *results, int64_t outputs, cdl_program *program);

/* Zeroed memory, also for a count of zero. */
void *cdl_zeros(int64_t count, int64_t size);

#endif
