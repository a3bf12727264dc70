/* Streams and events, and the legacy stream's implicit waits. */
#include "emulator/state.h"

/* Beyond so many lanes, races with long-dead streams are given up to keep the clocks short. */
enum { AMPLE_LANES = 128, MAX_LANES = 1 << 16 };

static struct stream *find_spare_lane(void)
{
    struct stream *oldest = NULL;

    for (size_t lane = 0; lane < ebb_emu.lane_count; lane++) {
        struct stream *stream = ebb_emu.lanes[lane];
        if (stream->alive || stream->head)
            continue;
        if (order_covers(ebb_emu.observed, (struct stamp){stream->last_access, lane}) &&
            (!stream->blocking || ebb_emu_is_observed(stream->tail)))
            return stream;
        if (!oldest || stream->last_access < oldest->last_access)
            oldest = stream;
    }
    return ebb_emu.lane_count >= AMPLE_LANES ? oldest : NULL;
}

static struct stream *add_lane(void)
{
    if (ebb_emu.lane_count == MAX_LANES ||
        !ebb_emu_grow(&ebb_emu.lanes, &ebb_emu.lane_capacity, ebb_emu.lane_count + 1,
                      sizeof(struct stream *)))
        return NULL;
    struct stream *stream = EMU_NEW(struct stream);
    if (stream) {
        stream->lane = (unsigned)ebb_emu.lane_count;
        ebb_emu.lanes[ebb_emu.lane_count++] = stream;
    }
    return stream;
}

struct stream *ebb_emu_stream_new(cu_context context, bool blocking)
{
    struct stream *stream = find_spare_lane();

    if (!stream)
        stream = add_lane();
    if (!stream)
        return NULL;
    ebb_emu_op_drop(stream->tail);
    ebb_emu_order_drop(stream->order);
    *stream = (struct stream){.lane = stream->lane,
                              .id = ++ebb_emu.last_id,
                              .context = context,
                              .blocking = blocking,
                              .alive = true};
    return stream;
}

/* Its queued work still runs. */
void ebb_emu_stream_retire(struct stream *stream)
{
    if (stream->capture)
        ebb_emu_capture_leave(stream);
    stream->alive = false;
}

static cu_result per_thread_stream(cu_context context, struct stream **stream)
{
    struct thread_state *thread = ebb_emu_thread();
    int device = context->device;

    *stream = thread->own[device].stream;
    if (*stream && (*stream)->alive && (*stream)->id == thread->own[device].id)
        return CU_OK;
    *stream = ebb_emu_stream_new(context, true);
    if (!*stream)
        return CU_ERR_OUT_OF_MEMORY;
    thread->own[device].stream = *stream;
    thread->own[device].id = (*stream)->id;
    return CU_OK;
}

/* What a handle refers to. The id tells when the context's end has taken the stream. */
struct stream_ref {
    struct stream *stream;
    cu_id id;
};

cu_result ebb_emu_stream_find(cu_stream handle, struct stream **stream)
{
    if ((uintptr_t)handle <= (uintptr_t)CU_PER_THREAD_STREAM) {
        cu_context context;
        CU_TRY(ebb_emu_current(&context));
        if (handle == CU_PER_THREAD_STREAM)
            return per_thread_stream(context, stream);
        *stream = context->legacy;
        return CU_OK;
    }
    const struct stream_ref *ref = ebb_emu_handle_find(STREAMS, (uintptr_t)handle);
    if (!ref || ref->stream->id != ref->id || !ref->stream->alive) {
        ebb_emu_violate("use of the stream %p, which is destroyed or never existed",
                        (void *)handle);
        return CU_ERR_INVALID_HANDLE;
    }
    *stream = ref->stream;
    return CU_OK;
}

static bool is_legacy(const struct stream *stream)
{
    return stream == stream->context->legacy;
}

/* Finds a stream in order to queue work on it or to ask after its work. */
cu_result ebb_emu_stream_use(cu_stream handle, struct stream **stream)
{
    CU_TRY(ebb_emu_stream_find(handle, stream));
    return is_legacy(*stream) ? ebb_emu_forbid_implicit_wait((*stream)->context, true) : CU_OK;
}

/* The same for calls that no capture allows on its streams. */
cu_result ebb_emu_stream_use_uncaptured(cu_stream handle, struct stream **stream)
{
    CU_TRY(ebb_emu_stream_use(handle, stream));
    if (!(*stream)->capture)
        return CU_OK;
    (*stream)->capture->invalidated = true;
    return CU_ERR_CAPTURE_UNSUPPORTED;
}

/* Puts the legacy stream behind all blocking streams, or a blocking stream behind it. */
cu_result ebb_emu_follow_legacy(struct stream *stream)
{
    struct stream *legacy = stream->context->legacy;

    if (stream->blocking && legacy->tail && legacy->tail->stamp.ticket != stream->legacy_ticket) {
        CU_TRY(ebb_emu_enqueue_wait(stream, legacy->tail));
        stream->legacy_ticket = legacy->tail->stamp.ticket;
    }
    for (size_t lane = 0; stream == legacy && lane < ebb_emu.lane_count; lane++) {
        struct stream *other = ebb_emu.lanes[lane];
        if (other->blocking && other->context == legacy->context && other->tail &&
            other->tail->stamp.ticket != other->joined_ticket) {
            CU_TRY(ebb_emu_enqueue_wait(legacy, other->tail));
            other->joined_ticket = other->tail->stamp.ticket;
        }
    }
    return CU_OK;
}

cu_result ebb_emu_submit(struct stream *stream, const struct work *work)
{
    if (stream->capture)
        return ebb_emu_capture_add(stream, work);
    CU_TRY(ebb_emu_follow_legacy(stream));
    return ebb_emu_enqueue(stream, work);
}

cu_result ebb_emu_stream_create(cu_stream *handle, unsigned flags)
{
    ENTRY(stream_create);
    cu_context context;
    CU_TRY(ebb_emu_current(&context));
    if (flags != CU_BLOCKING_STREAM && flags != CU_NON_BLOCKING_STREAM)
        return CU_ERR_INVALID_VALUE;
    struct stream *stream = ebb_emu_stream_new(context, flags == CU_BLOCKING_STREAM);
    if (!stream)
        return CU_ERR_OUT_OF_MEMORY;
    struct stream_ref *ref = EMU_NEW(struct stream_ref);
    uintptr_t opened = ebb_emu_handle_open(STREAMS, ref);
    if (!opened) {
        ebb_emu_free(ref);
        ebb_emu_stream_retire(stream);
        return CU_ERR_OUT_OF_MEMORY;
    }
    *ref = (struct stream_ref){stream, stream->id};
    ebb_emu.census.streams++;
    *handle = as_pointer(opened);
    return CU_OK;
}

cu_result ebb_emu_stream_destroy(cu_stream handle)
{
    ENTRY(stream_destroy);
    struct stream *stream;
    if ((uintptr_t)handle <= (uintptr_t)CU_PER_THREAD_STREAM)
        return CU_ERR_INVALID_HANDLE;
    CU_TRY(ebb_emu_stream_find(handle, &stream));
    ebb_emu_stream_retire(stream);
    ebb_emu_free(ebb_emu_handle_find(STREAMS, (uintptr_t)handle));
    ebb_emu_handle_close(STREAMS, (uintptr_t)handle);
    ebb_emu.census.streams--;
    return CU_OK;
}

cu_result ebb_emu_stream_id(cu_stream handle, cu_id *id)
{
    ENTRY(stream_id);
    struct stream *stream;
    CU_TRY(ebb_emu_stream_use_uncaptured(handle, &stream));
    *id = stream->id;
    return CU_OK;
}

cu_result ebb_emu_stream_context(cu_stream handle, cu_context *context)
{
    ENTRY(stream_context);
    struct stream *stream;
    CU_TRY(ebb_emu_stream_find(handle, &stream));
    *context = stream->context;
    return CU_OK;
}

static cu_result find_for_host(cu_stream handle, struct stream **stream)
{
    CU_TRY(ebb_emu_stream_use_uncaptured(handle, stream));
    CU_TRY(ebb_emu_forbid_unsafe_call());
    return is_legacy(*stream) ? ebb_emu_follow_legacy(*stream) : CU_OK;
}

static cu_result query(cu_context context, const struct op *op)
{
    if (op && !op->done)
        ebb_emu_catch_up();
    CU_TRY(context->fault);
    if (op && !op->done)
        return CU_ERR_NOT_READY;
    ebb_emu_observe(op);
    return CU_OK;
}

cu_result ebb_emu_stream_query(cu_stream handle)
{
    ENTRY(stream_query);
    struct stream *stream;
    CU_TRY(find_for_host(handle, &stream));
    return query(stream->context, stream->tail);
}

cu_result ebb_emu_stream_synchronize(cu_stream handle)
{
    ENTRY(stream_synchronize);
    struct stream *stream;
    CU_TRY(find_for_host(handle, &stream));
    cu_context context = stream->context;
    ebb_emu_finish(stream->tail);
    ebb_emu_settle();
    return context->fault;
}

/* Gives a reference to a mark behind all the work in the context. */
static cu_result mark_context(cu_context context, struct op **mark)
{
    CU_TRY(ebb_emu_forbid_captures(context));
    struct stream *joiner = ebb_emu_stream_new(context, false);
    if (!joiner)
        return CU_ERR_OUT_OF_MEMORY;
    ebb_emu_stream_retire(joiner);
    for (size_t lane = 0; lane < ebb_emu.lane_count; lane++)
        if (ebb_emu.lanes[lane]->context == context && ebb_emu.lanes[lane] != joiner)
            CU_TRY(ebb_emu_enqueue_wait(joiner, ebb_emu.lanes[lane]->tail));
    CU_TRY(ebb_emu_enqueue(joiner, &(struct work){.kind = WORK_MARK}));
    *mark = ebb_emu_op_share(joiner->tail);
    return CU_OK;
}

cu_result ebb_emu_context_synchronize(void)
{
    ENTRY(context_synchronize);
    cu_context context;
    struct op *mark;
    CU_TRY(ebb_emu_current(&context));
    CU_TRY(mark_context(context, &mark));
    ebb_emu_finish(mark);
    ebb_emu_op_drop(mark);
    ebb_emu_settle();
    return context->fault;
}

static cu_result find_event(cu_event handle, struct event **event)
{
    *event = ebb_emu_handle_find(EVENTS, (uintptr_t)handle);
    if (*event && (*event)->epoch == (*event)->context->epoch)
        return CU_OK;
    ebb_emu_violate("use of the event %p, which is destroyed or never existed", (void *)handle);
    return *event ? CU_ERR_CONTEXT_IS_DESTROYED : CU_ERR_INVALID_HANDLE;
}

static void set_mark(struct event *event, struct op *mark)
{
    ebb_emu_op_drop(event->mark);
    event->mark = mark;
    event->capture_id = 0;
}

cu_result ebb_emu_event_create(cu_event *handle, unsigned flags)
{
    ENTRY(event_create);
    cu_context context;
    CU_TRY(ebb_emu_current(&context));
    if (flags & ~(unsigned)CU_EVENT_NO_TIMING)
        return CU_ERR_INVALID_VALUE;
    struct event *event = EMU_NEW(struct event);
    uintptr_t opened = ebb_emu_handle_open(EVENTS, event);
    if (!opened) {
        ebb_emu_free(event);
        return CU_ERR_OUT_OF_MEMORY;
    }
    *event = (struct event){.context = context, .epoch = context->epoch};
    ebb_emu.census.events++;
    *handle = as_pointer(opened);
    return CU_OK;
}

cu_result ebb_emu_event_destroy(cu_event handle)
{
    ENTRY(event_destroy);
    struct event *event;
    CU_TRY(find_event(handle, &event));
    set_mark(event, NULL);
    ebb_emu_free(event);
    ebb_emu_handle_close(EVENTS, (uintptr_t)handle);
    ebb_emu.census.events--;
    return CU_OK;
}

cu_result ebb_emu_event_record(cu_event handle, cu_stream stream_handle)
{
    ENTRY(event_record);
    struct event *event;
    struct stream *stream;
    CU_TRY(find_event(handle, &event));
    CU_TRY(ebb_emu_stream_use(stream_handle, &stream));
    if (event->context != stream->context)
        return CU_ERR_INVALID_HANDLE;
    CU_TRY(ebb_emu_submit(stream, &(struct work){.kind = WORK_MARK}));
    set_mark(event, stream->capture ? NULL : ebb_emu_op_share(stream->tail));
    if (stream->capture) {
        event->capture_id = stream->capture->id;
        event->node = stream->capture->graph->node_count - 1;
    }
    ebb_emu_catch_up();
    return CU_OK;
}

cu_result ebb_emu_context_record_event(cu_context context, cu_event handle)
{
    ENTRY(context_record_event);
    struct event *event;
    struct op *mark;
    if (!ebb_emu_is_context(context))
        return CU_ERR_INVALID_CONTEXT;
    CU_TRY(find_event(handle, &event));
    if (event->context != context)
        return CU_ERR_INVALID_HANDLE;
    CU_TRY(mark_context(context, &mark));
    set_mark(event, mark);
    ebb_emu_catch_up();
    return CU_OK;
}

cu_result ebb_emu_event_query(cu_event handle)
{
    ENTRY(event_query);
    struct event *event;
    CU_TRY(find_event(handle, &event));
    if (event->capture_id)
        return ebb_emu_capture_query(event);
    CU_TRY(ebb_emu_forbid_unsafe_call());
    return query(event->context, event->mark);
}

cu_result ebb_emu_stream_wait_event(cu_stream stream_handle, cu_event handle, unsigned flags)
{
    ENTRY(stream_wait_event);
    struct event *event;
    struct stream *stream;
    CU_TRY(find_event(handle, &event));
    CU_TRY(ebb_emu_stream_use(stream_handle, &stream));
    if (flags)
        return CU_ERR_INVALID_VALUE;
    if (stream->capture || event->capture_id)
        return ebb_emu_capture_wait(stream, event);
    CU_TRY(ebb_emu_follow_legacy(stream));
    CU_TRY(ebb_emu_enqueue_wait(stream, event->mark));
    ebb_emu_catch_up();
    return CU_OK;
}
