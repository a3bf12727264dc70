/* The driver calls on physical memory, and their counts. */
#include "pool/pool.h"

#include <stdlib.h>

static size_t *physical_bytes(ebb_pool *pool, enum location where)
{
    return where == ON_HOST ? &pool->backing.host_bytes : &pool->backing.held_bytes;
}

static void count_call(ebb_pool *pool, uint64_t *counter)
{
    pool_lock(pool);
    ++*counter;
    pool_unlock(pool);
}

ebb_status ebb_chunk_create(ebb_pool *pool, size_t bytes, enum location where, struct chunk **out)
{
    const struct driver *driver = pool->device.driver;
    struct chunk *chunk = NULL;

    if (where == ON_HOST)
        EBB_TRY(ebb_reserve_take(pool, bytes, &chunk));
    if (chunk) {
        *out = chunk;
        return EBB_OK;
    }
    if (!(chunk = ebb_host_alloc(1, sizeof *chunk)))
        return ebb_fail_host();
    ebb_device_settle(&pool->device);
    struct cu_allocation_prop prop = ebb_device_chunk_prop(&pool->device, where);
    *chunk = (struct chunk){.bytes = bytes, .location = where};
    cu_result result = driver->create(&chunk->handle, bytes, &prop, 0);
    pool_lock(pool);
    pool->backing.create_calls++;
    *physical_bytes(pool, where) += result == CU_OK ? bytes : 0;
    pool_unlock(pool);
    if (result != CU_OK) {
        free(chunk);
        return ebb_driver_fail(driver, result, "cuMemCreate");
    }
    *out = chunk;
    return EBB_OK;
}

ebb_status ebb_chunk_release(ebb_pool *pool, struct chunk *chunk)
{
    const struct driver *driver = pool->device.driver;

    if (chunk->shared)
        pool->backing.recall(pool, chunk);
    ebb_status status = ebb_undo_status(driver, driver->release(chunk->handle), "cuMemRelease");
    pool_lock(pool);
    pool->backing.release_calls++;
    *physical_bytes(pool, chunk->location) -= status == EBB_OK ? chunk->bytes : 0;
    pool_unlock(pool);
    if (status == EBB_OK)
        free(chunk);
    else
        list_append(&pool->backing.unreleased, &chunk->link);
    return status;
}

ebb_status ebb_chunk_map(ebb_pool *pool, const struct chunk *chunk, uintptr_t addr)
{
    const struct driver *driver = pool->device.driver;

    count_call(pool, &pool->backing.map_calls);
    return ebb_driver_status(driver, driver->map(addr, chunk->bytes, 0, chunk->handle, 0),
                             "cuMemMap");
}

ebb_status ebb_chunk_unmap(ebb_pool *pool, uintptr_t addr, size_t bytes)
{
    const struct driver *driver = pool->device.driver;

    count_call(pool, &pool->backing.unmap_calls);
    return ebb_undo_status(driver, driver->unmap(addr, bytes), "cuMemUnmap");
}

ebb_status ebb_chunk_access_status(const ebb_pool *pool, cu_result result)
{
    if (result == CU_ERR_TOO_MANY_PEERS)
        return ebb_fail(EBB_ERR_UNSUPPORTED, "device %d has as many peers as the hardware allows",
                        pool->device.ordinal);
    return ebb_driver_status(pool->device.driver, result, "cuMemSetAccess");
}

ebb_status ebb_chunk_grant(ebb_pool *pool, uint64_t devices, uintptr_t addr, size_t bytes)
{
    count_call(pool, &pool->backing.set_access_calls);
    return ebb_chunk_access_status(pool, ebb_device_grant(&pool->device, devices, addr, bytes));
}

ebb_status ebb_chunk_grant_access(ebb_pool *pool, uintptr_t addr, size_t bytes)
{
    return ebb_chunk_grant(pool, pool->backing.peers, addr, bytes);
}

size_t ebb_chunk_ceiling(const ebb_pool *pool)
{
    size_t most = min_size(pool->backing.limit_bytes, pool->device.total_bytes);

    return sub_or_zero(most, pool->backing.held_bytes);
}

ebb_status ebb_chunk_budget(ebb_pool *pool, size_t *out)
{
    const struct driver *driver = pool->device.driver;
    size_t card_free;
    size_t card_total;

    EBB_TRY(
        ebb_driver_status(driver, driver->memory_info(&card_free, &card_total), "cuMemGetInfo"));
    *out = min_size(card_free, ebb_chunk_ceiling(pool));
    return EBB_OK;
}

bool ebb_chunk_try_beyond_budget(ebb_pool *pool, size_t bytes)
{
    struct cu_allocation_prop plain = {CU_ALLOCATION_PINNED,
                                       .location = {CU_LOCATION_DEVICE, pool->device.ordinal}};
    const struct driver *driver = pool->device.driver;
    struct chunk probe = {.bytes = align_up(bytes, pool->device.granularity),
                          .location = ON_DEVICE};
    struct chunk *chunk =
        probe.bytes <= ebb_chunk_ceiling(pool) ? ebb_host_alloc(1, sizeof *chunk) : NULL;
    bool fits = chunk && driver->create(&probe.handle, probe.bytes, &plain, 0) == CU_OK;

    if (!fits || driver->release(probe.handle) == CU_OK) {
        free(chunk);
        return fits;
    }
    *chunk = probe;
    list_append(&pool->backing.unreleased, &chunk->link);
    pool_lock(pool);
    pool->backing.held_bytes += chunk->bytes;
    pool_unlock(pool);
    return true;
}

ebb_status ebb_pool_device_memory(ebb_pool *pool, size_t *free_bytes, size_t *total_bytes)
{
    struct driver_guard guard;

    EBB_REQUIRE_POOL(pool);
    EBB_REQUIRE(free_bytes);
    EBB_REQUIRE(total_bytes);
    EBB_TRY(pool_enter_driver(pool, &guard));
    cu_result result = pool->device.driver->memory_info(free_bytes, total_bytes);
    ebb_driver_leave(&guard);
    return ebb_driver_status(pool->device.driver, result, "cuMemGetInfo");
}
