/* The caller and its helpers each take the next task until none is left. So the caller never waits
 * for a helper that has yet to get a core, and does everything itself if none can be started.
 *
 * This is not OpenMP, whose GNU runtime hangs in a forked child, and which Apple's compiler lacks.
 * Helpers are started on demand, and end when they have been idle for a second. */
#include "threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

/* Waking a sleeping thread takes about this long, so a helper first watches for more work. */
#define WATCH_SECONDS 100e-6

typedef struct {
    cdl_task task;
    void *context;
    int64_t tasks;
    int seats; /* how many more helpers may join; under the lock */
    _Atomic int64_t next;
    atomic_int working, status;
} job;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER;
static job *_Atomic offered; /* the latest job, while it has seats; changed under the lock */
static int helpers;

static void take_tasks(job *work)
{
    for (int64_t index; (index = work->next++) < work->tasks;) {
        int status = work->task(work->context, index);
        if (status != CDL_OK) work->status = status;
    }
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Take a seat at the next job, or else leave the helpers and return NULL. */
static job *join(void)
{
    double until = seconds() + WATCH_SECONDS;
    while (!offered && seconds() < until) sched_yield();
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 1;
    pthread_mutex_lock(&lock);
    while (!offered && pthread_cond_timedwait(&posted, &lock, &deadline) == 0) continue;
    job *work = offered;
    if (work) {
        work->working++;
        if (--work->seats == 0) offered = NULL;
    } else
        helpers--;
    pthread_mutex_unlock(&lock);
    return work;
}

static void *help(void *unused)
{
    for (job *work; (work = join());) {
        take_tasks(work);
        work->working--; /* after which the job may be gone */
    }
    return unused;
}

/* Signals must reach the program's own threads, so a helper inherits a mask that blocks them. */
static void start_helpers(int wanted)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t thread; helpers < wanted && !pthread_create(&thread, NULL, help, NULL); helpers++)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* A forked child has no helpers, and one of them may have held the lock. */
static void forget_helpers(void)
{
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&posted, NULL);
    offered = NULL;
    helpers = 0;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_helpers); }

static void offer(job *work)
{
    pthread_mutex_lock(&lock);
    int seats = work->seats;
    if (helpers < seats) start_helpers(seats);
    offered = work;
    pthread_mutex_unlock(&lock);
    while (seats--) pthread_cond_signal(&posted);
}

static void withdraw(job *work)
{
    pthread_mutex_lock(&lock);
    if (offered == work) offered = NULL;
    pthread_mutex_unlock(&lock);
    while (work->working) sched_yield();
}

int cdl_share(cdl_task task, void *context, int64_t tasks, int threads)
{
    job work = {.task = task, .context = context, .tasks = tasks};
    work.seats = (int)CDL_MIN(tasks, threads) - 1;
    int shared = work.seats > 0;
    if (shared) offer(&work);
    take_tasks(&work);
    if (shared) withdraw(&work);
    return work.status;
}
