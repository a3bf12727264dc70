/* The pool's mutexes, whose order debug and sanitizer builds assert. */
#ifndef EBB_BASE_LOCK_H
#define EBB_BASE_LOCK_H

#include <pthread.h>
#include <stdbool.h>

/* A thread takes no lock of a rank before one that it holds. */
enum lock_rank {
    LOCK_WATCH,
    LOCK_TURNSTILE,
    LOCK_MAPPINGS,
    LOCK_STREAMS,
    LOCK_EVENTS,
    LOCK_POOL,
    LOCK_RANK_COUNT,
};

struct lock {
    pthread_mutex_t mutex;
};

#ifdef EBB_CHECK_LOCKS
/* Aborts if the thread holds a lock of a later rank. */
void ebb_lock_check(enum lock_rank rank);
void ebb_lock_count(enum lock_rank rank, int change);
#else
#define ebb_lock_check(rank) ((void)(rank))
#define ebb_lock_count(rank, change) ((void)(rank))
#endif

static inline void lock_take(struct lock *lock, enum lock_rank rank)
{
    ebb_lock_check(rank);
    pthread_mutex_lock(&lock->mutex);
    ebb_lock_count(rank, 1);
}

static inline bool lock_try(struct lock *lock, enum lock_rank rank)
{
    if (pthread_mutex_trylock(&lock->mutex) != 0)
        return false;
    ebb_lock_count(rank, 1);
    return true;
}

static inline void lock_drop(struct lock *lock, enum lock_rank rank)
{
    ebb_lock_count(rank, -1);
    pthread_mutex_unlock(&lock->mutex);
}

#endif
