/* Fails each driver call and each host allocation of a grow, a sleep and a wake in turn. */
#include "base/host.h"
#include "tools.h"

TestSuite(faults, .timeout = 300);

struct fault {
    cu_result error; /* CU_OK fails host allocations */
    bool persistent;
    unsigned nth;
    bool fired;
};

static const struct fault kinds[] = {
    {.error = CU_ERR_UNKNOWN},
    {.error = CU_ERR_UNKNOWN, .persistent = true},
    {.error = CU_ERR_OUT_OF_MEMORY},
    {.error = CU_ERR_OUT_OF_MEMORY, .persistent = true},
    {.error = CU_OK},
    {.error = CU_OK, .persistent = true},
};

static void arm(const struct fault *fault)
{
    if (fault->error == CU_OK)
        ebb_host_fail(fault->nth, fault->persistent);
    else
        ebb_emulator_fail(NULL, fault->nth, fault->error, fault->persistent);
}

#define CHECK(fault, condition)                                                                    \
    RIG_ASSERT(condition, "%s, with call %u failing (error %d%s): %s", #condition, (fault)->nth,   \
               (fault)->error, (fault)->persistent ? ", persistently" : "", ebb_last_error())

static void disarm(struct fault *fault, ebb_status status)
{
    fault->fired = fault->error == CU_OK ? ebb_host_disarm() : ebb_emulator_disarm();
    CHECK(fault, status == EBB_OK || fault->fired);
    CHECK(fault, ebb_pool_check(pool) == EBB_OK);
}

static void sweep(void (*story)(struct fault *fault), unsigned at_least)
{
    unsigned fired = 0;

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct fault fault = kinds[i];

        do {
            fault.nth++;
            restart(WITH_CONTENTS(), OPTIONS(.chunk_bytes = 2 * GRANULE));
            story(&fault);
            fired += fault.fired;
        } while (fault.fired);
    }
    finish();
    assert_size(fired, >=, at_least);
}

/* Marks both ends of each granule: the rest of its pages need not exist on the host. */
static void mark(char *start, size_t bytes, bool check)
{
    for (size_t at = 0; at < bytes; at += GRANULE) {
        char *ends[] = {start + at, start + min_size(at + GRANULE, bytes) - 256};

        for (size_t i = 0; i < COUNT_OF(ends); i++) {
            uint32_t value = (uint32_t)((uintptr_t)ends[i] >> 8);

            if (check)
                rig_expect(stream_a, ends[i], 256, value);
            else
                rig_fill(stream_a, ends[i], 256, value);
        }
    }
}

static void grow(struct fault *fault, ebb_stream stream)
{
    ebb_buffer *buffer = new_buffer(GIB, BUFFER_OPTIONS(.ahead_bytes = 1));
    char *data = ebb_buffer_data(buffer);

    RIG_OK(ebb_buffer_commit(buffer, 0, 2 * GRANULE, stream_a));
    RIG_OK(ebb_buffer_commit(buffer, 4 * GRANULE, 2 * GRANULE, stream_a));
    mark(data, 2 * GRANULE, false);
    mark(data + 4 * GRANULE, 2 * GRANULE, false);
    give(take(2 * GRANULE, stream_a), stream_a); /* a chunk to move */

    arm(fault);
    ebb_status status = ebb_buffer_resize(buffer, 10 * GRANULE, stream);
    disarm(fault, status);
    if (status != EBB_OK) {
        CHECK(fault, buffer_info(buffer).bytes == 0);
        CHECK(fault, fault->persistent || stats().live_bytes == 4 * GRANULE);
        RIG_OK(ebb_buffer_resize(buffer, 10 * GRANULE, stream));
    }
    mark(data, 2 * GRANULE, true);
    mark(data + 4 * GRANULE, 2 * GRANULE, true);
    mark(data, 10 * GRANULE, false);
}

static void grow_on_a_stream(struct fault *fault)
{
    grow(fault, stream_a);
}

static void grow_for_any_stream(struct fault *fault)
{
    grow(fault, ANY);
}

Test(faults, in_a_grow)
{
    sweep(grow_on_a_stream, 60);
    rig.driver = NULL;
    sweep(grow_for_any_stream, 60);
}

static void create_and_destroy(struct fault *fault)
{
    ebb_buffer *buffer = NULL;

    arm(fault);
    ebb_status status = ebb_buffer_create(pool, GIB, BUFFER_OPTIONS(.tag = "w"), &buffer);
    if (status == EBB_OK)
        status = ebb_buffer_resize(buffer, 4 * GRANULE, stream_a);
    if (status == EBB_OK)
        status = ebb_buffer_destroy(buffer, stream_a);
    disarm(fault, status);
    if (status != EBB_OK && buffer)
        RIG_OK(ebb_buffer_destroy(buffer, stream_a));
    trim_down_to(0);
    CHECK(fault, stats().reserved_bytes == 0);
}

Test(faults, in_the_life_of_a_buffer)
{
    sweep(create_and_destroy, 60);
}

/* In three spaces and so three runs, which is one more than the copies that are under way. */
static const struct {
    size_t bytes;
    uint64_t flags;
} shapes[] = {{1024, 0}, {3 * GRANULE, 0}, {GRANULE, EBB_ALLOC_CONTIGUOUS}};
static char *blocks[COUNT_OF(shapes)];

#define TAGGED_BYTES (6 * GRANULE)

static void take_blocks(void)
{
    RIG_OK(ebb_set_tag(pool, "w"));
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        blocks[i] = take_with(
            REQUEST(.bytes = shapes[i].bytes, .flags = shapes[i].flags, .stream = stream_a));
        mark(blocks[i], shapes[i].bytes, false);
    }
}

static void wake_and_check_blocks(const struct fault *fault)
{
    RIG_OK(ebb_wake(pool, "w", 0));
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        mark(blocks[i], shapes[i].bytes, true);
    trim_down_to(TAGGED_BYTES);
    CHECK(fault, stats().held_bytes == TAGGED_BYTES && stats().asleep_bytes == 0);
    CHECK(fault, tag_info("w").host_bytes == 0);
}

/* What follows a failure goes round: a wake, another sleep first, or the pool's end. */
static void go_on(const struct fault *fault)
{
    if (fault->persistent && fault->error == CU_ERR_OUT_OF_MEMORY && fault->nth % 2)
        return;
    if (fault->persistent && fault->error == CU_ERR_OUT_OF_MEMORY) {
        RIG_OK(ebb_sleep(pool, "w", 0));
        trim_down_to(0);
    }
    wake_and_check_blocks(fault);
}

static void fall_asleep(struct fault *fault)
{
    take_blocks();
    arm(fault);
    ebb_status status = ebb_sleep(pool, "w", 0);
    bool admitted = strstr(ebb_last_error(), "left asleep");
    disarm(fault, status);
    CHECK(fault, tag_info("w").asleep == (status == EBB_OK || admitted));
    CHECK(fault, status == EBB_OK || fault->persistent || !admitted);
    go_on(fault);
}

Test(faults, in_a_sleep)
{
    sweep(fall_asleep, 80);
}

static void wake_up(struct fault *fault)
{
    take_blocks();
    RIG_OK(ebb_sleep(pool, "w", 0));
    arm(fault);
    ebb_status status = ebb_wake(pool, "w", 0);
    disarm(fault, status);
    CHECK(fault, tag_info("w").asleep == (status != EBB_OK));
    /* A driver that fails every call cannot be given anything back. */
    if (status != EBB_OK && (!fault->persistent || fault->error == CU_OK))
        CHECK(fault, stats().held_bytes == 0);
    go_on(fault);
}

Test(faults, in_a_wake)
{
    sweep(wake_up, 80);
}

static void try_swap(struct fault *fault)
{
    arm(fault);
    ebb_status status = ebb_swap(pool, "other", 0, "waking", 0);
    bool admitted = strstr(ebb_last_error(), "left asleep");
    disarm(fault, status);
    CHECK(fault, tag_info("waking").asleep == (status != EBB_OK));
    CHECK(fault, tag_info("other").asleep == (status == EBB_OK || admitted));
    CHECK(fault, status == EBB_OK || fault->persistent || !admitted);
    CHECK(fault, status == EBB_OK || fault->persistent || !tag_info("waking").held_bytes);
}

static void swap(struct fault *fault)
{
    char *waking = take_tagged("waking", 512, 1);
    char *other = take_tagged("other", 512, 2);

    RIG_OK(ebb_sleep_except(pool, "waking", EBB_SLEEP_DISCARD, &(ebb_span){waking, 512}, 1));
    try_swap(fault);
    RIG_OK(ebb_wake_all(pool, 0));
    give_checked(waking, stream_a, 1);
    give_checked(other, stream_a, 2);
    trim_down_to(0);
}

Test(faults, in_a_swap)
{
    sweep(swap, 100);
}

/* Large enough to hand on two slabs of host memory, so each run has a value and no contents. */
static void large_swap(struct fault *fault)
{
    enum { RUNS = 9 };
    const size_t run = 128 * MIB;
    char *runs[2][RUNS];

    restart(EMULATOR(.host_capacity_bytes = 2 * RUNS * run + 256 * MIB),
            OPTIONS(.chunk_bytes = run, .limit_bytes = RUNS * run));
    for (uint32_t i = 0; i < RUNS; i++)
        runs[0][i] = take_tagged("waking", run, i);
    RIG_OK(ebb_sleep(pool, "waking", 0));
    for (uint32_t i = 0; i < RUNS; i++)
        runs[1][i] = take_tagged("other", run, RUNS + i);
    try_swap(fault);

    const char *names[] = {"waking", "other"};
    for (uint32_t tag = 0; tag < 2; tag++) {
        RIG_OK(ebb_sleep(pool, names[!tag], 0));
        RIG_OK(ebb_wake(pool, names[tag], 0));
        for (uint32_t i = 0; i < RUNS; i++)
            give_checked(runs[tag][i], stream_a, tag * RUNS + i);
    }
    trim_down_to(0);
}

Test(faults, in_a_swap_that_hands_host_memory_on)
{
    sweep(large_swap, 400);
}

static void save_a_part_and_view_it(struct fault *fault)
{
    ebb_host_view *view = NULL;
    void *data;

    RIG_OK(ebb_set_tag(pool, "w"));
    char *block = take_filled(1024, stream_a, 7);
    ebb_span kept = {block + 512, 512};
    arm(fault);
    ebb_status status = ebb_sleep_except(pool, "w", EBB_SLEEP_DISCARD, &kept, 1);
    if (status == EBB_OK)
        status = ebb_host_view_open(pool, kept, &data, &view);
    disarm(fault, status);
    CHECK(fault, status == EBB_OK ? *(uint32_t *)data == 7 : !view);
    ebb_host_view_close(view);
    RIG_OK(ebb_wake(pool, "w", 0));
    rig_expect(stream_a, kept.ptr, kept.bytes, 7);
}

Test(faults, in_a_partial_sleep_and_a_view)
{
    sweep(save_a_part_and_view_it, 60);
}
