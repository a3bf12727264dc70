/* The background thread, which runs ebb_pool_maintain now and then. */
#include "base/thread.h"
#include "pool/pool.h"

#include <string.h>

static struct timespec next_round(const ebb_pool *pool)
{
    uint64_t period =
        min_size(max_size(pool->release_delay_ns / 4, 5 * MILLISECOND), 250 * MILLISECOND);
    uint64_t at = ebb_clock_now() + period;

    return (struct timespec){(time_t)(at / SECOND), (long)(at % SECOND)};
}

static void *work(void *argument)
{
    ebb_pool *pool = argument;
    struct worker *worker = &pool->worker;

    pthread_setname_np(pthread_self(), "ebballoc");
    pthread_mutex_lock(&worker->lock);
    while (!worker->stopping) {
        struct timespec deadline = next_round(pool);

        if (pthread_cond_timedwait(&worker->wake, &worker->lock, &deadline) == 0)
            continue;
        pthread_mutex_unlock(&worker->lock);
        /* There is nobody to tell. What failed is tried again in the next round. */
        (void)ebb_pool_maintain(pool);
        pthread_mutex_lock(&worker->lock);
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

ebb_status ebb_worker_start(ebb_pool *pool)
{
    struct worker *worker = &pool->worker;
    pthread_condattr_t attributes;

    if (pool->flags & EBB_POOL_NO_THREAD)
        return EBB_OK;
    pthread_mutex_init(&worker->lock, NULL);
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&worker->wake, &attributes);
    pthread_condattr_destroy(&attributes);

    int error = ebb_thread_start(&worker->thread, work, pool);
    worker->running = error == 0;
    if (error)
        return ebb_fail(EBB_ERR_HOST_MEMORY, "cannot start the background thread: %s",
                        strerror(error));
    return EBB_OK;
}

void ebb_worker_stop(ebb_pool *pool)
{
    struct worker *worker = &pool->worker;

    if (!worker->running)
        return;
    pthread_mutex_lock(&worker->lock);
    worker->stopping = true;
    pthread_cond_signal(&worker->wake);
    pthread_mutex_unlock(&worker->lock);
    pthread_join(worker->thread, NULL);
    worker->running = false;
    pthread_cond_destroy(&worker->wake);
    pthread_mutex_destroy(&worker->lock);
}
