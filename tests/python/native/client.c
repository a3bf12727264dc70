/* A C library that uses the process's pool. */
#include <ebballoc/ebballoc.h>

void *client_allocate(size_t bytes);

void *client_allocate(size_t bytes)
{
    ebb_pool *pool;
    void *ptr;

    if (ebb_device_pool(0, &pool) != EBB_OK || ebb_alloc(pool, bytes, NULL, &ptr) != EBB_OK)
        return NULL;
    return ptr;
}
