// RMM's pool as a peer for ebb-bench. bench/builds.py compiles it against the librmm wheel.
#include "peer_pool.h"

#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include <cstdio>
#include <exception>

namespace
{

using Pool = rmm::mr::pool_memory_resource;

template <typename Call>
void *or_null(Call call)
{
    try {
        return call();
    } catch (const std::exception &error) {
        std::fprintf(stderr, "RMM: %s\n", error.what());
        return nullptr;
    }
}

cuda::stream_ref stream_of(void *handle)
{
    return cuda::stream_ref(static_cast<cudaStream_t>(handle));
}

void *create(size_t initial_bytes)
{
    return or_null([&] { return new Pool(rmm::mr::cuda_memory_resource(), initial_bytes); });
}

void destroy(void *pool)
{
    delete static_cast<Pool *>(pool);
}

void *take(void *pool, size_t bytes, void *stream)
{
    return or_null([&] {
        return static_cast<Pool *>(pool)->allocate(stream_of(stream), bytes,
                                                   rmm::CUDA_ALLOCATION_ALIGNMENT);
    });
}

void give(void *pool, void *ptr, size_t bytes, void *stream)
{
    static_cast<Pool *>(pool)->deallocate(stream_of(stream), ptr, bytes,
                                          rmm::CUDA_ALLOCATION_ALIGNMENT);
}

} // namespace

extern "C" const struct peer_pool peer_pool = {create, destroy, take, give};
