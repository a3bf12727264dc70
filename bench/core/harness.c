#include "harness.h"

#include "process/process.h"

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

void *must_allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (!memory) {
        perror("ebb-bench");
        exit(EXIT_FAILURE);
    }
    return memory;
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
    printf("%s, CUDA %d.%d driver. Median (range) of %d repeats.\n", name, version / 1000,
           version % 1000 / 10, REPEATS);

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
    int decimals = samples[count / 2] < 100;
    printf(" %.*f (%.*f to %.*f) |", decimals, samples[count / 2], decimals, samples[0], decimals,
           samples[count - 1]);
    return samples[count / 2];
}

uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 32;
}
