/* The last resorts of a request that does not fit, from the cheapest to the dearest. */
#include "pool/block/cache.h"
#include "pool/reclaim/spare.h"

struct shortage {
    struct request *request;
    bool timed_out;
    enum attempt in_new_room; /* of the latest attempt that neighbours made room for */
};

typedef enum attempt (*resort_fn)(struct shortage *shortage);

static enum attempt try_again(struct shortage *shortage)
{
    return ebb_request_miss(shortage->request, shortage->request->kind);
}

static enum attempt try_paced(struct shortage *shortage)
{
    return ebb_request_miss_paced(shortage->request);
}

static enum attempt try_other_class(struct shortage *shortage)
{
    struct request *request = shortage->request;
    enum space_kind other = request->kind == SPACE_SMALL ? SPACE_LARGE : SPACE_SMALL;
    enum attempt outcome = ATTEMPT_NO_ROOM;

    if (request->address || request->kind > SPACE_LARGE)
        return ATTEMPT_NO_ROOM;
    pool_lock(request->pool);
    if (request->scope->spaces[other]) {
        ebb_harvest(request->scope->spaces[other], request->stream_index);
        request->may_split = false;
        outcome = ebb_request_hit(request, other, true);
    }
    pool_unlock(request->pool);
    return outcome;
}

/* Tries the least that the request must create, and in any case more than the budget. */
static bool card_has_more(const struct request *request)
{
    ebb_pool *pool = request->pool;
    const struct counts *now = &pool->blocks.ledger.now;
    size_t budget;

    if (pool->config.source.acquire || request->scope->flags & EBB_SCOPE_HOST)
        return false;
    pool_lock_both(pool);
    size_t need = now->live_bytes + request->bytes;
    size_t lacking =
        sub_or_zero(need, pool->backing.held_bytes + pool->backing.host_bytes + now->asleep_bytes);
    pool_unlock(pool);
    bool has_more = ebb_chunk_budget(pool, &budget) == EBB_OK &&
                    budget < request->span + 2 * pool->config.chunk_bytes &&
                    ebb_chunk_try_beyond_budget(pool, max_size(lacking, budget + 1));
    pool_unlock_slow(pool);
    return has_more;
}

static enum attempt doubt_budget(struct shortage *shortage)
{
    struct request *request = shortage->request;

    request->card_has_more = card_has_more(request);
    if (!request->card_has_more)
        return ATTEMPT_NO_ROOM;
    request->beyond_budget = true;
    enum attempt outcome = request->address ? try_again(shortage) : try_paced(shortage);
    request->beyond_budget = false;
    return outcome;
}

/* There the budget is low as a rule. Elsewhere a try would slow a full card's every miss. */
static enum attempt doubt_budget_if_integrated(struct shortage *shortage)
{
    return shortage->request->pool->device.integrated ? doubt_budget(shortage) : ATTEMPT_NO_ROOM;
}

/* False if the live blocks alone leave no room, so that waiting would be for nothing. */
static bool has_hope(const struct request *request)
{
    ebb_pool *pool = request->pool;
    size_t budget = 0;

    if (request->address || pool->config.source.acquire || request->card_has_more)
        return true;
    pool_lock_slow(pool);
    bool known = ebb_chunk_budget(pool, &budget) == EBB_OK;
    pool_lock(pool);
    const struct counts *now = &pool->blocks.ledger.now;
    size_t room = budget + pool->backing.held_bytes +
                  max_size(pool->backing.host_bytes, pool->config.spill_bytes) + now->asleep_bytes;
    bool fits = now->live_bytes + request->bytes <= room;
    pool_unlock_both(pool);
    return fits || !known;
}

static bool has_idle_contiguous(ebb_pool *pool)
{
    bool found = false;

    pool_lock(pool);
    EACH_DONOR_SPACE(space, pool) {
        size_t bin_set = BINS_READY;

        if (space->kind != SPACE_CONTIGUOUS || !scope_yields_chunks(space->scope))
            continue;
        do
            found |= space_bins(space, bin_set)->levels != 0;
        while (space_next_bin_set(space, &bin_set));
    }
    pool_unlock(pool);
    return found;
}

/*
 * A contiguous block cannot be built from idle chunks, nor be taken apart for other blocks. So
 * before the pool grows for one kind, as much of the other goes back to the driver.
 */
static enum attempt make_way(struct shortage *shortage)
{
    struct request *request = shortage->request;
    ebb_pool *pool = request->pool;
    size_t retired = 0;
    struct idle_rule rule = {.ready_only = true,
                             .contiguous_only = request->kind != SPACE_CONTIGUOUS,
                             .device_bytes = request->span + 2 * pool->config.chunk_bytes,
                             .retired_bytes = &retired};

    if (request->scope->flags & EBB_SCOPE_HOST ||
        (rule.contiguous_only && !has_idle_contiguous(pool)))
        return ATTEMPT_NO_ROOM;
    request->no_growth = true;
    enum attempt outcome = try_again(shortage);
    request->no_growth = false;
    ATTEMPT(outcome);
    OR_FAIL(request, ebb_release_idle(pool, rule));
    if (pool->config.flags & EBB_POOL_NO_PACING)
        return ATTEMPT_NO_ROOM;
    rule.ready_only = false;
    if (retired < rule.device_bytes)
        OR_FAIL(request, ebb_release_idle(pool, rule));
    if (retired)
        OR_FAIL(request, ebb_await_unmaps(pool, STALL_NS));
    return ATTEMPT_NO_ROOM;
}

/* While a blocking stream captures, this is the one call on the legacy stream that does no harm. */
static bool is_barred(const struct request *request)
{
    int capture;

    return request->call.stream->kind != STREAM_CREATED &&
           request->pool->device.driver->is_capturing(request->call.handle, &capture) != CU_OK;
}

static enum attempt take_from_streams(struct shortage *shortage)
{
    struct request *request = shortage->request;
    ebb_pool *pool = request->pool;

    if (!request->donor_stream || pool->config.flags & EBB_POOL_NO_STREAM_WAITS ||
        is_barred(request) || !has_hope(request))
        return ATTEMPT_NO_ROOM;
    EACH_STREAM(other, &pool->streams) {
        bool has_taken = false;

        if (other != request->call.stream && other->oldest_pending != NO_SEQ)
            OR_FAIL(request,
                    ebb_wait_and_take(pool, &request->call, other, request->scope, &has_taken));
        if (has_taken)
            ATTEMPT(try_again(shortage));
    }
    return ATTEMPT_NO_ROOM;
}

/* No stream can wait for the all-stream fence, and a spilled block stays slow for good. */
static enum attempt wait_rather_than_spill(struct shortage *shortage)
{
    struct request *request = shortage->request;
    ebb_pool *pool = request->pool;

    if (!pool->config.spill_bytes || !pool->streams.fences_all || !request->donor_stream ||
        !has_hope(request))
        return ATTEMPT_NO_ROOM;
    return ebb_request_await_streams(request);
}

/* Whether the device has a chunk's worth that is unused, or idle in the request's own scope. */
static bool device_has_room(const struct request *request)
{
    ebb_pool *pool = request->pool;
    size_t chunk = pool->config.chunk_bytes;
    size_t budget = 0;

    pool_lock_slow(pool);
    (void)ebb_chunk_budget(pool, &budget);
    pool_lock(pool);
    struct space *space = request->scope->spaces[SPACE_LARGE];
    struct bins *own = space ? space_bins(space, request->stream_index) : NULL;
    bool has_idle = (own && ebb_bins_fit(own, 2 * chunk, 1)) ||
                    (space && ebb_bins_fit(&space->ready, 2 * chunk, 1));
    pool_unlock_both(pool);
    return budget >= chunk || has_idle;
}

static bool may_spill(const struct request *request)
{
    return request->pool->config.spill_bytes && !request->address && request->kind <= SPACE_LARGE;
}

static enum attempt spill(struct shortage *shortage)
{
    struct request *request = shortage->request;
    enum space_kind kind = request->kind == SPACE_SMALL ? SPACE_HOST_SMALL : SPACE_HOST_LARGE;

    if (!may_spill(request) || !has_hope(request))
        return ATTEMPT_NO_ROOM;
    request->pool->serve.spill_history.has_spilled =
        request->pool->serve.spill_history.has_ever_spilled = true;
    if (kind == SPACE_HOST_LARGE && device_has_room(request)) {
        request->fresh_only = true;
        enum attempt outcome = ebb_request_miss(request, kind);
        request->fresh_only = false;
        ATTEMPT(outcome);
    }
    return ebb_request_miss(request, kind);
}

/* Idle chunks of the wrong size or kind, and old mappings, count against the limit too. */
static enum attempt release_unusable(struct shortage *shortage)
{
    ebb_pool *pool = shortage->request->pool;

    if (!has_hope(shortage->request))
        return ATTEMPT_NO_ROOM;
    OR_FAIL(shortage->request, ebb_release_idle(pool, (struct idle_rule){.ready_only = true}));
    return try_again(shortage);
}

/* Sums up how far the streams have come; 0 once nothing up to `seq` is left to wait for. */
static uint64_t pending_progress(ebb_pool *pool, uint64_t seq)
{
    uint64_t progress = 0;

    EACH_STREAM(stream, &pool->streams) {
        uint64_t oldest = stream->oldest_pending;
        if (oldest <= seq &&
            ebb_fences_will_pass(&pool->streams, (struct fences){{stream->index}, .seq = oldest}))
            progress += oldest * 0x9e3779b97f4a7c15U % UINT32_MAX + 1;
    }
    return progress;
}

/* Among those that graphs may reach. A request with no stream has none. */
static struct reach_rule own_blocks(const struct request *request)
{
    return (struct reach_rule){.owner = request->owner,
                               .stream =
                                   request->stream_index ? request->stream_index : ALL_STREAMS};
}

static enum attempt wait_for_fences(struct shortage *shortage)
{
    static const resort_fn retries[] = {try_again, try_other_class, release_unusable, doubt_budget,
                                        spill};
    struct request *request = shortage->request;
    ebb_pool *pool = request->pool;
    struct wait wait = pool_wait(pool);

    if (!has_hope(request))
        return ATTEMPT_NO_ROOM;
    /* A caching allocator would reuse those at once, even beside a kernel that spins. */
    pool_lock(pool);
    if (ebb_reach_has(pool, own_blocks(request)))
        wait.timeout_ns = min_size(wait.timeout_ns, STALL_NS);
    pool_unlock(pool);
    /* First, so that the sequence number covers the events of the all-stream fence. */
    OR_FAIL(request, ebb_streams_poll(&pool->streams, (struct poll){.patient = true}));
    uint64_t seq = pool->streams.seq;

    for (uint64_t tried_at = UINT64_MAX;;) {
        OR_FAIL(request, ebb_streams_poll(&pool->streams, (struct poll){.patient = true}));
        uint64_t progress = pending_progress(pool, seq);
        for (size_t i = 0; progress != tried_at && i < COUNT_OF(retries); i++)
            ATTEMPT(retries[i](shortage));
        tried_at = progress;
        if (!progress)
            return ATTEMPT_NO_ROOM;
        ebb_status status = ebb_pool_pause(pool, &wait);
        shortage->timed_out = status == EBB_ERR_TIMEOUT;
        if (shortage->timed_out)
            return ATTEMPT_NO_ROOM;
        OR_FAIL(request, status);
    }
}

static ebb_status try_in_new_room(struct shortfall *shortfall)
{
    struct shortage *shortage = shortfall->context;
    enum attempt outcome = try_again(shortage);

    if (outcome == ATTEMPT_NO_ROOM && !shortfall->is_optional && !shortage->timed_out)
        outcome = wait_for_fences(shortage);
    shortage->in_new_room = outcome;
    shortfall->served = outcome == ATTEMPT_SERVED || outcome == ATTEMPT_OVER_OWNER_LIMIT;
    return outcome == ATTEMPT_FAILED ? shortage->request->failure : EBB_OK;
}

static enum attempt ask_for_room(struct shortage *shortage, bool is_optional)
{
    struct request *request = shortage->request;
    struct shortfall shortfall = {.may_spill = may_spill(request),
                                  .is_optional = is_optional,
                                  .attempt = try_in_new_room,
                                  .context = shortage};

    if (request->scope->flags & EBB_SCOPE_HOST)
        return ATTEMPT_NO_ROOM;
    shortage->in_new_room = ATTEMPT_NO_ROOM;
    OR_FAIL(request, ebb_spare_ask(request->pool, request->span, &shortfall));
    return shortage->in_new_room;
}

static enum attempt ask_rather_than_spill(struct shortage *shortage)
{
    const struct request *request = shortage->request;

    return request->pool->neighbours && may_spill(request) && has_hope(request)
               ? ask_for_room(shortage, true)
               : ATTEMPT_NO_ROOM;
}

static enum attempt ask_neighbours(struct shortage *shortage)
{
    return ask_for_room(shortage, false);
}

static enum attempt run_resorts(struct shortage *shortage, const resort_fn *resorts, size_t count)
{
    struct request *request = shortage->request;
    struct driver_guard guard;
    enum attempt outcome = ATTEMPT_NO_ROOM;

    OR_FAIL(request, pool_enter_driver(request->pool, &guard));
    uint64_t began = guard.driver->now_ns();
    for (size_t i = 0; i < count && outcome == ATTEMPT_NO_ROOM; i++)
        outcome = resorts[i](shortage);
    ebb_driver_leave(&guard);
    uint64_t spent = guard.driver->now_ns() - began;
    pool_lock(request->pool);
    request->pool->blocks.ledger.now.growth_ns += spent;
    pool_unlock(request->pool);
    return outcome;
}

/* The source is called outside the guard, in the caller's own context and capture mode. */
static enum attempt serve_from_source(struct shortage *shortage)
{
    static const resort_fn first[] = {try_again};
    static const resort_fn last[] = {try_other_class, take_from_streams, wait_for_fences};
    struct request *request = shortage->request;

    ATTEMPT(run_resorts(shortage, first, COUNT_OF(first)));
    ATTEMPT(ebb_request_acquire(request));
    enum attempt outcome = run_resorts(shortage, last, COUNT_OF(last));
    if (outcome != ATTEMPT_FAILED && request->call.capture == CU_CAPTURE_NONE)
        ebb_source_reap(request->pool);
    return outcome == ATTEMPT_NO_ROOM ? ebb_request_acquire(request) : outcome;
}

static enum attempt serve(struct shortage *shortage)
{
    static const resort_fn anywhere[] = {make_way,
                                         try_paced,
                                         try_other_class,
                                         doubt_budget_if_integrated,
                                         take_from_streams,
                                         doubt_budget,
                                         wait_rather_than_spill,
                                         ask_rather_than_spill,
                                         spill,
                                         wait_for_fences,
                                         ask_neighbours};
    static const resort_fn at_address[] = {try_again, doubt_budget, wait_for_fences,
                                           ask_neighbours};

    if (shortage->request->address)
        return run_resorts(shortage, at_address, COUNT_OF(at_address));
    if (shortage->request->pool->config.source.acquire)
        return serve_from_source(shortage);
    return run_resorts(shortage, anywhere, COUNT_OF(anywhere));
}

static enum attempt serve_spare(struct shortage *shortage)
{
    static const resort_fn resorts[] = {try_again, try_other_class};

    return run_resorts(shortage, resorts, COUNT_OF(resorts));
}

static bool take_from_graphs(const struct request *request, bool all)
{
    ebb_pool *pool = request->pool;
    struct driver_guard guard;

    if (!pool->streams.fences_all || pool_enter_driver(pool, &guard) != EBB_OK)
        return false;
    bool would_help = has_hope(request);
    ebb_driver_leave(&guard);
    pool_lock(pool);
    bool taken =
        would_help && ebb_reach_release(pool, all ? (struct reach_rule){0} : own_blocks(request));
    pool_unlock(pool);
    return taken;
}

static enum attempt wait_for_graphs(struct shortage *shortage)
{
    struct request *request = shortage->request;

    if (!shortage->timed_out && has_hope(request))
        OR_FAIL(request, ebb_await_ending_graphs(request->pool, GRAPH_WAITER_REQUEST));
    return ATTEMPT_NO_ROOM;
}

static enum attempt serve_by_all_means(struct shortage *shortage)
{
    const struct request *request = shortage->request;
    uint64_t graphs_ended = ebb_graphs_ended();
    enum attempt outcome = serve(shortage);

    if ((outcome == ATTEMPT_NO_ROOM || outcome == ATTEMPT_OVER_OWNER_LIMIT) &&
        ebb_quotas_give_way(request->pool, request->owner))
        outcome = serve(shortage);
    if ((outcome == ATTEMPT_NO_ROOM || outcome == ATTEMPT_OVER_OWNER_LIMIT) &&
        !(request->flags & EBB_ALLOC_NO_CALLBACKS) && ebb_request_ask_callbacks(request, outcome))
        outcome = serve(shortage);
    ATTEMPT(outcome);
    /* A graph ends only after its last replay, so this comes after the waits for the streams. */
    ATTEMPT(run_resorts(shortage, (const resort_fn[]){wait_for_graphs}, 1));
    if (ebb_graphs_ended() != graphs_ended && !shortage->timed_out)
        ATTEMPT(serve(shortage));
    /* The stream's own blocks first, as a caching allocator would have reused those long ago. */
    for (int all = 0; all <= 1; all++)
        if (take_from_graphs(request, all))
            ATTEMPT(serve(shortage));
    return ebb_request_acquire_after_trim(shortage->request);
}

ebb_status ebb_request_serve_slowly(struct request *request)
{
    struct shortage shortage = {.request = request};
    bool only_spare = request->flags & EBB_ALLOC_SPARE;
    enum attempt outcome = only_spare ? serve_spare(&shortage) : serve_by_all_means(&shortage);

    if (outcome == ATTEMPT_SERVED)
        return EBB_OK;
    if (outcome == ATTEMPT_FAILED)
        return request->failure;
    if (outcome == ATTEMPT_NO_ROOM && only_spare)
        return ebb_fail(EBB_ERR_NO_MEMORY, "the scope has no %zu bytes to spare", request->bytes);
    return ebb_request_explain(request, outcome, shortage.timed_out);
}
