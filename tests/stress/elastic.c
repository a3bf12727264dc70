/* What the program does with growable buffers, and with sleep. */
#include "stress.h"

#include <stdio.h>

static size_t max_buffer_bytes(void)
{
    return settings.limit / settings.threads / 16;
}

static void open_buffer(struct actor *actor)
{
    struct tagged *tagged = &actor->tagged;
    ebb_buffer_options options = {.struct_size = sizeof options,
                                  .page_bytes = pick(actor, 4) * 2 * MIB,
                                  .ahead_bytes = pick(actor, 2) * 4 * MIB,
                                  .owner = buffer_owner,
                                  .tag = tagged->tag};

    POOL(actor, ebb_buffer_create(pool, max_buffer_bytes(), &options, &tagged->buffer));
    tagged->contents =
        (struct block){.ptr = ebb_buffer_data(tagged->buffer), .home = any_lane(actor)};
}

static void close_buffer(struct actor *actor)
{
    POOL(actor, ebb_buffer_destroy(actor->tagged.buffer, actor->tagged.contents.home->stream));
    actor->used_bytes -= actor->tagged.contents.bytes;
}

void open_tagged(struct actor *actor, size_t number)
{
    struct tagged *tagged = &actor->tagged;
    ebb_scope_options options = {.struct_size = sizeof options, .tag = tagged->tag};

    (void)snprintf(tagged->tag, sizeof tagged->tag, "thread %zu", number);
    POOL(actor, ebb_scope_create(pool, &options, &tagged->scope));
    open_buffer(actor);
}

static void free_tagged(struct actor *actor, struct block *block)
{
    if (actor->tagged.asleep) {
        model_count(block, false);
        forget_block(actor, block);
        POOL(actor, ebb_free(pool, block->ptr, block->home->stream));
    } else {
        free_block(actor, block);
    }
    block->ptr = NULL;
}

void act_on_tagged_block(struct actor *actor)
{
    struct block *block = &actor->tagged.blocks[pick(actor, MAX_SLEEPERS)];
    ebb_request request = {.bytes = pick_size(actor) / 2 + 1, .scope = actor->tagged.scope};

    if (block->ptr)
        free_tagged(actor, block);
    else if (!actor->tagged.asleep)
        try_allocate(actor, request, any_lane(actor), block);
}

void act_resize(struct actor *actor)
{
    struct block *contents = &actor->tagged.contents;
    size_t bytes = round_down(pick(actor, max_buffer_bytes()), sizeof contents->pattern);
    ebb_status status;

    if (actor->tagged.asleep)
        return;
    move_behind(&contents->home, any_lane(actor));
    check_block(contents);
    if (one_in(actor, 20)) {
        close_buffer(actor);
        open_buffer(actor);
    }
    TRY_POOL(actor, status, ebb_buffer_resize(actor->tagged.buffer, bytes, contents->home->stream));
    if (status == EBB_ERR_NO_MEMORY)
        return;
    RIG_OK(status);
    if (bytes > contents->bytes)
        rig_fill(contents->home->stream, contents->ptr + contents->bytes, bytes - contents->bytes,
                 contents->pattern);
    actor->used_bytes += bytes - contents->bytes;
    contents->bytes = bytes;
    check_block(contents);
    write_block(actor, contents);
}

/* After a wake, any stream may use the memory at once. */
static void greet(struct actor *actor, struct block *block, bool discarded)
{
    block->home = any_lane(actor);
    if (discarded)
        write_block(actor, block);
    else
        check_block(block);
}

static void fall_asleep(struct actor *actor)
{
    struct tagged *tagged = &actor->tagged;

    tagged->discarded = one_in(actor, 4);
    POOL(actor, ebb_sleep(pool, tagged->tag, tagged->discarded ? EBB_SLEEP_DISCARD : 0));
    tagged->asleep = true;
}

static void try_to_wake(struct actor *actor)
{
    struct tagged *tagged = &actor->tagged;
    ebb_status status;

    TRY_POOL(actor, status, ebb_wake(pool, tagged->tag, one_in(actor, 4) ? 0 : EBB_WAKE_KEEP_HOST));
    if (status == EBB_ERR_NO_MEMORY)
        return;
    RIG_OK(status);
    tagged->asleep = false;
    greet(actor, &tagged->contents, tagged->discarded);
    for (size_t i = 0; i < MAX_SLEEPERS; i++)
        if (tagged->blocks[i].ptr)
            greet(actor, &tagged->blocks[i], tagged->discarded);
}

/* A sleep fences the whole context, and a wake that is short of memory trims. */
void act_sleep_or_wake(struct actor *actor)
{
    if (pthread_rwlock_trywrlock(&capture_lock) != 0)
        return;
    (actor->tagged.asleep ? try_to_wake : fall_asleep)(actor);
    pthread_rwlock_unlock(&capture_lock);
}

void drop_tagged(struct actor *actor)
{
    for (size_t i = 0; i < MAX_SLEEPERS; i++)
        if (actor->tagged.blocks[i].ptr)
            free_tagged(actor, &actor->tagged.blocks[i]);
    close_buffer(actor);
    POOL(actor, ebb_scope_close(actor->tagged.scope));
}
