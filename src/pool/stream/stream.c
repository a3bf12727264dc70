/* Finds the entry for a stream handle. Handles get reused, so an entry goes by the stream's id. */
#include "pool/stream/stream.h"

#include "base/host.h"

#include <stdlib.h>

#define RETIRED_ID UINT64_MAX
#define BUILT_IN_ID (UINT64_MAX - 1)
#define STAND_IN_BIT ((cu_id)1 << 63)
#define IDENTIFYING "cuStreamIsCapturing or cuStreamGetId"
#define TABLE_BYTES (ALL_STREAMS * sizeof(struct stream *))

static bool is_implicit(cu_stream handle)
{
    return (uintptr_t)handle <= (uintptr_t)CU_PER_THREAD_STREAM;
}

bool ebb_stream_is_retired(const struct stream *stream)
{
    return stream->id == RETIRED_ID;
}

static ebb_status vacant_entry(struct stream_table *table, struct stream **out)
{
    EACH_STREAM(stream, table) {
        *out = stream;
        if (ebb_stream_is_retired(stream))
            return EBB_OK;
    }
    if (table->end == ALL_STREAMS)
        return ebb_fail(EBB_ERR_STATE, "more than %d streams are in use at once", ALL_STREAMS - 1);
    struct stream *stream = ebb_host_alloc_lines(sizeof *stream);
    if (!stream)
        return ebb_fail_host();
    stream->id = RETIRED_ID;
    stream->index = (uint16_t)table->end;
    stream->oldest_pending = stream->open_seq = NO_SEQ;
    pthread_mutex_init(&stream->event_lock.mutex, NULL);
    table->streams[stream->index] = *out = stream;
    table->end++;
    return EBB_OK;
}

static ebb_status add_entry(struct stream_table *table, cu_id id, cu_stream handle,
                            enum stream_kind kind, cu_context context, struct stream **out)
{
    EBB_TRY(vacant_entry(table, out));
    struct stream *stream = *out;
    lock_take(&stream->event_lock, LOCK_EVENTS);
    stream->handle = handle;
    stream->kind = kind;
    stream->context = context;
    stream->thread = pthread_self();
    stream->users++;
    stream->id = id;
    lock_drop(&stream->event_lock, LOCK_EVENTS);
    table->in_use++;
    return EBB_OK;
}

static ebb_status add_default_stream(struct stream_table *table, int device, cu_context context,
                                     struct stream **out)
{
    EBB_TRY(add_entry(table, BUILT_IN_ID, NULL, STREAM_DEFAULT, context, out));
    ebb_stream_promise(table, *out);
    table->default_streams[device] = *out;
    return EBB_OK;
}

ebb_status ebb_streams_init(struct stream_table *table, const struct device *device)
{
    struct stream *legacy;

    table->device = device;
    table->seq = 1;
    table->end = 1;
    pthread_mutex_init(&table->lock.mutex, NULL);
    table->streams = ebb_host_map(TABLE_BYTES);
    if (!table->streams)
        return ebb_fail_host();
    EBB_TRY(add_default_stream(table, device->ordinal, device->context, &legacy));
    return add_entry(table, BUILT_IN_ID, NULL, STREAM_CONTEXT, device->context,
                     &table->context_stream);
}

static void destroy_events(const struct driver *driver, struct stream *stream)
{
    for (unsigned i = 0; i < MAX_EPOCHS; i++) {
        if (stream->epochs[i].event)
            driver->event_destroy(stream->epochs[i].event);
        stream->epochs[i].event = NULL;
    }
}

void ebb_streams_destroy(struct stream_table *table)
{
    const struct driver *driver = table->device->driver;

    for (unsigned index = 1; index < table->end; index++) {
        struct stream *stream = table->streams[index];
        destroy_events(driver, stream);
        if (stream->kind == STREAM_DEFAULT && stream->handle)
            driver->stream_destroy(stream->handle);
        pthread_mutex_destroy(&stream->event_lock.mutex);
        free(stream);
    }
    for (int device = 0; device < EBB_MAX_DEVICES; device++)
        if (table->default_streams[device] && device != table->device->ordinal)
            driver->primary_release(device);
    ebb_host_unmap(table->streams, TABLE_BYTES);
    pthread_mutex_destroy(&table->lock.mutex);
}

/* Its index must not pass to another stream while memory is exempt for it. */
static bool may_be_exempt(const struct stream_table *table, const struct stream *stream)
{
    return table->fences_all &&
           (stream_is_watched(stream) || table->all_through < stream->latest_seq ||
            table->all_through < table->latest_reissue);
}

void ebb_stream_retire(struct stream_table *table, struct stream *stream,
                       bool (*forget)(void *context, struct stream *stream), void *context)
{
    lock_take(&table->lock, LOCK_STREAMS);
    /* Pairs with try_acquire: either it sees the id gone, or this sees its count. */
    cu_id id = atomic_exchange(&stream->id, RETIRED_ID);
    if (id != RETIRED_ID && stream->users == 0 && stream->oldest_pending == NO_SEQ &&
        !may_be_exempt(table, stream) && forget(context, stream)) {
        lock_take(&stream->event_lock, LOCK_EVENTS);
        destroy_events(table->device->driver, stream);
        lock_drop(&stream->event_lock, LOCK_EVENTS);
        table->in_use--;
    } else {
        stream->id = id;
    }
    lock_drop(&table->lock, LOCK_STREAMS);
}

void ebb_stream_end_promise(struct stream_table *table, struct stream *stream)
{
    lock_take(&table->lock, LOCK_STREAMS);
    /* A stand-in has had real frees by now, which the handle's next stream must not inherit. */
    if (stream->id & STAND_IN_BIT)
        stream->id = STAND_IN_BIT | stream->index;
    stream->users--;
    lock_drop(&table->lock, LOCK_STREAMS);
}

static bool try_acquire(struct stream *stream, cu_id id)
{
    if (!stream || stream->id != id)
        return false;
    stream->users++;
    if (stream->id == id)
        return true;
    stream->users--;
    return false;
}

static struct stream *find_promised(struct stream_table *table, cu_stream handle)
{
    EACH_STREAM(stream, table)
        if (stream->long_lived && stream->handle == handle && stream->kind == STREAM_CREATED)
            return stream;
    return NULL;
}

static ebb_status acquire_slowly(struct stream_table *table, cu_id id, cu_stream handle,
                                 struct stream **out)
{
    const struct driver *driver = table->device->driver;
    cu_context context;
    ebb_status status = EBB_OK;

    EBB_TRY(ebb_driver_status(driver, driver->stream_context(handle, &context), "cuStreamGetCtx"));
    lock_take(&table->lock, LOCK_STREAMS);
    /* A promised stream is known by its handle, under whichever id it was first seen. */
    *out = is_implicit(handle) ? NULL : find_promised(table, handle);
    if (*out)
        (*out)->users++;
    EACH_STREAM(stream, table)
        if (!*out && try_acquire(stream, id))
            *out = stream;
    if (!*out)
        status = add_entry(table, id, handle,
                           is_implicit(handle) ? STREAM_IMPLICIT : STREAM_CREATED, context, out);
    if (status == EBB_OK)
        table->by_id[id % STREAM_LOOKUP_SLOTS] = *out;
    lock_drop(&table->lock, LOCK_STREAMS);
    return status;
}

static cu_result query_capture(const struct driver *driver, struct stream_call *call)
{
    /* The legacy stream cannot capture, and asking about it fails beside one that does. */
    if ((uintptr_t)call->handle <= (uintptr_t)CU_LEGACY_STREAM)
        return CU_OK;
    return driver->is_capturing(call->handle, &call->capture);
}

/*
 * The driver refuses the id of a capturing stream. Such a stream gets a stand-in entry that goes
 * by its handle, and that has no part in what the handle meant before.
 */
static cu_result identify(const struct driver *driver, struct stream_call *call, cu_id *id)
{
    cu_result result = query_capture(driver, call);

    if (result != CU_OK || call->capture == CU_CAPTURE_NONE)
        return result == CU_OK ? driver->stream_id(call->handle, id) : result;
    *id = STAND_IN_BIT | (call->handle == CU_PER_THREAD_STREAM ? (uintptr_t)pthread_self()
                                                               : (uintptr_t)call->handle) /
                             8;
    return CU_OK;
}

static ebb_status acquire_by_id(struct stream_table *table, cu_id id, struct stream_call *call)
{
    call->stream = table->by_id[id % STREAM_LOOKUP_SLOTS];
    if (!try_acquire(call->stream, id))
        EBB_TRY(acquire_slowly(table, id, call->handle, &call->stream));
    call->counted = true;
    if (call->stream->long_lived)
        table->by_handle[stream_handle_slot(call->handle)] = call->stream;
    return EBB_OK;
}

/* Needs the table's lock. */
static struct stream *latest_with_handle(struct stream_table *table, cu_stream handle)
{
    struct stream *latest = NULL;

    EACH_STREAM(stream, table)
        if (stream->kind == STREAM_CREATED && stream->handle == handle &&
            !(stream->id & STAND_IN_BIT) && (!latest || stream->id > latest->id))
            latest = stream;
    return latest;
}

void ebb_stream_enter_debtor(struct stream_table *table, const struct stream_call *call,
                             struct stream_call *debtor)
{
    *debtor = *call;
    debtor->counted = false;
    if (call->stream->long_lived)
        return;
    lock_take(&table->lock, LOCK_STREAMS);
    struct stream *known = latest_with_handle(table, call->handle);
    if (known) {
        known->users++;
        debtor->stream = known;
        debtor->counted = true;
    }
    lock_drop(&table->lock, LOCK_STREAMS);
}

static ebb_status enter_in_context(struct stream_table *table, cu_context context,
                                   struct stream_call *call)
{
    const struct driver *driver = table->device->driver;
    cu_id id = 0;

    EBB_TRY(ebb_driver_status(driver, driver->context_push(context), "cuCtxPushCurrent"));
    ebb_status status = ebb_driver_status(driver, identify(driver, call, &id), IDENTIFYING);
    if (status == EBB_OK)
        status = acquire_by_id(table, id, call);
    driver->context_pop(&context);
    return status;
}

ebb_status ebb_stream_enter_context(struct stream_table *table, cu_context context,
                                    struct stream_call *call)
{
    *call = (struct stream_call){.handle = CU_LEGACY_STREAM, .context_wide = true};
    return enter_in_context(table, context, call);
}

/* The entry for the legacy stream of a device's primary context, which it retains. */
static ebb_status default_stream_of(struct stream_table *table, int device, struct stream **out)
{
    const struct driver *driver = table->device->driver;
    ebb_status status = EBB_OK;
    cu_context context;

    if ((*out = table->default_streams[device]))
        return EBB_OK;
    EBB_TRY(ebb_driver_status(driver, driver->primary_retain(&context, device),
                              "cuDevicePrimaryCtxRetain"));
    lock_take(&table->lock, LOCK_STREAMS);
    bool is_new = !(*out = table->default_streams[device]);
    if (is_new)
        status = add_default_stream(table, device, context, out);
    lock_drop(&table->lock, LOCK_STREAMS);
    if (!is_new || status != EBB_OK)
        driver->primary_release(device);
    return status;
}

/* A default handle means a stream of the current context if that is on `device`. */
static ebb_status enter_implicit(struct stream_table *table, int device, struct stream_call *call)
{
    const struct driver *driver = table->device->driver;
    cu_context context;
    int current_device = -1;

    EBB_TRY(ebb_driver_status(driver, driver->context_current(&context), "cuCtxGetCurrent"));
    if (context == table->device->context)
        current_device = table->device->ordinal;
    else if (context)
        EBB_TRY(
            ebb_driver_status(driver, driver->context_device(&current_device), "cuCtxGetDevice"));
    EBB_TRY(default_stream_of(table, device, &call->stream));
    if (current_device != device)
        context = call->stream->context;
    if (context != call->stream->context || call->handle == CU_PER_THREAD_STREAM)
        return enter_in_context(table, context, call);
    return EBB_OK;
}

ebb_status ebb_stream_enter(struct stream_table *table, int device, cu_stream handle,
                            struct stream_call *call)
{
    const struct driver *driver = table->device->driver;
    cu_result result;
    cu_id id;

    *call = (struct stream_call){.handle = handle};
    if (is_implicit(handle))
        return enter_implicit(table, device, call);

    struct stream *known = table->by_handle[stream_handle_slot(handle)];
    if (known && known->long_lived && known->handle == handle) {
        call->stream = known;
        if ((result = query_capture(driver, call)) == CU_OK)
            return EBB_OK;
    } else if ((result = identify(driver, call, &id)) == CU_OK) {
        return acquire_by_id(table, id, call);
    }
    if (result == CU_ERR_INVALID_CONTEXT)
        return enter_in_context(table, table->device->context, call);
    return ebb_driver_fail(driver, result, IDENTIFYING);
}

ebb_status ebb_stream_reenter(struct stream_table *table, struct stream *stream,
                              struct stream_call *call)
{
    *call = (struct stream_call){.stream = stream};
    if (stream->kind == STREAM_DEFAULT)
        return EBB_OK;
    call->handle = stream->handle;
    if (stream->kind == STREAM_CREATED) {
        /* No id is asked for: the stream's own thread may begin a capture at any moment. */
        if (query_capture(table->device->driver, call) == CU_OK &&
            call->capture == CU_CAPTURE_NONE && !(stream->id & STAND_IN_BIT))
            return EBB_OK;
        return ebb_stream_enter(table, table->device->ordinal, stream->handle, call);
    }
    if (call->handle != CU_PER_THREAD_STREAM)
        return EBB_OK;
    EBB_TRY(enter_in_context(table, stream->context, call));
    bool is_ours = call->stream == stream || (pthread_equal(stream->thread, pthread_self()) &&
                                              (stream->id | call->stream->id) & STAND_IN_BIT);
    if (!is_ours) {
        stream_leave(call);
        *call = (struct stream_call){.stream = stream, .context_wide = true};
    }
    return EBB_OK;
}

bool ebb_streams_driver_gone(const struct stream_table *table)
{
    cu_context context;

    return table->device->driver->context_current(&context) == CU_ERR_DEINITIALIZED;
}
