/* A block's record, wherever the pool keeps the block. */
#include "fixture.h"

#include <ebballoc/caching.h>

static ebb_owner *framework;
static int marks[2];

static void start_with_owner(void)
{
    start_emulated();
    framework = owner_named("framework");
}

TestSuite(records, .init = start_with_owner, .fini = finish, .timeout = 60);

static char *take_marked(size_t bytes, size_t mark)
{
    return take_with(REQUEST(.bytes = bytes, .stream = stream_a, .owner = framework,
                             .unused_bytes = mark, .user_data = &marks[mark]));
}

static ebb_block_record record_of(const void *ptr, cu_stream hint)
{
    ebb_block_record record = {.struct_size = sizeof record};

    assert_ok(ebb_owner_read_record(framework, ptr, hint, &record));
    return record;
}

static void assert_marked(const void *ptr, size_t bytes, size_t mark)
{
    const cu_stream hints[] = {stream_a, stream_b, NULL, (cu_stream)marks};

    for (size_t i = 0; i < COUNT_OF(hints); i++) {
        ebb_block_record record = record_of(ptr, hints[i]);

        cr_assert(record.bytes == bytes && record.unused_bytes == mark);
        cr_assert(record.stream == stream_a && record.user_data == &marks[mark]);
    }
}

Test(records, a_block_that_is_used_again_has_the_new_one)
{
    assert_ok(ebb_stream_declare_long_lived(pool, stream_a));
    for (size_t bytes = 1000; bytes < GIB; bytes *= 100) {
        char *block = take_marked(bytes, 0);

        assert_marked(block, bytes, 0);
        give(block, stream_a);
        cr_assert_eq(record_of(block, stream_a).bytes, 0);
        cr_assert_eq(take_marked(bytes, 1), block);
        assert_marked(block, bytes, 1);
        lookup(block); /* takes it out of the cache */
        assert_marked(block, bytes, 1);
        give(block, stream_a);
        cr_assert_eq(record_of(block, stream_a).bytes, 0);
    }
}

Test(records, only_the_start_of_the_owners_own_block_has_one)
{
    char *own = take_marked(MIB, 0);
    char *others = take(MIB, stream_a);

    for (int round = 0; round < 2; round++) {
        cr_assert_eq(record_of(own + 256, stream_a).bytes, 0);
        cr_assert_eq(record_of(others, stream_a).bytes, 0);
        cr_assert_eq(record_of(marks, stream_a).bytes, 0);
        lookup(own);
        lookup(others);
    }
}

Test(records, user_data_is_taken_once_and_not_by_a_call_that_is_refused)
{
    for (int is_cached = 0; is_cached <= 1; is_cached++) {
        ebb_block_record record = {0};
        char *block = take_marked(MIB, 1);

        if (!is_cached)
            lookup(block);
        assert_fails(ebb_owner_take_record(framework, block, NULL, &record), EBB_ERR_INVALID,
                     "struct_size");
        record.struct_size = sizeof record;
        assert_fails(ebb_owner_take_record(NULL, block, NULL, &record), EBB_ERR_INVALID, "owner");
        assert_ok(ebb_owner_take_record(framework, block, NULL, &record));
        cr_assert_eq(record.user_data, &marks[1]);
        lookup(block);
        assert_ok(ebb_owner_take_record(framework, block, NULL, &record));
        cr_assert(record.bytes == MIB && !record.user_data);
    }
}

Test(records, a_shorter_struct_gets_what_it_has_room_for)
{
    ebb_block_record record = {offsetof(ebb_block_record, user_data), .user_data = &record};

    assert_ok(ebb_owner_read_record(framework, take_marked(MIB, 0), NULL, &record));
    cr_assert(record.bytes == MIB && record.user_data == &record);
}
