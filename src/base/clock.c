#include "base/clock.h"

#include "base/size.h"
#include "base/status.h"

#include <stdatomic.h>
#include <time.h>

static _Atomic(const ebb_wait_hooks *) wait_hooks;

uint64_t ebb_clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

void ebb_clock_sleep(uint64_t duration_ns)
{
    struct timespec duration = {(time_t)(duration_ns / SECOND), (long)(duration_ns % SECOND)};

    nanosleep(&duration, NULL);
}

void ebb_set_wait_hooks(const ebb_wait_hooks *hooks)
{
    wait_hooks = hooks;
}

struct wait_hook_call ebb_wait_begin(void)
{
    const ebb_wait_hooks *hooks = wait_hooks;

    return (struct wait_hook_call){hooks,
                                   hooks && hooks->before_sleep ? hooks->before_sleep() : NULL};
}

bool ebb_wait_end(struct wait_hook_call call)
{
    return call.hooks && call.hooks->after_sleep && call.hooks->after_sleep(call.state);
}

ebb_status ebb_wait_pause(struct wait *wait, const char *what)
{
    uint64_t now = wait->now_ns();

    if (wait->pauses++ == 0)
        wait->started_ns = now;
    uint64_t waited = now - wait->started_ns;
    if (waited >= wait->timeout_ns)
        return ebb_fail(EBB_ERR_TIMEOUT, "gave up after %llu ms of waiting for %s",
                        (unsigned long long)(waited / MILLISECOND), what);

    struct wait_hook_call call = ebb_wait_begin();
    /* Oversleeping by a sixteenth keeps short waits short and long ones cheap. */
    wait->sleep_ns(min_size(10 * MICROSECOND + waited / 16, 2 * MILLISECOND));
    if (ebb_wait_end(call))
        return ebb_fail(EBB_ERR_INTERRUPTED, "interrupted while waiting for %s", what);
    return EBB_OK;
}
