/* Work that touches memory: copies, fills, signals, and the emulator's own kernels. */
#include "emulator/state.h"

#include <string.h>

/* NULL where the address has no contents. */
static void *contents_at(cu_ptr ptr)
{
    const struct reservation *reservation = ebb_emu_reservation_at(ptr);

    return reservation && reservation->has_contents ? as_pointer(ptr) : NULL;
}

bool ebb_emu_word_is_ready(const struct work *work)
{
    uint32_t word = __atomic_load_n((uint32_t *)as_pointer(work->reads.ptr), __ATOMIC_ACQUIRE);

    return work->await_equal ? word == work->value : (int32_t)(word - work->value) >= 0;
}

void ebb_emu_perform(const struct work *work)
{
    if (work->kind == WORK_KERNEL)
        return;
    void *to = work->host_to ? work->host_to : contents_at(work->writes.ptr);
    size_t bytes = max_size(work->writes.bytes, work->reads.bytes);
    if (!to)
        return;

    if (work->kind == WORK_COPY) {
        const void *from = work->host_from ? work->host_from : contents_at(work->reads.ptr);
        if (from)
            memmove(to, from, bytes);
    } else if (work->kind == WORK_FILL8) {
        memset(to, (int)work->value, bytes);
    } else if (work->kind == WORK_FILL32) {
        for (size_t i = 0; i < bytes / sizeof(uint32_t); i++)
            ((uint32_t *)to)[i] = work->value;
    } else {
        __atomic_store_n((uint32_t *)to, work->value, __ATOMIC_RELEASE);
    }
}

/* Unlike events and queries, launches need a current context. */
static cu_result launch_stream(cu_stream handle, struct stream **stream)
{
    cu_context context;

    CU_TRY(ebb_emu_current(&context));
    return ebb_emu_stream_use(handle, stream);
}

static cu_result launch(cu_stream handle, const struct work *work)
{
    struct stream *stream;

    CU_TRY(launch_stream(handle, &stream));
    CU_TRY(ebb_emu_submit(stream, work));
    ebb_emu_catch_up();
    return CU_OK;
}

/* Like the driver, this reads pageable memory before it returns. */
static cu_result copy_staged(struct stream *stream, struct work work)
{
    void *staging = ebb_emu_alloc(work.writes.bytes);

    if (!staging)
        return CU_ERR_OUT_OF_MEMORY;
    work.host_from = memcpy(staging, work.host_from, work.writes.bytes);
    cu_result result = ebb_emu_submit(stream, &work);
    if (result == CU_OK)
        stream->tail->staged = true;
    else
        ebb_emu_free(staging);
    return result;
}

cu_result ebb_emu_copy(cu_ptr to, cu_ptr from, size_t bytes, cu_stream handle)
{
    ENTRY(copy);
    struct stream *stream;
    CU_TRY(launch_stream(handle, &stream));
    if (!bytes)
        return CU_OK;
    if (!to || !from)
        return CU_ERR_INVALID_VALUE;

    struct work work = {.kind = WORK_COPY};
    if (ebb_emu_reservation_at(from))
        work.reads = (struct span){from, bytes};
    else
        work.host_from = as_pointer(from);
    if (ebb_emu_reservation_at(to))
        work.writes = (struct span){to, bytes};
    else
        work.host_to = as_pointer(to);

    if (work.host_from && work.host_to)
        return CU_ERR_INVALID_VALUE;
    if (work.host_from && !stream->capture)
        CU_TRY(copy_staged(stream, work));
    else
        CU_TRY(ebb_emu_submit(stream, &work));
    if (work.host_to && !stream->capture)
        ebb_emu_finish(stream->tail);
    ebb_emu_catch_up();
    return CU_OK;
}

cu_result ebb_emu_fill8(cu_ptr to, unsigned char value, size_t count, cu_stream stream)
{
    ENTRY(fill8);
    return launch(stream, &(struct work){WORK_FILL8, .writes = {to, count}, .value = value});
}

cu_result ebb_emu_fill32(cu_ptr to, unsigned value, size_t count, cu_stream stream)
{
    ENTRY(fill32);
    if (to % sizeof(uint32_t) || count > SIZE_MAX / sizeof(uint32_t))
        return CU_ERR_INVALID_VALUE;
    struct span span = {to, count * sizeof(uint32_t)};
    return launch(stream, &(struct work){WORK_FILL32, .writes = span, .value = value});
}

cu_result ebb_emu_stream_write32(cu_stream stream, cu_ptr ptr, uint32_t value, unsigned flags)
{
    ENTRY(stream_write32);
    if (ptr % sizeof value || flags)
        return CU_ERR_INVALID_VALUE;
    return launch(stream,
                  &(struct work){WORK_SIGNAL, .writes = {ptr, sizeof value}, .value = value});
}

cu_result ebb_emu_stream_wait32(cu_stream stream, cu_ptr ptr, uint32_t value, unsigned flags)
{
    ENTRY(stream_wait32);
    if (ptr % sizeof value || (flags != CU_WAIT_GEQ && flags != CU_WAIT_EQ))
        return CU_ERR_INVALID_VALUE;
    if (ebb_emu_reservation_at(ptr) && !contents_at(ptr))
        return CU_ERR_NOT_SUPPORTED;
    return launch(stream, &(struct work){WORK_AWAIT, .reads = {ptr, sizeof value}, .value = value,
                                         .await_equal = flags == CU_WAIT_EQ});
}

cu_result ebb_emulator_delay(cu_stream stream, uint64_t duration_ns)
{
    ENTRY(kernel);
    return launch(stream, &(struct work){WORK_KERNEL, .duration_ns = duration_ns});
}

cu_result ebb_emulator_touch(cu_stream stream, cu_ptr ptr, size_t bytes, bool writes)
{
    ENTRY(kernel);
    struct work work = {.kind = WORK_KERNEL};
    *(writes ? &work.writes : &work.reads) = (struct span){ptr, bytes};
    return launch(stream, &work);
}
