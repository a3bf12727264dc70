/* The process-wide pools, and the life of the process: shutdown, fork and exit. */
#include "fixture.h"

#include <dirent.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void start_real_time(void)
{
    rig_start(&(struct emulator_config){.no_contents = true, .lag_ns = LAG});
}

TestSuite(process, .init = start_real_time, .timeout = 120);

Test(process, the_shared_pool_is_made_once_with_the_configured_options)
{
    struct emulator_census census = ebb_emulator_census();
    uint64_t calls = ebb_emulator_calls(NULL);
    ebb_pool *again;

    assert_ok(ebb_configure(OPTIONS(.limit_bytes = GIB)));
    cr_assert_null(ebb_device_pool_if_any(0));
    assert_size(ebb_emulator_calls(NULL), ==, calls);
    assert_ok(ebb_device_pool(0, &pool));
    assert_ok(ebb_device_pool(0, &again));
    cr_assert(again == pool && ebb_device_pool_if_any(0) == pool);
    assert_size(stats().limit_bytes, ==, GIB);
    assert_fails(ebb_configure(OPTIONS(.limit_bytes = 2 * GIB)), EBB_ERR_STATE, "");
    cr_assert_neq(ebb_pool_destroy(pool), EBB_OK);

    take_filled(CHUNK, NULL, 1);
    assert_ok(ebb_shutdown());
    cr_assert_null(ebb_device_pool_if_any(0));
    rig_verify();
    rig_verify_census(census);
    assert_ok(ebb_shutdown());
}

static void *get_shared_pool(void *out)
{
    int device = -1;

    RIG_OK(ebb_current_device(&device));
    RIG_OK(ebb_device_pool(device, out));
    return NULL;
}

Test(process, threads_that_race_for_it_get_the_same_pool)
{
    pthread_t threads[8];
    ebb_pool *pools[COUNT_OF(threads)];

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, get_shared_pool, &pools[i]), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        cr_assert_eq(pools[i], ebb_device_pool_if_any(0));
    }
}

Test(process, after_a_shutdown_the_context_can_be_reset_and_the_pool_starts_afresh)
{
    for (int round = 0; round < 2; round++) {
        assert_ok(ebb_device_pool(0, &pool));
        assert_size(stats().need_bytes, ==, 0);
        give(take(4 * CHUNK, NULL), NULL);
        take(CHUNK, rig_stream());
        assert_ok(ebb_shutdown());
        RIG_CU(rig.driver->primary_release(0));
        RIG_CU(rig.driver->primary_retain(&rig.context, 0));
    }
    cr_assert_null(ebb_emulator_violation());
}

Test(process, a_free_tolerates_a_driver_that_has_shut_down)
{
    rig_start_emulated(EMULATOR());
    assert_ok(ebb_pool_create(0, OPTIONS(.flags = EBB_POOL_NO_THREAD), &pool));
    cu_stream stream = rig_stream();
    char *blocks[] = {take(CHUNK, stream), take(CHUNK, NULL), take(CHUNK, stream)};
    ebb_emulator_fail(NULL, 1, CU_ERR_DEINITIALIZED, true);
    assert_ok(ebb_free(pool, blocks[0], stream));
    assert_ok(ebb_free(pool, blocks[1], NULL));
    assert_ok(ebb_free_any_stream(pool, blocks[2]));
    cr_assert(ebb_emulator_disarm());
    close_pool();
}

static void assert_clean_exit(pid_t child)
{
    int status;

    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0, "the child ended with status %#x", status);
}

static uint64_t calls_at_fork;

/* Registered first, so it runs after the library's own exit handler. */
static void check_for_calls_and_leave(void)
{
    if (calls_at_fork)
        _exit(ebb_emulator_calls(NULL) + 1 != calls_at_fork);
}

static void use_in_child(char *block)
{
    ebb_stats out = {.struct_size = sizeof out};
    void *ptr;

    calls_at_fork = ebb_emulator_calls(NULL) + 1;
    const ebb_status results[] = {ebb_alloc(pool, 100, NULL, &ptr),
                                  ebb_free(pool, block, NULL),
                                  ebb_pool_trim(pool),
                                  ebb_pool_maintain(pool),
                                  ebb_pool_stats(pool, &out),
                                  ebb_free_any_stream(pool, block),
                                  ebb_use_on(pool, block, NULL)};
    for (size_t i = 0; i < COUNT_OF(results); i++)
        RIG_ASSERT(results[i] == EBB_ERR_FORKED, "call %zu gave %s", i,
                   ebb_status_name(results[i]));
    exit(0);
}

static void *keep_the_pool_busy(void *rounds)
{
    RIG_CU(rig.driver->context_push(rig.context));
    for (size_t i = 0; i < *(size_t *)rounds; i++)
        give(take((i % 9 + 1) * MIB, NULL), NULL);
    return NULL;
}

Test(process, a_forked_child_is_refused_and_its_exit_makes_no_driver_call)
{
    size_t rounds = 100000;
    pthread_t thread;

    cr_assert_eq(atexit(check_for_calls_and_leave), 0);
    assert_ok(ebb_device_pool(0, &pool));
    char *block = take_filled(CHUNK, NULL, 1);
    cr_assert_eq(pthread_create(&thread, NULL, keep_the_pool_busy, &rounds), 0);
    for (int i = 0; i < 10; i++) {
        pid_t child = fork();
        if (child == 0)
            use_in_child(block);
        assert_clean_exit(child);
    }
    pthread_join(thread, NULL);
    give_checked(block, NULL, 1);
    rig_verify();
}

static size_t thread_count(void)
{
    DIR *tasks = opendir("/proc/self/task");
    size_t count = 0;

    cr_assert_not_null(tasks);
    while (readdir(tasks))
        count++;
    closedir(tasks);
    return count;
}

Test(process, a_pool_without_a_thread_starts_none)
{
    rig_start_emulated(EMULATOR());
    size_t before = thread_count();
    assert_ok(ebb_pool_create(0, OPTIONS(.flags = EBB_POOL_NO_THREAD), &pool));
    churn(CHUNK, NULL);
    assert_size(thread_count(), ==, before);
    close_pool();
}

static void leave_everything_behind(void)
{
    start_real_time();
    cu_stream stream = rig_stream();
    RIG_OK(ebb_configure(OPTIONS(.release_delay_ms = 1)));
    RIG_OK(ebb_device_pool(0, &pool));
    take_filled(CHUNK, stream, 1);
    RIG_CU(rig.driver->capture_begin(stream, CU_MODE_GLOBAL));
    churn(CHUNK, stream);
    RIG_CU(rig.driver->graph_launch(rig_end_capture(stream), stream));
    RIG_OK(ebb_pool_create(0, OPTIONS(.release_delay_ms = 1), &pool));
    rig_delay(stream, 100 * MILLISECOND);
    churn(64 * CHUNK, stream);
    take_with(REQUEST(.bytes = 100, .scope = new_scope(0)));
    exit(0);
}

Test(exit, is_clean_with_live_blocks_graphs_pools_and_queued_work, .timeout = 120)
{
    pid_t child = fork();

    if (child == 0)
        leave_everything_behind();
    assert_clean_exit(child);
}
