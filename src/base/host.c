#include "base/host.h"

#include "base/size.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { CACHE_LINE_PAIR = 128 };

static atomic_uint countdown;
static atomic_bool keep_failing;
static atomic_bool has_failed;

void ebb_host_fail(unsigned nth, bool persistent)
{
    has_failed = false;
    keep_failing = persistent;
    countdown = nth;
}

bool ebb_host_disarm(void)
{
    countdown = 0;
    return atomic_exchange(&has_failed, false);
}

static bool should_fail(void)
{
    if (countdown == 0 || --countdown > 0)
        return false;
    countdown = keep_failing;
    has_failed = true;
    return true;
}

void *ebb_host_alloc(size_t count, size_t size)
{
    return should_fail() ? NULL : calloc(max_size(count, 1), size);
}

void *ebb_host_alloc_lines(size_t bytes)
{
    bytes = align_up(bytes, CACHE_LINE_PAIR);
    void *memory = should_fail() ? NULL : aligned_alloc(CACHE_LINE_PAIR, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

bool ebb_host_grow(void *items, size_t *capacity, size_t wanted, size_t size)
{
    void *array;

    if (wanted <= *capacity)
        return true;
    wanted = max_size(wanted, max_size(2 * *capacity, 4));
    memcpy(&array, items, sizeof array);
    array = should_fail() ? NULL : reallocarray(array, wanted, size);
    if (!array)
        return false;
    memcpy(items, &array, sizeof array);
    *capacity = wanted;
    return true;
}

/* LeakSanitizer, if the program has it, does not look for pointers in mapped pages by itself. */
__attribute__((weak)) void __lsan_register_root_region(const void *pages, size_t bytes);
__attribute__((weak)) void __lsan_unregister_root_region(const void *pages, size_t bytes);

void *ebb_host_map(size_t bytes)
{
    if (should_fail())
        return NULL;
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    /* The tables are sparse: a huge page would be mostly waste. */
    madvise(pages, bytes, MADV_NOHUGEPAGE);
    if (__lsan_register_root_region)
        __lsan_register_root_region(pages, bytes);
    return pages;
}

void ebb_host_unmap(void *pages, size_t bytes)
{
    if (pages && __lsan_unregister_root_region)
        __lsan_unregister_root_region(pages, bytes);
    if (pages)
        munmap(pages, bytes);
}
