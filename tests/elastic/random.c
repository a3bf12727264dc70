/* Seeded runs of blocks, buffers, sleeps and wakes under a tight limit, checked against a model. */
#include "tools.h"

TestSuite(random, .fini = finish, .timeout = 300);

enum { TAGS = 2, SLOTS = 12, STEPS = 400 };

static const char *const names[TAGS] = {"even", "odd"};

/* A block or a buffer, with a word at the start of each granule. Its tag follows from its index. */
static struct slot {
    ebb_buffer *buffer;
    char *data;
    size_t bytes;
    uint32_t value;
} slots[SLOTS];

static bool asleep[TAGS];
static uint64_t state;
static unsigned wakes;
static unsigned refused_wakes;

static size_t below(size_t bound)
{
    return random_below(&state, bound);
}

static cu_stream stream_of(size_t index)
{
    return index % 3 ? stream_a : stream_b;
}

static void check_slot(size_t index)
{
    const struct slot *slot = &slots[index];

    for (size_t at = 0; !asleep[index % TAGS] && at < slot->bytes; at += GRANULE)
        rig_expect(stream_of(index), slot->data + at, 4, slot->value + (uint32_t)at);
}

static void write_slot(size_t index, size_t from)
{
    const struct slot *slot = &slots[index];

    for (size_t at = round_up(from, GRANULE); at < slot->bytes; at += GRANULE)
        rig_fill(stream_of(index), slot->data + at, 4, slot->value + (uint32_t)at);
}

static bool went_through(ebb_status status, size_t index)
{
    RIG_ASSERT(status == EBB_OK ||
                   status == (asleep[index % TAGS] ? EBB_ERR_STATE : EBB_ERR_NO_MEMORY),
               "%s", ebb_last_error());
    return status == EBB_OK;
}

static void change_slot(size_t index)
{
    struct slot *slot = &slots[index];
    size_t bytes = 256 * (1 + below(below(3) ? 3 * CHUNK / 256 : 8));
    size_t had = slot->bytes;
    void *ptr;

    check_slot(index);
    if (slot->buffer) {
        if (asleep[index % TAGS])
            bytes = min_size(bytes, had);
        if (went_through(ebb_buffer_resize(slot->buffer, bytes, stream_of(index)), index))
            slot->bytes = bytes;
    } else if (had) {
        give(slot->data, stream_of(index));
        slot->bytes = 0;
    } else {
        RIG_OK(ebb_set_tag(pool, names[index % TAGS]));
        if (went_through(ebb_alloc(pool, bytes, stream_of(index), &ptr), index))
            *slot = (struct slot){.data = ptr, .bytes = bytes, .value = (uint32_t)below(GRANULE)};
    }
    write_slot(index, had);
}

static void change_tag(size_t tag)
{
    ebb_status status = asleep[tag] ? ebb_wake(pool, names[tag], below(2) ? EBB_WAKE_KEEP_HOST : 0)
                                    : ebb_sleep(pool, names[tag], 0);

    RIG_ASSERT(status == EBB_OK || (asleep[tag] && status == EBB_ERR_NO_MEMORY), "%s",
               ebb_last_error());
    wakes += asleep[tag] && status == EBB_OK;
    refused_wakes += status != EBB_OK;
    asleep[tag] ^= status == EBB_OK;
    assert_size(asleep[tag] ? tag_info(names[tag]).held_bytes : tag_info(names[tag]).asleep_bytes,
                ==, 0);
}

static void run(uint64_t seed)
{
    restart(WITH_CONTENTS(), OPTIONS(.limit_bytes = 9 * CHUNK, .release_delay_ms = 5));
    state = seed;
    memset(slots, 0, sizeof slots);
    memset(asleep, 0, sizeof asleep);
    for (size_t index = 0; index < 4; index++) {
        slots[index].buffer = new_buffer(GIB, BUFFER_OPTIONS(.page_bytes = index < 2 ? GRANULE : 0,
                                                             .ahead_bytes = index % 2 * MIB,
                                                             .tag = names[index % TAGS]));
        slots[index].data = ebb_buffer_data(slots[index].buffer);
    }
    for (unsigned step = 0; step < STEPS; step++) {
        size_t choice = below(40);

        if (choice < TAGS)
            change_tag(choice);
        else if (choice < 6)
            RIG_OK(ebb_pool_maintain(pool));
        else if (choice < 9)
            rig_pass(3 * MILLISECOND);
        else
            change_slot(below(SLOTS));
        RIG_OK(ebb_pool_check(pool));
    }
    for (size_t index = 0; index < SLOTS; index++)
        check_slot(index);
}

Test(random, no_word_changes)
{
    for (uint64_t seed = 1; seed <= 4; seed++)
        run(seed);
    cr_assert_gt(wakes, 0);
    cr_assert_gt(refused_wakes, 0);
}
