#include "support/expect.h"

static uint64_t fake_ns;
static unsigned sleeps;

static uint64_t fake_now(void)
{
    return fake_ns;
}

static void fake_sleep(uint64_t duration_ns)
{
    fake_ns += duration_ns;
}

Test(clock, a_wait_ends_just_after_its_deadline)
{
    struct wait wait = {.now_ns = fake_now, .sleep_ns = fake_sleep, .timeout_ns = SECOND};
    ebb_status status = EBB_OK;

    while (status == EBB_OK)
        status = ebb_wait_pause(&wait, "the post");
    assert_fails(status, EBB_ERR_TIMEOUT, "the post");
    assert_size(fake_ns, >=, SECOND);
    assert_size(fake_ns, <, SECOND + 10 * MILLISECOND);
}

static void *count_sleep(void)
{
    sleeps++;
    return &sleeps;
}

static bool give_up_at_three(void *count)
{
    return *(unsigned *)count == 3;
}

Test(clock, the_hooks_surround_each_sleep_and_can_interrupt)
{
    static const ebb_wait_hooks hooks = {sizeof hooks, count_sleep, give_up_at_three};
    struct wait wait = {.now_ns = fake_now, .sleep_ns = fake_sleep, .timeout_ns = EBB_NEVER};

    ebb_set_wait_hooks(&hooks);
    assert_ok(ebb_wait_pause(&wait, "the post"));
    assert_ok(ebb_wait_pause(&wait, "the post"));
    assert_fails(ebb_wait_pause(&wait, "the post"), EBB_ERR_INTERRUPTED, "the post");
    ebb_set_wait_hooks(NULL);
    assert_ok(ebb_wait_pause(&wait, "the post"));
    cr_assert_eq(sleeps, 3);
}

Test(clock, never_stays_never)
{
    assert_size(ms_to_ns(EBB_NEVER), ==, EBB_NEVER);
    assert_size(ms_to_ns(EBB_NEVER / 1000), ==, EBB_NEVER);
    assert_size(ms_to_ns(1500), ==, SECOND + SECOND / 2);
}
