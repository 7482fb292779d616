/* Shares a kernel's tasks among threads. */
#ifndef CDL_THREADS_H
#define CDL_THREADS_H

#include "kernels.h"

/* More tasks than threads, so that a slow or late thread leaves its share to the others. */
enum { CDL_TASKS_PER_THREAD = 4 };

typedef int (*cdl_task)(void *context, int64_t index);

/* Run each of the tasks once, on this thread and up to threads - 1 others. Returns CDL_OK, or
 * the error of a task that failed. */
int cdl_share(cdl_task task, void *context, int64_t tasks, int threads);

/* Where part `index` of `parts` begins. All but the last are multiples of `unit` long. */
static inline int64_t cdl_edge(int64_t length, int64_t unit, int64_t index, int64_t parts)
{
    return index == parts ? length : length / unit * index / parts * unit;
}

#endif
