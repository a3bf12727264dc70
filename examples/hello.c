/*
 * Allocates, frees and trims. After `meson install`:
 *   cc hello.c $(pkg-config --cflags --libs ebballoc) -o hello
 * Without a GPU, run it with EBB_DRIVER=emulated.
 */
#include <ebballoc/ebballoc.h>
#include <ebballoc/inspect.h>

#include <stdio.h>
#include <stdlib.h>

static void check(ebb_status status)
{
    if (status != EBB_OK) {
        fprintf(stderr, "%s: %s\n", ebb_status_name(status), ebb_last_error());
        exit(EXIT_FAILURE);
    }
}

static size_t report(ebb_pool *pool, const char *moment)
{
    ebb_stats stats = {.struct_size = sizeof stats};

    check(ebb_pool_stats(pool, &stats));
    printf("%-16s live %3zu MiB, held %3zu MiB\n", moment, stats.live_bytes >> 20,
           stats.held_bytes >> 20);
    return stats.held_bytes;
}

int main(void)
{
    ebb_stream stream = NULL; /* any cudaStream_t or CUstream */
    ebb_pool *pool;
    void *block;

    check(ebb_device_pool(0, &pool));
    check(ebb_alloc(pool, 100 << 20, stream, &block));
    report(pool, "allocated:");

    /* Kernels launched on the stream here may still be running at the free. */
    check(ebb_free(pool, block, stream));
    report(pool, "freed:");

    check(ebb_pool_trim(pool));
    return report(pool, "trimmed:") == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
