#include "symmetric/errand.h"

bool ebb_errand_lingers(ebb_team *team)
{
    return !ebb_share_fence_passed(team->arena->device, &team->lingering);
}

static bool take_turn(ebb_team *team)
{
    pthread_mutex_lock(&team->arena->lock);
    bool taken = !team->on_errand && !ebb_errand_lingers(team);
    team->on_errand |= taken;
    pthread_mutex_unlock(&team->arena->lock);
    return taken;
}

static void end_turn(ebb_team *team, struct share_fence unfinished)
{
    pthread_mutex_lock(&team->arena->lock);
    team->lingering = unfinished;
    team->on_errand = false;
    pthread_mutex_unlock(&team->arena->lock);
}

static ebb_status queue(ebb_team *team, const struct errand *errand, struct share_fence *fence)
{
    const struct device *device = team->arena->device;
    struct driver_guard guard;

    EBB_TRY(ebb_driver_enter(device->driver, device->context, &guard));
    ebb_status status =
        ebb_driver_status(device->driver, errand->queue(team, errand->subject), errand->what);
    if (status == EBB_OK)
        status = ebb_share_fence_record(device, team->stream, fence);
    /* With no fence, this is the only way to know that the memory can be reused. */
    if (status != EBB_OK)
        device->driver->stream_synchronize(team->stream);
    ebb_driver_leave(&guard);
    return status;
}

static ebb_status perform(ebb_team *team, const struct errand *errand, struct deadline deadline,
                          struct share_fence *fence)
{
    if (*errand->done)
        return EBB_OK;
    EBB_TRY(queue(team, errand, fence));
    EBB_TRY(ebb_share_fence_wait(team->arena->device, fence, deadline));
    *errand->done = true;
    return EBB_OK;
}

ebb_status ebb_errand_run(ebb_team *team, struct errand errand, struct deadline deadline)
{
    struct wait wait = wait_until(deadline);
    struct share_fence fence = {0};

    while (!take_turn(team))
        EBB_TRY(ebb_wait_pause(&wait, "the team's earlier GPU work"));
    ebb_status status = perform(team, &errand, deadline, &fence);
    end_turn(team, fence);
    return status;
}
