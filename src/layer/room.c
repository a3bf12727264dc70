/* Makes room for calls that the driver refuses, and says how much there is under a limit. */
#include "layer/layer.h"

#include "base/size.h"
#include "neighbours/neighbours.h"
#include "pool/reclaim/spare.h"
#include "process/options.h"

#include <ebballoc/inspect.h>

/* The work that it waits for may be a kernel that spins for this very thread. */
#define PATIENCE_NS SECOND
#define RESPITE_NS (10 * SECOND) /* after a wait in vain */

static _Atomic uint64_t respite_until_ns[EBB_MAX_DEVICES];

/* One that fails may still have given back enough. */
static enum repeat give_back(ebb_pool *pool, enum repeat stage)
{
    _Atomic uint64_t *respite_until = &respite_until_ns[ebb_pool_device(pool)];
    bool waits = stage == REPEAT_AFTER_WAIT && ebb_clock_now() >= *respite_until;
    size_t left;

    if (ebb_spare_release_all(pool, waits ? PATIENCE_NS : 0, &left) == EBB_ERR_TIMEOUT)
        *respite_until = ebb_clock_now() + RESPITE_NS;
    return stage == REPEAT_AT_ONCE && left ? REPEAT_AFTER_WAIT : REPEAT_NO_MORE;
}

bool ebb_layer_give_back(int device, enum repeat *stage)
{
    char message[EBB_MESSAGE_BYTES];

    if (*stage == REPEAT_NO_MORE)
        return false;
    ebb_save_error(message);
    pthread_rwlock_rdlock(&ebb_layer.pools);
    ebb_pool *pool = ebb_layer_pool(device);
    if (pool)
        *stage = give_back(pool, *stage);
    if (pool && *stage == REPEAT_NO_MORE)
        ebb_neighbours_make_room_if_full(pool);
    pthread_rwlock_unlock(&ebb_layer.pools);
    ebb_restore_error(message);
    return pool;
}

cu_result ebb_layer_cuCtxCreate_v2(const void *caller, cu_context *out, unsigned flags, int device)
{
    (void)caller;
    LAYER_REPEATING(result, device, DRIVER(cuCtxCreate_v2)(out, flags, device));
    return result;
}

cu_result ebb_layer_cuCtxCreate_v4(const void *caller, cu_context *out, void *params,
                                   unsigned flags, int device)
{
    (void)caller;
    LAYER_REPEATING(result, device, DRIVER(cuCtxCreate_v4)(out, params, flags, device));
    return result;
}

struct room {
    size_t limit_bytes;
    size_t held_bytes;
    size_t idle_bytes; /* that nothing else reports */
};

static struct room room_of(int device)
{
    ebb_stats stats = {.struct_size = sizeof stats};
    ebb_pool_options options;
    ebb_pool *pool = ebb_layer_pool(device);

    if (!pool || ebb_pool_stats(pool, &stats) != EBB_OK)
        return (struct room){.limit_bytes = ebb_options_resolve(NULL, &options) == EBB_OK
                                                ? options.limit_bytes
                                                : EBB_NO_LIMIT};
    /* Frameworks add the idle memory to the driver's figure. Others expect a free to raise it. */
    size_t on_device = sub_or_zero(stats.live_bytes, stats.host_bytes);
    size_t idle = sub_or_zero(stats.held_bytes, on_device);
    return (struct room){stats.limit_bytes, stats.held_bytes,
                         ebb_malloc_has_pool_alone(pool) ? idle : 0};
}

cu_result ebb_layer_cuMemGetInfo_v2(const void *caller, size_t *free_bytes, size_t *total_bytes)
{
    cu_result result = DRIVER(cuMemGetInfo_v2)(free_bytes, total_bytes);

    (void)caller;
    if (result != CU_OK)
        return result;
    pthread_rwlock_rdlock(&ebb_layer.pools);
    struct room room = room_of(ebb_layer_device());
    pthread_rwlock_unlock(&ebb_layer.pools);
    size_t under_limit = sub_or_zero(room.limit_bytes, room.held_bytes);
    if (free_bytes)
        *free_bytes = min_size(*free_bytes, under_limit) + room.idle_bytes;
    if (total_bytes)
        *total_bytes = min_size(*total_bytes, room.limit_bytes);
    return CU_OK;
}
