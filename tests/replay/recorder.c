#include "base/size.h"
#include "replay/survey.h"

#include <criterion/criterion.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DEVICES = 2, THREADS = 4, PAIRS = 10000 };

static ebb_pool *pools[DEVICES];
static void *freed_at_exit;

static void require(bool condition)
{
    if (!condition)
        _exit(EXIT_FAILURE);
}

static void *churn(void *pool)
{
    for (size_t i = 1; i <= PAIRS; i++) {
        void *block;
        require(ebb_alloc(pool, i, NULL, &block) == EBB_OK);
        require(ebb_free(pool, block, NULL) == EBB_OK);
    }
    return NULL;
}

static void free_late(void)
{
    require(ebb_free(pools[0], freed_at_exit, NULL) == EBB_OK);
    _exit(EXIT_SUCCESS); /* past the test runner's own handlers */
}

static void run_job(const char *path)
{
    pthread_t threads[THREADS];

    setenv("EBB_TRACE", path, 1);
    setenv("EBB_DRIVER", "emulated", 1);
    setenv("EBB_EMULATED_DEVICES", "2", 1);
    require(atexit(free_late) == 0);
    for (int device = 0; device < DEVICES; device++)
        require(ebb_device_pool(device, &pools[device]) == EBB_OK);
    require(ebb_alloc(pools[0], MIB, NULL, &freed_at_exit) == EBB_OK);
    for (size_t i = 0; i < THREADS; i++)
        require(pthread_create(&threads[i], NULL, churn, pools[i % DEVICES]) == 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    exit(EXIT_FAILURE);
}

static ebb_status read_file(void *file, void *buffer, size_t capacity, size_t *got)
{
    *got = fread(buffer, 1, capacity, file);
    return EBB_OK;
}

Test(recorder, loses_nothing_from_many_threads_or_from_exit_handlers)
{
    FILE *file = tmpfile();
    struct survey survey;
    char path[64];
    int status;

    cr_assert(file);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    pid_t child = fork();
    if (child == 0)
        run_job(path);
    cr_assert(waitpid(child, &status, 0) == child && status == 0);

    cr_assert_eq(
        ebb_survey_run(&survey, (struct byte_source){read_file, file}, &(struct replay_options){0}),
        EBB_OK, "%s", ebb_last_error());
    cr_assert_eq(survey.replay.events, 2 * (THREADS * PAIRS + 1));
    for (int device = 0; device < DEVICES; device++)
        cr_assert_eq(survey.devices[device]->never_freed_blocks, 0);
    ebb_survey_close(&survey);
    (void)fclose(file);
}
