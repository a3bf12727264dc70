/* Stream capture, and the calls that break it. */
#include "emulator/state.h"

static struct capture *find_capture(uint64_t id)
{
    LIST_EACH(struct capture, capture, &ebb_emu.captures, link)
        if (capture->id == id)
            return capture;
    return NULL;
}

static cu_result invalidate(struct capture *capture, cu_result error)
{
    if (capture)
        capture->invalidated = true;
    return error;
}

/* For calls that may wait for the GPU, which the capture modes rule on. */
cu_result ebb_emu_forbid_unsafe_call(void)
{
    const struct thread_state *thread = ebb_emu_thread();
    cu_result result = CU_OK;

    if (thread->capture_mode == CU_MODE_RELAXED)
        return CU_OK;
    LIST_EACH(struct capture, capture, &ebb_emu.captures, link) {
        bool own = capture->thread == thread->id && capture->mode != CU_MODE_RELAXED;
        if (own || (capture->mode == CU_MODE_GLOBAL && thread->capture_mode == CU_MODE_GLOBAL))
            result = invalidate(capture, CU_ERR_CAPTURE_UNSUPPORTED);
    }
    return result;
}

/* For calls that cover the whole context, which no mode allows. */
cu_result ebb_emu_forbid_captures(cu_context context)
{
    cu_result result = CU_OK;

    LIST_EACH(struct capture, capture, &ebb_emu.captures, link)
        if (capture->origin->context == context)
            result = invalidate(capture, CU_ERR_CAPTURE_UNSUPPORTED);
    return result;
}

/* The legacy stream would have to wait for a blocking stream that is capturing. */
cu_result ebb_emu_forbid_implicit_wait(cu_context context, bool invalidates)
{
    cu_result result = CU_OK;

    if (list_is_empty(&ebb_emu.captures))
        return CU_OK;
    for (size_t lane = 0; lane < ebb_emu.lane_count; lane++) {
        const struct stream *stream = ebb_emu.lanes[lane];
        if (stream->capture && stream->blocking && stream->context == context)
            result = invalidate(invalidates ? stream->capture : NULL, CU_ERR_CAPTURE_IMPLICIT);
    }
    return result;
}

static cu_result add_node(struct stream *stream, struct node node)
{
    struct graph *graph = stream->capture->graph;

    if (stream->capture->invalidated)
        return CU_ERR_CAPTURE_INVALIDATED;
    if (!ebb_emu_grow(&graph->nodes, &graph->node_capacity, graph->node_count + 1, sizeof node) ||
        !ebb_emu_own_staged(&node.work))
        return invalidate(stream->capture, CU_ERR_OUT_OF_MEMORY);
    node.branch = stream->branch;
    graph->nodes[graph->node_count++] = node;
    return CU_OK;
}

cu_result ebb_emu_capture_add(struct stream *stream, const struct work *work)
{
    CU_TRY(ebb_emu_check_span(stream, work->reads, false));
    CU_TRY(ebb_emu_check_span(stream, work->writes, true));
    return add_node(stream, (struct node){.work = *work});
}

/* The stream is capturing, or the event was captured, or both. */
cu_result ebb_emu_capture_wait(struct stream *stream, const struct event *event)
{
    if (!event->capture_id)
        return event->mark ? invalidate(stream->capture, CU_ERR_CAPTURE_ISOLATION) : CU_OK;
    struct capture *capture = find_capture(event->capture_id);
    if (!capture)
        return invalidate(stream->capture, CU_ERR_INVALID_VALUE);
    if (stream == stream->context->legacy)
        return invalidate(capture, CU_ERR_CAPTURE_IMPLICIT);
    if (stream->capture && stream->capture != capture)
        return invalidate(capture, invalidate(stream->capture, CU_ERR_CAPTURE_MERGE));
    if (!stream->capture) {
        stream->capture = capture;
        stream->branch = capture->graph->branch_count++;
    }
    return add_node(stream, (struct node){.work.kind = WORK_WAIT, .awaited = event->node});
}

cu_result ebb_emu_capture_query(const struct event *event)
{
    struct capture *capture = find_capture(event->capture_id);

    return capture ? invalidate(capture, CU_ERR_CAPTURED_EVENT) : CU_ERR_INVALID_VALUE;
}

/* Tells whether the origin has waited for the work of every stream that was forked from it. */
static cu_result check_joined(const struct graph *graph)
{
    size_t *reached = ebb_emu_alloc(graph->branch_count * sizeof *reached); /* node index + 1 */
    cu_result result = CU_OK;

    if (!reached)
        return CU_ERR_OUT_OF_MEMORY;
    reached[0] = graph->node_count;
    for (size_t i = graph->node_count; i-- > 0;) {
        const struct node *node = &graph->nodes[i];
        if (i >= reached[node->branch]) {
            if (node->work.kind != WORK_WAIT && node->work.kind != WORK_MARK)
                result = CU_ERR_CAPTURE_UNJOINED;
        } else if (node->work.kind == WORK_WAIT) {
            size_t *other = &reached[graph->nodes[node->awaited].branch];
            *other = max_size(*other, node->awaited + 1);
        }
    }
    ebb_emu_free(reached);
    return result;
}

static void close_capture(struct capture *capture, bool keep_graph)
{
    for (size_t lane = 0; lane < ebb_emu.lane_count; lane++)
        if (ebb_emu.lanes[lane]->capture == capture)
            ebb_emu.lanes[lane]->capture = NULL;
    if (!keep_graph)
        ebb_emu_graph_close(capture->graph);
    list_remove(&capture->link);
    ebb_emu_free(capture);
}

/* The stream is being destroyed. */
void ebb_emu_capture_leave(struct stream *stream)
{
    if (stream->capture->origin == stream)
        close_capture(stream->capture, false);
    stream->capture = NULL;
}

static bool is_mode(int mode)
{
    return mode >= CU_MODE_GLOBAL && mode <= CU_MODE_RELAXED;
}

cu_result ebb_emu_exchange_capture_mode(int *mode)
{
    ENTRY(exchange_capture_mode);
    struct thread_state *thread = ebb_emu_thread();
    int previous = thread->capture_mode;
    if (!is_mode(*mode))
        return CU_ERR_INVALID_VALUE;
    thread->capture_mode = *mode;
    *mode = previous;
    return CU_OK;
}

cu_result ebb_emu_capture_begin(cu_stream handle, int mode)
{
    ENTRY(capture_begin);
    struct stream *stream;
    CU_TRY(ebb_emu_stream_find(handle, &stream));
    if (!is_mode(mode))
        return CU_ERR_INVALID_VALUE;
    if (stream == stream->context->legacy)
        return CU_ERR_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CU_ERR_ILLEGAL_STATE;
    struct capture *capture = EMU_NEW(struct capture);
    struct graph *graph = capture ? ebb_emu_graph_new() : NULL;
    if (!graph) {
        ebb_emu_free(capture);
        return CU_ERR_OUT_OF_MEMORY;
    }
    *capture = (struct capture){.id = ++ebb_emu.last_id,
                                .mode = mode,
                                .thread = ebb_emu_thread()->id,
                                .origin = stream,
                                .graph = graph};
    list_append(&ebb_emu.captures, &capture->link);
    stream->capture = capture;
    stream->branch = 0;
    return CU_OK;
}

cu_result ebb_emu_capture_end(cu_stream handle, cu_graph *graph)
{
    ENTRY(capture_end);
    struct stream *stream;
    CU_TRY(ebb_emu_stream_find(handle, &stream));
    struct capture *capture = stream->capture;
    if (!capture)
        return CU_ERR_ILLEGAL_STATE;
    if (capture->origin != stream)
        return invalidate(capture, CU_ERR_CAPTURE_UNMATCHED);
    if (capture->mode != CU_MODE_RELAXED && capture->thread != ebb_emu_thread()->id)
        return invalidate(capture, CU_ERR_CAPTURE_WRONG_THREAD);

    cu_result result =
        capture->invalidated ? CU_ERR_CAPTURE_INVALIDATED : check_joined(capture->graph);
    if (graph)
        *graph = result == CU_OK ? as_pointer(capture->graph->handle) : NULL;
    close_capture(capture, graph && result == CU_OK);
    ebb_emu_settle();
    return result;
}

static cu_result capture_status(cu_stream handle, int *status, const struct capture **capture)
{
    struct stream *stream;

    CU_TRY(ebb_emu_stream_find(handle, &stream));
    if (stream == stream->context->legacy)
        CU_TRY(ebb_emu_forbid_implicit_wait(stream->context, false));
    *capture = stream->capture;
    if (!*capture)
        *status = CU_CAPTURE_NONE;
    else
        *status = (*capture)->invalidated ? CU_CAPTURE_INVALIDATED : CU_CAPTURE_ACTIVE;
    return CU_OK;
}

cu_result ebb_emu_is_capturing(cu_stream handle, int *status)
{
    ENTRY(is_capturing);
    const struct capture *capture;
    return capture_status(handle, status, &capture);
}

cu_result ebb_emu_capture_info(cu_stream handle, int *status, uint64_t *id, cu_graph *graph,
                               const void **dependencies, size_t *count)
{
    ENTRY(capture_info);
    const struct capture *capture;
    CU_TRY(capture_status(handle, status, &capture));
    if (!capture || capture->invalidated)
        return CU_OK;
    if (id)
        *id = capture->id;
    if (graph)
        *graph = as_pointer(capture->graph->handle);
    if (dependencies)
        *dependencies = NULL;
    if (count)
        *count = 0;
    return CU_OK;
}
