/* Sleep and wake. Each step is taken on every tag before the next, so all can be undone. */
#include "elastic/tag.h"
#include "pool/reclaim/spare.h"

#include <stdlib.h>
#include <string.h>

#define SIZE(bytes) (ebb_size_text(bytes).text)

/* One call: a sleep, a wake, or both. */
struct change {
    ebb_pool *pool;
    bool sleeps;
    bool wakes;
    const char *to_sleep; /* NULL means all */
    const char *to_wake;
    uint64_t sleep_flags;
    uint64_t wake_flags;
    const ebb_span *spans;
    size_t span_count;
    struct tag_set out;
    struct tag_set in;
};

#define EACH_TAG(item, set)                                                                        \
    for (size_t item##_index = 0; item##_index < (set)->count; item##_index++)                     \
        for (struct tag *item = (set)->tags[item##_index]; item; item = NULL)

#define EACH_CHANGING(item, set)                                                                   \
    EACH_TAG(item, set)                                                                            \
        if (item->turn.changes)

typedef ebb_status (*step_fn)(struct tag *tag);

static ebb_status take_step(struct tag *tag, step_fn step)
{
    struct driver_guard guard;

    EBB_TRY(pool_enter_driver(tag->pool, &guard));
    ebb_status status = step(tag);
    ebb_driver_leave(&guard);
    return status;
}

static void declare_awake(struct tag *tag)
{
    tag->run_count = tag->piece_count = 0;
    ebb_tag_set_asleep(tag, false);
}

static ebb_status free_host_memory(struct tag *tag)
{
    return ebb_stash_empty(&tag->stash);
}

/* ---- Sleep ---- */

static ebb_status refuse_if_seen(void *context, const struct mapping *mapping,
                                 const struct range *range)
{
    const ebb_pool *pool = context;

    for (; range && range->addr < mapping_end(mapping); range = range->next)
        if (range_is_block(range) && (range->pins || mapping->exposed))
            return ebb_fail(EBB_ERR_STATE, "the block of %s at %p, owned by %s, is %s",
                            SIZE(range->requested), (void *)range->addr,
                            pool->blocks.ledger.owners[range->owner]->name,
                            mapping->exposed ? "on exported memory" : "pinned");
    if (mapping->is_damaged)
        return ebb_fail(EBB_ERR_STATE, "a move of the memory at %p has failed: repeat it first",
                        (void *)mapping->addr);
    if (mapping->chunk && mapping->chunk->shared && mapping->chunk->shared->exposures)
        return ebb_fail(EBB_ERR_STATE, "another process has the memory at %p open",
                        (void *)mapping->addr);
    return EBB_OK;
}

/* Drops what no block or graph uses, which would be saved or restored for nothing. */
static ebb_status drop_idle(struct tag *tag)
{
    EBB_TRY(ebb_stash_settle(&tag->stash));
    pool_lock(tag->pool);
    ebb_captures_sweep(tag->pool, false);
    pool_unlock(tag->pool);
    return ebb_release_idle(tag->pool, (struct idle_rule){.tag = tag->scope->tag});
}

/* Not a step, as those run in the pool's own context. */
static ebb_status note_context(struct tag *tag)
{
    const struct driver *driver = tag->pool->device.driver;

    return ebb_driver_status(driver, driver->context_current(&tag->turn.context),
                             "cuCtxGetCurrent");
}

static ebb_status reserve_host_memory(struct tag *tag)
{
    struct tag *donor = tag->turn.may_inherit ? tag->turn.successor : NULL;
    size_t bytes;

    EBB_TRY(ebb_pieces_plan(tag, &bytes));
    /* To undo a swap, the donor needs new host memory for all that it has handed on. */
    if (!donor || !ebb_stash_could_grow_to(&tag->stash, bytes))
        return ebb_stash_reserve(&tag->stash, bytes, bytes, NULL);
    EBB_TRY(ebb_stash_reserve(&tag->stash, bytes, ebb_runs_lead(tag), &donor->stash));
    donor->turn.is_donor = bytes && ebb_stash_has_holes(&tag->stash);
    return EBB_OK;
}

static ebb_status prepare_sleep(struct tag *tag)
{
    EBB_TRY(ebb_shared_settle(tag->pool));
    EBB_TRY(ebb_tag_visit(tag, refuse_if_seen, tag->pool));
    EBB_TRY(ebb_await_all_work(tag->pool, tag->turn.context));
    EBB_TRY(drop_idle(tag));
    /* The old address of a moved chunk would keep it from the driver. */
    EBB_TRY(ebb_drain_unmaps(tag->pool));
    EBB_TRY(ebb_runs_plan(tag));
    return reserve_host_memory(tag);
}

static bool has_begun_to_move(const struct tag *tag)
{
    return (tag->run_count && tag->runs[0].saved) || !stash_is_settled(&tag->stash);
}

/* Keeps the message of the failure that it follows. */
static void undo_sleep(struct tag *tag)
{
    const struct selection *selection = &tag->turn.selection;
    char cause[EBB_MESSAGE_BYTES];

    ebb_save_error(cause);
    bool discarded =
        (selection->discard || selection->count) && tag->run_count && tag->runs[0].saved;
    bool stuck = has_begun_to_move(tag) && take_step(tag, ebb_runs_move_in) != EBB_OK;
    if (!stuck)
        declare_awake(tag);
    if (!stuck && !tag->turn.had_host_memory)
        (void)take_step(tag, free_host_memory);
    ebb_restore_error(cause);
    if (discarded)
        ebb_append_error(". Some of its contents have been discarded already");
    if (stuck)
        ebb_append_error(". It is left asleep on device %d: wake it before use",
                         tag->pool->device.ordinal);
}

/* ---- Wake ---- */

/* What a swap puts to sleep leaves its owners' limits to what it wakes. */
static ebb_status admit(const struct change *change, ebb_pool *pool)
{
    ebb_status status = EBB_OK;

    pool_lock(pool);
    EACH_CHANGING(tag, &change->out)
        if (tag->pool == pool)
            ebb_tag_set_dormant(pool, tag->scope->tag, true);
    EACH_CHANGING(tag, &change->in)
        if (tag->pool == pool && status == EBB_OK)
            status = ebb_tag_admit(pool, tag->scope->tag);
    pool_unlock(pool);
    return status;
}

/* Returns EBB_ERR_NO_MEMORY if the pool's waking tags do not fit. */
static ebb_status check_room(const struct change *change, ebb_pool *pool, size_t *wanted)
{
    ebb_tag_info info = {0};
    size_t vacated = 0;
    size_t budget;

    EACH_CHANGING(tag, &change->in) {
        if (tag->pool == pool) {
            EBB_TRY(drop_idle(tag));
            ebb_tag_count(tag, &info);
        }
    }
    EACH_CHANGING(tag, &change->out)
        vacated += tag->pool == pool ? ebb_runs_bytes(tag) : 0;
    *wanted = sub_or_zero(info.asleep_bytes, vacated);
    pool_lock_slow(pool);
    ebb_status status = ebb_chunk_budget(pool, &budget);
    if (status == EBB_OK && *wanted > budget && ebb_chunk_try_beyond_budget(pool, *wanted))
        budget = *wanted;
    size_t held = pool->backing.held_bytes;
    size_t limit = pool->backing.limit_bytes;
    pool_unlock_slow(pool);
    EBB_TRY(status);
    if (*wanted <= budget)
        return admit(change, pool);
    ebb_set_error("it needs %s on device %d, and there is room for %s. The pool holds %s",
                  SIZE(info.asleep_bytes), pool->device.ordinal, SIZE(budget + vacated),
                  SIZE(held));
    if (limit != EBB_NO_LIMIT)
        ebb_append_error(" of its limit of %s", SIZE(limit));
    return EBB_ERR_NO_MEMORY;
}

static ebb_status fits(const struct change *change, ebb_pool *pool, size_t *wanted)
{
    struct driver_guard guard;

    EBB_TRY(pool_enter_driver(pool, &guard));
    ebb_status status = ebb_streams_poll(&pool->streams, (struct poll){0});
    if (status == EBB_OK)
        status = check_room(change, pool, wanted);
    ebb_driver_leave(&guard);
    return status;
}

static ebb_status fits_after_trim(const struct change *change, ebb_pool *pool, size_t *wanted)
{
    ebb_status status = ebb_pool_trim(pool);

    return status == EBB_OK || status == EBB_ERR_TIMEOUT ? fits(change, pool, wanted) : status;
}

struct waking {
    const struct change *change;
    ebb_pool *pool;
};

static ebb_status try_to_fit(struct shortfall *shortfall)
{
    const struct waking *waking = shortfall->context;
    size_t wanted;
    ebb_status status = fits(waking->change, waking->pool, &wanted);

    shortfall->served = status == EBB_OK;
    return status == EBB_ERR_NO_MEMORY ? EBB_OK : status;
}

static ebb_status fits_after_asking(const struct change *change, ebb_pool *pool, size_t *wanted)
{
    struct shortfall shortfall = {.attempt = try_to_fit, .context = &(struct waking){change, pool}};

    EBB_TRY(ebb_spare_ask(pool, *wanted, &shortfall));
    return fits(change, pool, wanted);
}

/* The callbacks run outside the guard, in the caller's own context. */
static ebb_status make_room(const struct change *change, ebb_pool *pool)
{
    size_t wanted = 0;
    ebb_status status = fits(change, pool, &wanted);

    if (status == EBB_ERR_NO_MEMORY)
        status = fits_after_trim(change, pool, &wanted);
    if (status == EBB_ERR_NO_MEMORY && pool->neighbours)
        status = fits_after_asking(change, pool, &wanted);
    if (status == EBB_ERR_NO_MEMORY && ebb_quotas_give_way(pool, NULL))
        status = fits_after_trim(change, pool, &wanted);
    if (status == EBB_ERR_NO_MEMORY && ebb_pressure_ask(pool, wanted))
        status = fits_after_trim(change, pool, &wanted);
    if (status != EBB_ERR_NO_MEMORY)
        return status;
    pool_lock(pool);
    bool released = ebb_reach_release(pool, (struct reach_rule){0});
    pool_unlock(pool);
    return released ? fits_after_trim(change, pool, &wanted) : status;
}

static ebb_status fall_back_asleep(struct tag *tag)
{
    /* A donor has given up the copies of what it restored. */
    return tag->turn.is_donor ? ebb_runs_move_out(tag) : ebb_runs_evict(tag, false);
}

/* What it fails to give back goes with the next sleep, or is used by the next wake. */
static void undo_wake(struct tag *tag)
{
    char cause[EBB_MESSAGE_BYTES];

    ebb_save_error(cause);
    (void)take_step(tag, fall_back_asleep);
    ebb_restore_error(cause);
}

/* ---- Both ---- */

static struct tag *first_waking_in(const struct change *change, const ebb_pool *pool)
{
    EACH_CHANGING(tag, &change->in)
        if (tag->pool == pool)
            return tag;
    return NULL;
}

static ebb_status move(const struct change *change)
{
    EACH_CHANGING(tag, &change->out)
        EBB_TRY(take_step(tag, prepare_sleep));
    EACH_CHANGING(tag, &change->in)
        if (tag == first_waking_in(change, tag->pool))
            EBB_TRY(make_room(change, tag->pool));
    /* On a tag that was asleep, this finishes what a failure left. */
    EACH_TAG(tag, &change->out)
        EBB_TRY(take_step(tag, ebb_runs_move_out));
    EACH_CHANGING(tag, &change->in)
        EBB_TRY(take_step(tag, ebb_runs_move_in));
    return EBB_OK;
}

/* Only a tag's user changes whether it is asleep, so the user needs no lock to read that. */
static ebb_status carry_out(const struct change *change)
{
    EACH_TAG(tag, &change->in)
        tag->turn.changes = tag->scope->asleep;
    EACH_TAG(tag, &change->out)
        tag->turn.changes = !tag->scope->asleep;
    EACH_CHANGING(tag, &change->out)
        EBB_TRY(note_context(tag));
    EACH_CHANGING(tag, &change->out) {
        tag->turn.had_host_memory = tag->stash.bytes > 0;
        tag->turn.selection = (struct selection){change->sleep_flags & EBB_SLEEP_DISCARD,
                                                 change->spans, change->span_count};
        tag->turn.successor = first_waking_in(change, tag->pool);
        tag->turn.may_inherit = !(change->wake_flags & EBB_WAKE_KEEP_HOST);
        ebb_tag_set_asleep(tag, true);
    }
    ebb_status status = move(change);
    EACH_CHANGING(tag, &change->in)
        (status == EBB_OK ? declare_awake : undo_wake)(tag);
    EACH_CHANGING(tag, &change->out)
        if (status != EBB_OK)
            undo_sleep(tag);
    /* The tag is awake whatever comes of this. Host memory that stays shows in its figures. */
    EACH_TAG(tag, &change->in)
        if (status == EBB_OK && !(change->wake_flags & EBB_WAKE_KEEP_HOST))
            (void)take_step(tag, free_host_memory);
    return status;
}

static struct tag *nth_tag(const struct change *change, size_t index)
{
    return index < change->out.count ? change->out.tags[index]
                                     : change->in.tags[index - change->out.count];
}

/*
 * Blocks count against their owners' limits for as long as a call may still leave them awake.
 * The tags to wake come first, so that an undone swap never counts both sides as awake.
 */
static void let_go(const struct change *change, size_t count)
{
    for (size_t i = count; i-- > 0;) {
        struct tag *tag = nth_tag(change, i);

        pool_lock(tag->pool);
        ebb_tag_set_dormant(tag->pool, tag->scope->tag, tag->scope->asleep);
        pool_unlock(tag->pool);
        tag->user = NULL;
    }
}

static ebb_status find_tags(struct change *change)
{
    change->out.count = change->in.count = 0;
    if (change->sleeps)
        EBB_TRY(ebb_tags_find(change->pool, change->to_sleep, &change->out));
    if (change->wakes)
        EBB_TRY(ebb_tags_find(change->pool, change->to_wake, &change->in));
    /* Work on any tag may use the libraries' workspaces. */
    return change->to_wake ? ebb_tags_add_untagged(&change->in) : EBB_OK;
}

/* Another thread may have put the whole pool to sleep between the search and the claims. */
static bool misses_untagged(const struct change *change)
{
    size_t asleep = 0;
    size_t found = 0;

    EACH_TAG(tag, &change->in) {
        pool_lock(tag->pool);
        bool is_asleep = tag->pool->heap.base_scope.asleep;
        pool_unlock(tag->pool);
        if (*tag->scope->tag)
            asleep += is_asleep;
        else
            found += is_asleep;
    }
    return change->to_wake && asleep > found;
}

/* It waits with no tag claimed, so two calls cannot each hold what the other needs. */
static ebb_status claim_and_carry_out(struct change *change)
{
    struct wait wait = {0};

    for (;;) {
        EBB_TRY(find_tags(change));
        size_t count = change->out.count + change->in.count;
        size_t claimed = 0;
        ebb_status status = EBB_OK;
        for (bool got = true; got && claimed < count; claimed += got)
            status = ebb_tag_try_claim(nth_tag(change, claimed), &got);
        bool is_ready = claimed == count && !misses_untagged(change);
        if (is_ready)
            status = carry_out(change);
        let_go(change, claimed);
        if (is_ready || status != EBB_OK)
            return status;
        EBB_TRY(ebb_tag_await_user(&wait));
    }
}

static ebb_status apply(struct change change)
{
    if (change.sleep_flags & ~(uint64_t)EBB_SLEEP_DISCARD)
        return ebb_fail(EBB_ERR_INVALID, "unknown sleep flags %#llx",
                        (unsigned long long)change.sleep_flags);
    if (change.wake_flags & ~(uint64_t)EBB_WAKE_KEEP_HOST)
        return ebb_fail(EBB_ERR_INVALID, "unknown wake flags %#llx",
                        (unsigned long long)change.wake_flags);
    ebb_status status = claim_and_carry_out(&change);
    free(change.out.tags);
    free(change.in.tags);
    return status;
}

/* ---- The calls ---- */

static ebb_status check_span(ebb_pool *pool, const char *tag, ebb_span span)
{
    uintptr_t first = (uintptr_t)span.ptr;
    const uintptr_t ends[] = {first, first + span.bytes - 1};
    char found[EBB_MAX_NAME + 1];

    for (size_t i = 0; span.bytes && i < COUNT_OF(ends); i++)
        if (ends[i] < first || ebb_tag_of(pool, (const void *)ends[i], found) != EBB_OK ||
            strcmp(found, tag) != 0)
            return ebb_fail(EBB_ERR_INVALID, "the %zu bytes at %p are not in its live blocks",
                            span.bytes, span.ptr);
    return EBB_OK;
}

static int by_address(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)((const ebb_span *)left)->ptr;
    uintptr_t b = (uintptr_t)((const ebb_span *)right)->ptr;

    return (a > b) - (a < b);
}

static ebb_status sleep_tag(ebb_pool *pool, const char *tag, uint64_t flags, const ebb_span *spans,
                            size_t count)
{
    ebb_span *sorted = count ? ebb_host_alloc(count, sizeof *sorted) : NULL;
    ebb_status status = count && !sorted ? ebb_fail_host() : EBB_OK;

    for (size_t i = 0; sorted && status == EBB_OK && i < count; i++)
        status = check_span(pool, tag, sorted[i] = spans[i]);
    if (sorted)
        qsort(sorted, count, sizeof *sorted, by_address);
    if (status == EBB_OK)
        status = apply((struct change){pool, .sleeps = true, .to_sleep = tag, .sleep_flags = flags,
                                       .spans = sorted, .span_count = count});
    free(sorted);
    return status;
}

#define EXPLAIN(status, format, ...)                                                               \
    ((status) == EBB_OK ? EBB_OK : ebb_fail(status, format ": %s", __VA_ARGS__, ebb_last_error()))

ebb_status ebb_sleep_except(ebb_pool *pool, const char *tag, uint64_t flags, const ebb_span *spans,
                            size_t count)
{
    EBB_REQUIRE(tag);
    if (count)
        EBB_REQUIRE(spans);
    ebb_status status = sleep_tag(pool, tag, flags, spans, count);
    return EXPLAIN(status, "cannot put \"%s\" to sleep", tag);
}

ebb_status ebb_sleep(ebb_pool *pool, const char *tag, uint64_t flags)
{
    EBB_REQUIRE(tag);
    return ebb_sleep_except(pool, tag, flags, NULL, 0);
}

ebb_status ebb_sleep_all(ebb_pool *pool)
{
    ebb_status status = apply((struct change){pool, .sleeps = true});

    return EXPLAIN(status, "cannot put %s to sleep", "the pool");
}

ebb_status ebb_wake(ebb_pool *pool, const char *tag, uint64_t flags)
{
    EBB_REQUIRE(tag);
    ebb_status status =
        apply((struct change){pool, .wakes = true, .to_wake = tag, .wake_flags = flags});
    return EXPLAIN(status, "cannot wake \"%s\"", tag);
}

ebb_status ebb_wake_all(ebb_pool *pool, uint64_t flags)
{
    ebb_status status = apply((struct change){pool, .wakes = true, .wake_flags = flags});

    return EXPLAIN(status, "cannot wake %s", "the pool");
}

ebb_status ebb_swap(ebb_pool *pool, const char *to_sleep, uint64_t sleep_flags, const char *to_wake,
                    uint64_t wake_flags)
{
    EBB_REQUIRE(to_sleep);
    EBB_REQUIRE(to_wake);
    if (strcmp(to_sleep, to_wake) == 0)
        return ebb_fail(EBB_ERR_INVALID, "cannot swap \"%s\" for itself", to_sleep);
    ebb_status status = apply((struct change){pool, true, true, to_sleep, to_wake, sleep_flags,
                                              .wake_flags = wake_flags});
    return EXPLAIN(status, "cannot swap \"%s\" for \"%s\"", to_sleep, to_wake);
}
