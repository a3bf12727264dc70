#include "elastic/stash.h"

#include "elastic/headroom.h"
#include "elastic/prefault.h"
#include "emulator/emulator.h"
#include "pool/pool.h"

#include <stdlib.h>
#include <string.h>

#define SIZE(bytes) (ebb_size_text(bytes).text)

/* One is pinned while the pages of the next are faulted in. An interrupt waits for one. */
#define SLAB_BYTES (256 * MIB)

static size_t slab_start(const struct stash *stash, size_t index)
{
    return index ? stash->slabs[index - 1].end : 0;
}

static size_t slab_bytes(const struct stash *stash, size_t index)
{
    return stash->slabs[index].end - slab_start(stash, index);
}

static size_t stash_end(const struct stash *stash)
{
    return slab_start(stash, stash->slab_count);
}

/* The first hole from `index` on, or the count. */
static size_t next_hole(const struct stash *stash, size_t index)
{
    while (index < stash->slab_count && stash->slabs[index].base)
        index++;
    return index;
}

bool ebb_stash_has_holes(const struct stash *stash)
{
    return next_hole(stash, 0) < stash->slab_count;
}

/* ---- Slabs ---- */

static ebb_status add_hole(struct stash *stash, size_t bytes)
{
    size_t end = stash_end(stash) + bytes;

    if (!ebb_host_grow(&stash->slabs, &stash->slab_capacity, stash->slab_count + 1,
                       sizeof *stash->slabs))
        return ebb_fail_host();
    stash->slabs[stash->slab_count++] = (struct host_slab){.end = end};
    return EBB_OK;
}

static ebb_status pin(struct stash *stash, size_t index)
{
    struct host_slab *slab = &stash->slabs[index];
    char *base = slab->base ? slab->base : stash->area->base + slab_start(stash, index);
    size_t bytes = slab_bytes(stash, index);
    struct wait_hook_call call = ebb_wait_begin();
    cu_result result = stash->driver->host_register(base, bytes, CU_HOST_PORTABLE);
    bool interrupted = ebb_wait_end(call);

    if (result == CU_ERR_OUT_OF_MEMORY)
        return ebb_fail(EBB_ERR_HOST_MEMORY, "the host could pin only %s of the %s to be saved",
                        SIZE(slab_start(stash, index)), SIZE(stash_end(stash)));
    EBB_TRY(ebb_driver_status(stash->driver, result, "cuMemHostRegister"));
    stash->bytes += slab->base ? 0 : bytes;
    slab->base = base;
    slab->pinned = true;
    return interrupted ? ebb_fail(EBB_ERR_INTERRUPTED, "interrupted while pinning host memory")
                       : EBB_OK;
}

static ebb_status unpin_from(struct stash *stash, size_t first)
{
    const struct driver *driver = stash->driver;

    if (stash->viewed && stash->slab_count > first)
        EBB_TRY(ebb_undo_status(driver, driver->context_synchronize(), "cuCtxSynchronize"));
    for (size_t i = first; i < stash->slab_count; i++) {
        struct host_slab *slab = &stash->slabs[i];

        if (slab->pinned)
            EBB_TRY(ebb_undo_status(driver, driver->host_unregister(slab->base),
                                    "cuMemHostUnregister"));
        slab->pinned = false;
    }
    return EBB_OK;
}

/* That area lasts until its last slab goes. */
static void leave_other_area(struct stash *stash, size_t index)
{
    struct host_slab *slab = &stash->slabs[index];

    if (slab->other)
        ebb_host_area_release(slab->other, slab->base, slab_bytes(stash, index));
    slab->other = NULL;
}

/* The pages of its own area are the caller's to free. */
static ebb_status drop_from(struct stash *stash, size_t first)
{
    EBB_TRY(unpin_from(stash, first));
    for (; stash->slab_count > first; stash->slab_count--) {
        size_t last = stash->slab_count - 1;

        stash->bytes -= stash->slabs[last].base ? slab_bytes(stash, last) : 0;
        leave_other_area(stash, last);
    }
    return EBB_OK;
}

/* Leaves the area to the slabs that lie in it. */
static void give_up_area(struct stash *stash)
{
    for (size_t i = 0; stash->area && i < stash->slab_count; i++) {
        if (stash->slabs[i].base && !stash->slabs[i].other) {
            stash->slabs[i].other = stash->area;
            stash->area->references++;
        }
    }
    ebb_host_view_close(stash->area);
    stash->area = NULL;
}

/* Gives every slab a place in its area. */
static ebb_status make_places(struct stash *stash)
{
    size_t bytes = stash_end(stash);

    if (stash->area && bytes > stash->area->capacity)
        give_up_area(stash);
    /* With room to spare, so that a tag that has grown pins only the difference. */
    if (!stash->area)
        EBB_TRY(ebb_host_area_create(2 * bytes + SLAB_BYTES, &stash->area));
    return ebb_host_area_resize(stash->area, bytes);
}

/* ---- Growing ---- */

/* The emulator has a host capacity of its own, and untouched bytes are to cost it nothing. */
static bool is_emulated(const struct stash *stash)
{
    return strcmp(stash->driver->name, "emulated") == 0;
}

static ebb_status check_headroom(const struct stash *stash, size_t bytes)
{
    size_t room = !bytes || is_emulated(stash) ? SIZE_MAX : ebb_host_headroom("");

    if (bytes > room)
        return ebb_fail(EBB_ERR_HOST_MEMORY,
                        "it needs %s of host memory, and this process has %s left", SIZE(bytes),
                        SIZE(room));
    return EBB_OK;
}

bool ebb_stash_could_grow_to(const struct stash *stash, size_t bytes)
{
    return sub_or_zero(bytes, stash->bytes) <=
           (is_emulated(stash) ? ebb_emulator_host_room() : ebb_host_headroom(""));
}

static void begin_prefault(const struct stash *stash, size_t index, struct prefault *job)
{
    bool needed = index < stash->slab_count && !is_emulated(stash);

    ebb_prefault_begin(job, stash->area->base + slab_start(stash, index),
                       needed ? slab_bytes(stash, index) : 0);
}

static ebb_status fill_holes(struct stash *stash)
{
    size_t missing = stash_end(stash) - stash->bytes;
    size_t faulted = stash->slab_count;
    ebb_status status = missing ? make_places(stash) : EBB_OK;

    for (size_t next = next_hole(stash, 0); status == EBB_OK && ebb_stash_has_holes(stash);) {
        struct prefault job;

        /* Asked again for each slab, as other ranks on the host may be pinning too. */
        EBB_TRY(check_headroom(stash, missing));
        begin_prefault(stash, next, &job);
        if (faulted < stash->slab_count)
            status = pin(stash, faulted);
        ebb_prefault_finish(&job);
        faulted = next;
        if (next < stash->slab_count) {
            missing -= slab_bytes(stash, next);
            next = next_hole(stash, next + 1);
        }
    }
    return status;
}

static ebb_status grow(struct stash *stash, size_t bytes, size_t lead, const struct stash *donor)
{
    /* A view that failed has left them pageable. */
    for (size_t i = 0; i < stash->slab_count; i++)
        if (!stash->slabs[i].pinned)
            EBB_TRY(pin(stash, i));
    while (stash_end(stash) < lead)
        EBB_TRY(add_hole(stash, min_size(lead - stash_end(stash), SLAB_BYTES)));
    EBB_TRY(fill_holes(stash));
    for (size_t i = 0; stash_end(stash) < bytes; i++)
        EBB_TRY(add_hole(stash, slab_bytes(donor, i)));
    return EBB_OK;
}

ebb_status ebb_stash_reserve(struct stash *stash, size_t bytes, size_t lead,
                             const struct stash *donor)
{
    if (!bytes)
        return EBB_OK;
    lead = align_up(lead, HUGE_PAGE_BYTES);
    /* An open view goes on showing the earlier sleep. */
    bool is_in_view = stash->area && stash->area->references > 1;
    bool is_cramped = stash->area && lead > max_size(stash_end(stash), stash->area->capacity);
    if (is_in_view || is_cramped || ebb_stash_has_holes(stash))
        EBB_TRY(ebb_stash_empty(stash));

    size_t had = stash->slab_count;
    ebb_status status = grow(stash, bytes, lead, donor);
    if (status != EBB_OK)
        EBB_TRY(drop_from(stash, had));
    if (status != EBB_OK && stash->area)
        EBB_TRY(
            ebb_host_area_resize(stash->area, min_size(stash_end(stash), stash->area->capacity)));
    return status;
}

/* ---- Handing on ---- */

size_t ebb_stash_spare(const struct stash *stash, size_t offset)
{
    size_t count = 0;

    if (stash->viewed || ebb_stash_has_holes(stash))
        return 0;
    while (count < stash->slab_count && stash->slabs[count].pinned &&
           stash->slabs[count].end <= offset)
        count++;
    return slab_start(stash, count);
}

static bool take_slab(struct stash *stash, size_t hole, struct stash *donor, size_t unused)
{
    size_t bytes = slab_bytes(stash, hole);
    size_t index = 0;

    while (index < donor->slab_count && !donor->slabs[index].base)
        index++;
    if (index == donor->slab_count || donor->slabs[index].end > unused ||
        slab_bytes(donor, index) != bytes)
        return false;
    give_up_area(donor);
    struct host_slab taken = donor->slabs[index];
    donor->slabs[index] = (struct host_slab){.end = taken.end};
    donor->bytes -= bytes;
    taken.end = stash->slabs[hole].end;
    stash->slabs[hole] = taken;
    stash->bytes += bytes;
    return true;
}

ebb_status ebb_stash_cover(struct stash *stash, size_t end, struct stash *donor, size_t unused)
{
    for (size_t hole = 0;
         (hole = next_hole(stash, hole)) < stash->slab_count && slab_start(stash, hole) < end;)
        if (!donor || !take_slab(stash, hole, donor, unused))
            EBB_TRY(fill_holes(stash));
    return EBB_OK;
}

/* ---- Use ---- */

/* Makes one pageable slab of them all, in its own area. */
static ebb_status join_slabs(struct stash *stash)
{
    EBB_TRY(ebb_stash_settle(stash));
    EBB_TRY(fill_holes(stash));
    EBB_TRY(unpin_from(stash, 0));
    EBB_TRY(make_places(stash));
    for (size_t i = 0; i < stash->slab_count; i++) {
        if (stash->slabs[i].other)
            memcpy(stash->area->base + slab_start(stash, i), stash->slabs[i].base,
                   slab_bytes(stash, i));
        leave_other_area(stash, i);
    }
    stash->slabs[0] = (struct host_slab){.end = stash_end(stash), .base = stash->area->base};
    stash->slab_count = 1;
    return EBB_OK;
}

/* The driver refuses a copy that spans two slabs, so they become one. */
ebb_status ebb_stash_view(struct stash *stash, ebb_host_view **out)
{
    if (stash->slab_count > 1 || stash->slabs[0].other)
        EBB_TRY(join_slabs(stash));
    if (!stash->slabs[0].pinned)
        EBB_TRY(pin(stash, 0));
    stash->viewed = true;
    stash->area->references++;
    *out = stash->area;
    return EBB_OK;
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
    for (size_t slab = 0; bytes; slab++) {
        size_t end = stash->slabs[slab].end;
        if (offset >= end)
            continue;
        size_t part = min_size(bytes, end - offset);
        cu_ptr host = (uintptr_t)stash->slabs[slab].base + (offset - slab_start(stash, slab));
        cu_result result = direction == TO_HOST ? driver->copy(host, addr, part, stream)
                                                : driver->copy(addr, host, part, stream);
        EBB_TRY(ebb_driver_status(driver, result, "cuMemcpyAsync"));
        addr += part;
        bytes -= part;
        offset += part;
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
    EBB_TRY(drop_from(stash, 0));
    give_up_area(stash);
    stash->viewed = false;
    return EBB_OK;
}

void ebb_stash_destroy(struct stash *stash)
{
    for (size_t i = 0; i < stash->slab_count; i++)
        ebb_host_view_close(stash->slabs[i].other);
    ebb_host_view_close(stash->area);
    free(stash->slabs);
}
