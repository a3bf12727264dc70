#include "elastic/host_area.h"

#include "base/host.h"
#include "elastic/prefault.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

ebb_status ebb_host_area_create(size_t capacity, host_area **out)
{
    host_area *area = ebb_host_alloc(1, sizeof *area);

    if (!area)
        return ebb_fail_host();
    area->mapping = mmap(NULL, capacity + HUGE_PAGE_BYTES, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (area->mapping == MAP_FAILED) {
        free(area);
        return ebb_fail_host();
    }
    area->references = 1;
    area->base = (char *)align_up((uintptr_t)area->mapping, HUGE_PAGE_BYTES);
    area->capacity = capacity;
    area->process = getpid();
    madvise(area->base, capacity, MADV_HUGEPAGE);
    /* A fork would copy every pinned page at once. */
    madvise(area->base, capacity, MADV_DONTFORK);
    *out = area;
    return EBB_OK;
}

ebb_status ebb_host_area_resize(host_area *area, size_t bytes)
{
    madvise(area->base + bytes, area->capacity - bytes, MADV_DONTNEED);
    return mprotect(area->base, bytes, PROT_READ | PROT_WRITE) == 0 ? EBB_OK : ebb_fail_host();
}

void ebb_host_area_release(host_area *area, char *start, size_t bytes)
{
    madvise(start, bytes, MADV_DONTNEED);
    ebb_host_view_close(area);
}

void ebb_host_view_close(ebb_host_view *view)
{
    if (!view || --view->references)
        return;
    /* A forked child may have something else at these addresses. */
    if (view->process == getpid())
        munmap(view->mapping, view->capacity + HUGE_PAGE_BYTES);
    free(view);
}
