/* Real time, and waits that have a deadline and can be interrupted. */
#ifndef EBB_BASE_CLOCK_H
#define EBB_BASE_CLOCK_H

#include <ebballoc/ebballoc.h>

#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

uint64_t ebb_clock_now(void);
void ebb_clock_sleep(uint64_t duration_ns);

/* Saturates, so that EBB_NEVER stays never. */
static inline uint64_t ms_to_ns(uint64_t ms)
{
    return ms > EBB_NEVER / MILLISECOND ? EBB_NEVER : ms * MILLISECOND;
}

/* A polling loop's state. Fill the first three fields, and leave the rest zero. */
struct wait {
    uint64_t (*now_ns)(void);
    void (*sleep_ns)(uint64_t duration);
    uint64_t timeout_ns;
    uint64_t started_ns;
    uint64_t pauses;
};

/*
 * Sleeps a little, inside the wait hooks, so hold no lock. Returns EBB_ERR_TIMEOUT or
 * EBB_ERR_INTERRUPTED, with a message that names `what`, when the loop has to end.
 */
ebb_status ebb_wait_pause(struct wait *wait, const char *what);

/* The wait hooks alone, around a blocking call. ebb_wait_end tells whether to give up. */
struct wait_hook_call {
    const ebb_wait_hooks *hooks;
    void *state;
};

struct wait_hook_call ebb_wait_begin(void);
bool ebb_wait_end(struct wait_hook_call call);

#endif
