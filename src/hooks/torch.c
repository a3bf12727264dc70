#include <ebballoc/scope.h>
#include <ebballoc/torch.h>

void *ebb_torch_alloc(size_t bytes, int device, ebb_stream stream)
{
    ebb_request request = {.struct_size = sizeof(request),
                           .bytes = bytes,
                           .stream = stream,
                           .alignment = 512, /* what PyTorch promises its kernels */
                           .flags = EBB_ALLOC_NO_CALLBACKS};
    ebb_pool *pool;
    void *ptr;

    if (ebb_device_pool(device, &pool) != EBB_OK ||
        ebb_pool_owner(pool, "torch", &request.owner) != EBB_OK ||
        ebb_alloc_with(pool, &request, &ptr) != EBB_OK)
        return NULL;
    return ptr;
}

void ebb_torch_free(void *ptr, size_t bytes, int device, ebb_stream stream)
{
    ebb_pool *pool = ebb_device_pool_if_any(device);

    (void)bytes;
    (void)stream;
    if (pool && ptr)
        ebb_free_any_stream(pool, ptr);
}
