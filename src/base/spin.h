/* A lock for a few dozen instructions: one atomic operation to take, a plain store to drop. */
#ifndef EBB_BASE_SPIN_H
#define EBB_BASE_SPIN_H

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>

struct spin {
    atomic_bool taken;
};

static inline void spin_lock(struct spin *lock)
{
    enum { SPINS_BEFORE_YIELD = 256 };

    while (atomic_exchange_explicit(&lock->taken, true, memory_order_acquire))
        for (unsigned spins = 0; atomic_load_explicit(&lock->taken, memory_order_relaxed); spins++)
            if (spins >= SPINS_BEFORE_YIELD)
                sched_yield();
}

static inline void spin_unlock(struct spin *lock)
{
    atomic_store_explicit(&lock->taken, false, memory_order_release);
}

#endif
