#include "base/status.h"
#include "support/expect.h"

#include <pthread.h>

Test(status, every_status_has_a_name_of_its_own)
{
    for (int status = EBB_OK; status <= EBB_ERR_PEER; status++) {
        cr_assert_eq(strncmp(ebb_status_name(status), "EBB_", 4), 0);
        for (int other = EBB_OK; other < status; other++)
            cr_assert_str_neq(ebb_status_name(status), ebb_status_name(other));
    }
    cr_assert_str_eq(ebb_status_name(1000), "an unknown status");
    cr_assert_str_eq(ebb_version(), EBB_VERSION);
}

Test(status, a_message_can_wrap_and_extend_the_last)
{
    ebb_set_error("inner");
    ebb_set_error("outer: %s", ebb_last_error());
    ebb_append_error(" (%d)", 3);
    cr_assert_str_eq(ebb_last_error(), "outer: inner (3)");
}

Test(status, a_long_message_is_cut)
{
    for (int i = 0; i < 5; i++)
        ebb_append_error("%1000d", i);
    assert_size(strlen(ebb_last_error()), ==, EBB_MESSAGE_BYTES - 1);
}

static void *fail_elsewhere(void *began_empty)
{
    *(bool *)began_empty = !*ebb_last_error();
    ebb_set_error("theirs");
    return NULL;
}

Test(status, each_thread_has_its_own_message)
{
    pthread_t thread;
    bool began_empty = false;

    ebb_set_error("ours");
    cr_assert_eq(pthread_create(&thread, NULL, fail_elsewhere, &began_empty), 0);
    pthread_join(thread, NULL);
    cr_assert(began_empty);
    cr_assert_str_eq(ebb_last_error(), "ours");
}

struct versioned {
    size_t struct_size;
    size_t fields[3];
};

#define WITH_FIELDS(count) (sizeof(size_t) * (1 + (count)))

Test(status, reads_older_and_newer_structs)
{
    struct versioned ours = {0, {9, 9, 9}};
    struct versioned theirs = {WITH_FIELDS(1), {1, 2, 3}};

    assert_ok(ebb_struct_read(&ours, WITH_FIELDS(2), &theirs, "thing"));
    cr_assert(ours.fields[0] == 1 && ours.fields[1] == 0 && ours.fields[2] == 9);

    theirs.struct_size = WITH_FIELDS(3);
    assert_fails(ebb_struct_read(&ours, WITH_FIELDS(2), &theirs, "thing"), EBB_ERR_UNSUPPORTED,
                 "thing");
    theirs.fields[2] = 0;
    assert_ok(ebb_struct_read(&ours, WITH_FIELDS(2), &theirs, "thing"));
    cr_assert(ours.struct_size == WITH_FIELDS(2) && ours.fields[1] == 2);

    assert_ok(ebb_struct_read(&ours, WITH_FIELDS(2), NULL, "thing"));
    cr_assert(ours.fields[0] == 0 && ours.fields[1] == 0);
    theirs.struct_size = 0;
    assert_fails(ebb_struct_read(&ours, sizeof ours, &theirs, "thing"), EBB_ERR_INVALID,
                 "sizeof(thing)");
}

Test(status, fills_older_and_newer_structs)
{
    const struct versioned ours = {WITH_FIELDS(2), {1, 2, 3}};
    struct versioned theirs = {WITH_FIELDS(1), {9, 9, 9}};

    assert_ok(ebb_struct_write(&theirs, &ours, WITH_FIELDS(2), "thing"));
    cr_assert(theirs.struct_size == WITH_FIELDS(1) && theirs.fields[0] == 1 &&
              theirs.fields[1] == 9);
    theirs.struct_size = WITH_FIELDS(3);
    assert_ok(ebb_struct_write(&theirs, &ours, WITH_FIELDS(2), "thing"));
    cr_assert(theirs.fields[1] == 2 && theirs.fields[2] == 0);
    assert_fails(ebb_struct_write(NULL, &ours, sizeof ours, "thing"), EBB_ERR_INVALID, "null");
}
