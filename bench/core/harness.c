#include "harness.h"

#include "process/process.h"

#include <ebballoc/sleep.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct driver *driver;
cu_context context;
struct peers peers;

void must(ebb_status status)
{
    if (status != EBB_OK) {
        (void)fprintf(stderr, "ebb-bench: %s\n", ebb_last_error());
        exit(EXIT_FAILURE);
    }
}

void must_cu(cu_result result)
{
    must(ebb_driver_status(driver, result, "a driver call"));
}

void *must_exist(void *pointer, const char *what)
{
    if (!pointer) {
        (void)fprintf(stderr, "ebb-bench: could not get %s\n", what);
        exit(EXIT_FAILURE);
    }
    return pointer;
}

void *must_allocate(size_t count, size_t size)
{
    return must_exist(calloc(count, size), "host memory");
}

void load_rmm(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);

    peers.rmm = library ? dlsym(library, "peer_pool") : NULL;
    if (!peers.rmm) {
        (void)fprintf(stderr, "ebb-bench: %s\n", dlerror());
        exit(EXIT_FAILURE);
    }
}

static void find(void *library, const char *symbol, void *function)
{
    void *address = dlsym(library, symbol);

    memcpy(function, &address, sizeof address);
}

void harness_start(void)
{
    char name[128];
    int version;

    must(ebb_process_driver(&driver));
    must_cu(driver->primary_retain(&context, 0));
    must_cu(driver->context_push(context));
    must_cu(driver->device_name(name, sizeof name, 0));
    must_cu(driver->version(&version));
    (void)fprintf(stderr, "%s, CUDA %d.%d driver\n", name, version / 1000, version % 1000 / 10);
    /* A run that is cut short keeps the rows that it has finished. */
    (void)setvbuf(stdout, NULL, _IOLBF, 0);

    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (library) {
        find(library, "cuMemAlloc_v2", &peers.alloc);
        find(library, "cuMemFree_v2", &peers.free);
        find(library, "cuMemAllocAsync", &peers.alloc_async);
        find(library, "cuMemFreeAsync", &peers.free_async);
    }
}

ebb_pool *new_pool(void)
{
    ebb_pool *pool;

    must(ebb_pool_create(0, NULL, &pool));
    return pool;
}

cu_stream new_stream(ebb_pool *long_lived_in)
{
    cu_stream stream;

    must_cu(driver->stream_create(&stream, CU_NON_BLOCKING_STREAM));
    if (long_lived_in)
        must(ebb_stream_declare_long_lived(long_lived_in, stream));
    return stream;
}

ebb_stats stats_of(ebb_pool *pool)
{
    ebb_stats stats = {.struct_size = sizeof stats};

    must(ebb_pool_stats(pool, &stats));
    return stats;
}

void fill_tag(ebb_pool *pool, const char *tag, size_t bytes, cu_stream stream)
{
    must(ebb_set_tag(pool, tag));
    for (size_t taken = 0; taken < bytes; taken += TAGGED_BLOCK_BYTES)
        must(ebb_alloc(pool, TAGGED_BLOCK_BYTES, stream, &(void *){NULL}));
    must(ebb_set_tag(pool, NULL));
}

static int by_value(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;

    return (a > b) - (a < b);
}

void sort_samples(double *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, by_value);
}

double print_spread(double *samples, size_t count)
{
    sort_samples(samples, count);
    double median = (samples[(count - 1) / 2] + samples[count / 2]) / 2;
    int decimals = (median < 100) + (median < 10);

    printf(" %.*f", decimals, median);
    if (count > 1)
        printf(" (%.*f to %.*f)", decimals, samples[0], decimals, samples[count - 1]);
    printf(" |");
    return median;
}

uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 32;
}
