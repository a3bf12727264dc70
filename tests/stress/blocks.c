/* What the program does with its blocks. */
#include "stress.h"

#include <ebballoc/caching.h>

void write_block(struct actor *actor, struct block *block)
{
    block->pattern = (uint32_t)random_next(&actor->random);
    rig_fill(block->home->stream, block->ptr, block->bytes, block->pattern);
}

void check_block(const struct block *block)
{
    rig_expect(block->home->stream, block->ptr, block->bytes, block->pattern);
}

/* Repeated sizes, as in real programs, and odd ones. */
size_t pick_size(struct actor *actor)
{
    size_t bytes = random_size(&actor->random, 1, settings.limit / settings.threads / 16);

    return one_in(actor, 2) ? (size_t)1 << floor_log2(bytes) : bytes;
}

bool try_allocate(struct actor *actor, ebb_request request, struct lane *lane, struct block *out)
{
    size_t owner = one_in(actor, 4) ? pick(actor, OWNER_COUNT) : 0;
    ebb_status status;
    void *ptr;

    request.struct_size = sizeof request;
    request.stream = lane->stream;
    request.owner = owners[owner];
    request.user_data = (void *)~request.bytes;
    TRY_POOL(actor, status, ebb_alloc_with(pool, &request, &ptr));
    /* An address whose chunk has moved away, or was exported, may not be had again. */
    if (status == EBB_ERR_NO_MEMORY || (request.address && status == EBB_ERR_STATE)) {
        model_count_refusal();
        return false;
    }
    RIG_OK(status);
    RIG_ASSERT(ptr && rig_address(ptr) % max_size(request.alignment, 256) == 0, "%p is not aligned",
               ptr);
    *out = (struct block){.ptr = ptr, .bytes = request.bytes, .owner = owner, .home = lane};
    model_occupy(out);
    model_count(out, true);
    actor->used_bytes += out->bytes;
    write_block(actor, out);
    return true;
}

/* The last work on a block, queued just before its free. */
static void use_for_the_last_time(const struct block *block)
{
    check_block(block);
    if (block->reader) {
        rig_expect(block->reader->stream, block->ptr, block->bytes, block->pattern);
        block->reader->readers--;
    }
    model_count(block, false);
}

void forget_block(struct actor *actor, const struct block *block)
{
    model_vacate(block);
    actor->used_bytes -= block->bytes;
}

void free_block(struct actor *actor, const struct block *block)
{
    ebb_block_record record = {.struct_size = sizeof record};

    RIG_OK(ebb_owner_take_record(owners[block->owner], block->ptr, block->home->stream, &record));
    RIG_ASSERT(record.bytes == block->bytes && record.user_data == (void *)~block->bytes,
               "the record of %p is wrong", (void *)block->ptr);
    use_for_the_last_time(block);
    forget_block(actor, block);
    POOL(actor, ebb_free(pool, block->ptr, block->home->stream));
}

void free_kept_block(struct actor *actor, const struct block *block)
{
    use_for_the_last_time(block);
    POOL(actor, ebb_free(pool, block->ptr, block->home->stream));
}

struct block remove_block(struct actor *actor, size_t index)
{
    struct block block = actor->blocks[index];

    actor->blocks[index] = actor->blocks[--actor->block_count];
    return block;
}

/* Young blocks are the likeliest. */
static struct block *any_block(struct actor *actor)
{
    size_t count = actor->block_count;

    if (!count)
        return NULL;
    return &actor->blocks[count - 1 - pick(actor, one_in(actor, 2) ? min_size(count, 4) : count)];
}

static void free_one(struct actor *actor)
{
    const struct block *chosen = any_block(actor);

    if (!chosen)
        return;
    struct block block = remove_block(actor, (size_t)(chosen - actor->blocks));
    if (one_in(actor, 8))
        move_behind(&block.home, any_lane(actor));
    free_block(actor, &block);
}

void act_allocate_or_free(struct actor *actor)
{
    ebb_request request = {.bytes = pick_size(actor)};

    if (actor->used_bytes + request.bytes > actor->budget || actor->block_count == MAX_BLOCKS ||
        pick(actor, 5) < 2) {
        free_one(actor);
        return;
    }
    if (one_in(actor, 16))
        request.alignment = (size_t)1 << pick(actor, 27);
    if (one_in(actor, 16))
        request.flags |= EBB_ALLOC_READY;
    if (one_in(actor, 12))
        request.scope = actor->scopes[pick(actor, MAX_SCOPES)];
    else if (one_in(actor, 64))
        request.flags |= EBB_ALLOC_CONTIGUOUS;

    if (try_allocate(actor, request, any_lane(actor), &actor->blocks[actor->block_count]))
        actor->block_count++;
    else
        for (int i = 0; i < 8; i++)
            free_one(actor);
}

void act_rewrite(struct actor *actor)
{
    struct block *block = any_block(actor);

    if (!block || block->reader)
        return;
    if (one_in(actor, 4))
        move_behind(&block->home, any_lane(actor));
    check_block(block);
    write_block(actor, block);
}

void act_read_elsewhere(struct actor *actor)
{
    struct block *block = any_block(actor);
    struct lane *reader = any_lane(actor);

    if (!block || block->reader || reader == block->home)
        return;
    POOL(actor, ebb_use_on(pool, block->ptr + pick(actor, block->bytes), reader->stream));
    rig_order(block->home->stream, reader->stream);
    block->reader = reader;
    reader->readers++;
}

void act_look_up(struct actor *actor)
{
    const struct block *block = any_block(actor);
    ebb_block_info info = {.struct_size = sizeof info};

    if (!block)
        return;
    size_t offset = pick(actor, block->bytes);
    POOL(actor, ebb_lookup(pool, block->ptr + offset, &info));
    RIG_ASSERT(info.base == block->ptr && info.bytes == block->bytes, "the lookup of %p found %p",
               (void *)(block->ptr + offset), info.base);
    if (offset)
        RIG_ASSERT(ebb_free(pool, block->ptr + offset, block->home->stream) ==
                       EBB_ERR_INTERIOR_POINTER,
                   "an interior pointer was not refused");
}

void act_free_anywhere(struct actor *actor)
{
    if (!actor->block_count || pthread_rwlock_trywrlock(&capture_lock) != 0)
        return;
    struct block block = remove_block(actor, pick(actor, actor->block_count));
    use_for_the_last_time(&block);
    forget_block(actor, &block);
    POOL(actor, ebb_free_any_stream(pool, block.ptr));
    pthread_rwlock_unlock(&capture_lock);
}

/* Nothing marks the reader, and the block's stream waits for it only after the free. */
void act_free_under_reader(struct actor *actor)
{
    const struct block *chosen = any_block(actor);
    struct lane *reader = any_lane(actor);

    if (!chosen || !is_cached(chosen) || !(reader->long_lived || reader->entered))
        return;
    struct block block = remove_block(actor, (size_t)(chosen - actor->blocks));
    rig_order(block.home->stream, reader->stream);
    rig_delay(reader->stream, MILLISECOND);
    rig_expect(reader->stream, block.ptr, block.bytes, block.pattern);
    free_block(actor, &block);
    rig_order(reader->stream, block.home->stream);
}

static void unpin(struct actor *actor, struct block *pin)
{
    if (!pin->ptr)
        return;
    forget_block(actor, pin);
    POOL(actor, ebb_unpin(pool, pin->ptr));
    pin->ptr = NULL;
}

void act_pin(struct actor *actor)
{
    struct block *pin = &actor->pins[pick(actor, MAX_PINS)];

    unpin(actor, pin);
    if (!actor->block_count)
        return;
    *pin = remove_block(actor, pick(actor, actor->block_count));
    POOL(actor, ebb_pin(pool, pin->ptr + pin->bytes - 1));
    free_kept_block(actor, pin);
}

/* Frees a block of a scope, and puts one of any stream at its address, as a checkpoint does. */
void act_allocate_in_place(struct actor *actor)
{
    ebb_request request = {.bytes = pick_size(actor),
                           .scope = actor->scopes[pick(actor, MAX_SCOPES)]};
    struct block block;

    if (!request.scope || !try_allocate(actor, request, any_lane(actor), &block))
        return;
    free_block(actor, &block);
    request.address = block.ptr;
    if (try_allocate(actor, request, any_lane(actor), &block))
        free_block(actor, &block);
}

void act_read_from_peer(struct actor *actor)
{
    size_t index = actor->block_count ? pick(actor, actor->block_count) : 0;
    cu_context popped;
    cu_event written;

    if (!peer_context || !actor->block_count)
        return;
    struct block block = remove_block(actor, index);
    POOL(actor, ebb_pool_enable_peer(pool, 1));
    POOL(actor, ebb_use_on_peer(pool, block.ptr, 1, NULL));
    RIG_CU(rig.driver->event_create(&written, CU_EVENT_NO_TIMING));
    RIG_CU(rig.driver->event_record(written, block.home->stream));
    RIG_CU(rig.driver->context_push(peer_context));
    RIG_CU(rig.driver->stream_wait_event(NULL, written, 0));
    rig_delay(NULL, pick(actor, MILLISECOND));
    rig_expect(NULL, block.ptr, block.bytes, block.pattern);
    RIG_CU(rig.driver->context_pop(&popped));
    RIG_CU(rig.driver->event_destroy(written));
    free_block(actor, &block);
}

static void close_scope(struct actor *actor, ebb_scope **scope)
{
    if (*scope)
        POOL(actor, ebb_scope_close(*scope));
    *scope = NULL;
}

void act_replace_scope(struct actor *actor)
{
    ebb_scope **scope = &actor->scopes[pick(actor, MAX_SCOPES)];
    ebb_scope_options options = {.struct_size = sizeof options};

    if (*scope && one_in(actor, 3)) {
        POOL(actor, ebb_scope_keep_backed(*scope, one_in(actor, 3)));
        return;
    }
    close_scope(actor, scope);
    if (one_in(actor, 3))
        options.flags = EBB_SCOPE_KEEP_BACKED;
    if (!rig.on_gpu && one_in(actor, 6))
        options.flags |= EBB_SCOPE_HOST;
    if (one_in(actor, 3))
        options.flags |= EBB_SCOPE_PER_STREAM;
    POOL(actor, ebb_scope_create(pool, &options, scope));
}

static struct {
    pthread_mutex_t lock;
    struct block block;
    cu_event written;
} tray = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void take_from_tray(struct actor *actor)
{
    struct block *block = &actor->blocks[actor->block_count++];

    *block = tray.block;
    block->home = any_lane(actor);
    actor->used_bytes += block->bytes;
    RIG_CU(rig.driver->stream_wait_event(block->home->stream, tray.written, 0));
    RIG_CU(rig.driver->event_destroy(tray.written));
    tray.block.ptr = NULL;
}

/* Leaves a block for another thread, or takes the one that was left. */
void act_trade(struct actor *actor)
{
    const struct block *offer = any_block(actor);

    pthread_mutex_lock(&tray.lock);
    if (tray.block.ptr && actor->block_count < MAX_BLOCKS) {
        take_from_tray(actor);
    } else if (!tray.block.ptr && offer && !offer->reader) {
        tray.block = remove_block(actor, (size_t)(offer - actor->blocks));
        actor->used_bytes -= tray.block.bytes;
        RIG_CU(rig.driver->event_create(&tray.written, CU_EVENT_NO_TIMING));
        RIG_CU(rig.driver->event_record(tray.written, tray.block.home->stream));
    }
    pthread_mutex_unlock(&tray.lock);
}

void drop_blocks(struct actor *actor)
{
    while (actor->block_count)
        free_one(actor);
    pthread_mutex_lock(&tray.lock);
    if (tray.block.ptr)
        take_from_tray(actor);
    pthread_mutex_unlock(&tray.lock);
    free_one(actor);
    for (size_t i = 0; i < MAX_PINS; i++)
        unpin(actor, &actor->pins[i]);
    for (size_t i = 0; i < MAX_SCOPES; i++)
        close_scope(actor, &actor->scopes[i]);
    close_scope(actor, &actor->graph_scope);
}
