#include "elastic/stash.h"

#include "elastic/headroom.h"
#include "pool/pool.h"

#include <string.h>

/* Pinning one takes about 50 ms, which is how long an interrupt waits. */
#define SLAB_BYTES (256 * MIB)

static ebb_status free_slabs_down_to(struct stash *stash, size_t count)
{
    for (; stash->slab_count > count; stash->slab_count--) {
        const struct slab *slab = &stash->slabs[stash->slab_count - 1];

        EBB_TRY(ebb_undo_status(stash->driver, stash->driver->host_free(slab->memory),
                                "cuMemFreeHost"));
        stash->bytes -= slab->bytes;
    }
    return EBB_OK;
}

static ebb_status add_slab(struct stash *stash, size_t wanted)
{
    struct slab slab = {.bytes = min_size(wanted - stash->bytes, SLAB_BYTES)};

    if (!ebb_host_grow(&stash->slabs, &stash->slab_capacity, stash->slab_count + 1, sizeof slab))
        return ebb_fail_host();
    struct wait_hook_call call = ebb_wait_begin();
    cu_result result = stash->driver->host_alloc(&slab.memory, slab.bytes, 0);
    bool interrupted = ebb_wait_end(call);
    if (result == CU_ERR_OUT_OF_MEMORY)
        return ebb_fail(EBB_ERR_HOST_MEMORY, "the host could pin only %s of the %s to be saved",
                        ebb_size_text(stash->bytes).text, ebb_size_text(wanted).text);
    EBB_TRY(ebb_driver_status(stash->driver, result, "cuMemHostAlloc"));
    stash->slabs[stash->slab_count++] = slab;
    stash->bytes += slab.bytes;
    return interrupted ? ebb_fail(EBB_ERR_INTERRUPTED, "interrupted while pinning host memory")
                       : EBB_OK;
}

/* The emulator has a host capacity of its own, and refuses in time. */
static ebb_status check_headroom(const struct stash *stash, size_t bytes)
{
    size_t room = strcmp(stash->driver->name, "emulated") == 0 ? SIZE_MAX : ebb_host_headroom("");

    if (bytes > room)
        return ebb_fail(EBB_ERR_HOST_MEMORY,
                        "it needs %s of host memory, and this process has %s left",
                        ebb_size_text(bytes).text, ebb_size_text(room).text);
    return EBB_OK;
}

ebb_status ebb_stash_reserve(struct stash *stash, size_t bytes)
{
    size_t had = stash->slab_count;
    ebb_status status = EBB_OK;

    /* Asked again for each slab, as other ranks on the host may be pinning too. */
    while (status == EBB_OK && stash->bytes < bytes) {
        status = check_headroom(stash, bytes - stash->bytes);
        if (status == EBB_OK)
            status = add_slab(stash, bytes);
    }
    if (status != EBB_OK)
        EBB_TRY(free_slabs_down_to(stash, had));
    return status;
}

ebb_status ebb_stash_copy(struct stash *stash, unsigned lane, enum direction direction,
                          uintptr_t addr, size_t offset, size_t bytes)
{
    const struct driver *driver = stash->driver;
    cu_stream stream = stash->lanes[lane];

    if (!stream)
        EBB_TRY(ebb_driver_status(driver, driver->stream_create(&stream, CU_NON_BLOCKING_STREAM),
                                  "cuStreamCreate"));
    stash->lanes[lane] = stream;
    for (const struct slab *slab = stash->slabs; bytes; slab++) {
        if (offset >= slab->bytes) {
            offset -= slab->bytes;
            continue;
        }
        size_t part = min_size(bytes, slab->bytes - offset);
        cu_ptr host = (uintptr_t)slab->memory + offset;
        cu_result result = direction == TO_HOST ? driver->copy(host, addr, part, stream)
                                                : driver->copy(addr, host, part, stream);
        EBB_TRY(ebb_driver_status(driver, result, "cuMemcpyAsync"));
        addr += part;
        bytes -= part;
        offset = 0;
    }
    return EBB_OK;
}

/* A lane has only our own copies, so this needs no deadline. */
ebb_status ebb_stash_await(struct stash *stash, unsigned lane)
{
    if (!stash->lanes[lane])
        return EBB_OK;
    return ebb_driver_status(stash->driver, stash->driver->stream_synchronize(stash->lanes[lane]),
                             "cuStreamSynchronize");
}

ebb_status ebb_stash_settle(struct stash *stash)
{
    for (unsigned lane = 0; lane < STASH_LANES; lane++) {
        EBB_TRY(ebb_stash_await(stash, lane));
        if (stash->lanes[lane])
            stash->driver->stream_destroy(stash->lanes[lane]);
        stash->lanes[lane] = NULL;
    }
    return EBB_OK;
}

ebb_status ebb_stash_empty(struct stash *stash)
{
    EBB_TRY(ebb_stash_settle(stash));
    return free_slabs_down_to(stash, 0);
}
