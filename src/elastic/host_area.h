/* Host addresses for a sleeping tag's contents. They outlast the sleep while a view has them. */
#ifndef EBB_ELASTIC_HOST_AREA_H
#define EBB_ELASTIC_HOST_AREA_H

#include <ebballoc/sleep.h>

#include <stdatomic.h>
#include <sys/types.h>

/* A view is a reference to the area. */
typedef struct ebb_host_view {
    atomic_size_t references;
    char *base; /* aligned to a huge page */
    size_t capacity;
    void *mapping;
    pid_t process;
} host_area;

/* Reserves addresses only. ebb_host_view_close gives up the one reference. */
ebb_status ebb_host_area_create(size_t capacity, host_area **out);

/* Makes the first `bytes` usable, and gives the pages beyond them back. */
ebb_status ebb_host_area_resize(host_area *area, size_t bytes);

/* Gives back the pages of a range, and one reference. */
void ebb_host_area_release(host_area *area, char *start, size_t bytes);

#endif
