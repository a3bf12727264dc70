// An ebballoc pool as PyTorch uses it.
#pragma once

#include "compat.h"

#include <ebballoc/caching.h>
#include <ebballoc/inspect.h>
#include <ebballoc/scope.h>

#include <atomic>
#include <optional>
#include <vector>

namespace ebballoc
{

inline void check(ebb_status status)
{
    TORCH_CHECK(status == EBB_OK, "ebballoc: ", ebb_last_error());
}

inline void warn_unless_freed(ebb_status status)
{
    // A deleter must not throw.
    if (status == EBB_OK)
        return;
    TORCH_WARN_ONCE("ebballoc: a block could not be freed: ", ebb_last_error());
}

// A struct of the C API, zeroed and with its size filled in.
template <typename Struct>
Struct sized()
{
    Struct value{};
    value.struct_size = sizeof(value);
    return value;
}

struct Stream {
    cudaStream_t handle = nullptr;
    bool lasting = true; // PyTorch never destroys its own streams; an external one may go any time

    static Stream of(c10::cuda::CUDAStream stream)
    {
        cudaStream_t handle = stream.stream();
        // The id of an external stream is its handle.
        return {handle, !handle || stream.id() != reinterpret_cast<c10::StreamId>(handle)};
    }

    bool capturing() const
    {
        cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
        if (handle && cudaStreamIsCapturing(handle, &status) != cudaSuccess)
            std::ignore = cudaGetLastError();
        return status != cudaStreamCaptureStatusNone;
    }

    std::optional<uint64_t> capture_id() const
    {
        cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
        unsigned long long id = 0;
        if (handle && cudaStreamGetCaptureInfo(handle, &status, &id) != cudaSuccess)
            std::ignore = cudaGetLastError();
        return status == cudaStreamCaptureStatusActive ? std::optional<uint64_t>(id) : std::nullopt;
    }
};

struct Heap {
    static constexpr const char *kOwner = "torch";

    static inline thread_local cudaStream_t likely_stream = nullptr; // of its next free

    ebb_pool *pool = nullptr;
    ebb_owner *owner = nullptr;
    uint64_t serial = 0; // a later pool may get the address

    static bool is_its_owner(const char *name) { return name && std::string_view(name) == kOwner; }

    static Heap of(ebb_pool *pool)
    {
        static std::atomic<uint64_t> count{0};
        Heap heap{pool, nullptr, ++count};
        check(ebb_pool_owner(pool, kOwner, &heap.owner));
        return heap;
    }

    // Makes frees on one of PyTorch's own streams cheap.
    void introduce(Stream stream) const
    {
        thread_local std::pair<uint64_t, cudaStream_t> latest;

        if (!stream.handle || !stream.lasting || latest == std::pair(serial, stream.handle))
            return;
        check(ebb_stream_declare_long_lived(pool, stream.handle));
        latest = {serial, stream.handle};
    }

    ebb_request request(size_t bytes, Stream stream) const
    {
        introduce(stream);
        likely_stream = stream.handle;
        auto request = sized<ebb_request>();
        request.bytes = bytes;
        request.stream = stream.handle;
        request.alignment = c10::CachingAllocator::kMinBlockSize;
        request.owner = owner;
        return request;
    }

    std::vector<ebb_block_info> walk(uint64_t scope_id = 0) const
    {
        std::vector<ebb_block_info> blocks;
        auto keep = [](void *list, const ebb_block_info *block) {
            try {
                static_cast<decltype(blocks) *>(list)->push_back(*block);
                return true;
            } catch (const std::bad_alloc &) {
                return false;
            }
        };
        check(ebb_pool_walk_scope(pool, scope_id, keep, &blocks));
        return blocks;
    }

    // Its user_data is null unless PyTorch has a block that starts there. `take` makes it so.
    ebb_block_record record_of(const void *ptr, bool take) const
    {
        auto record = sized<ebb_block_record>();
        check((take ? ebb_owner_take_record : ebb_owner_read_record)(owner, ptr, likely_stream,
                                                                     &record));
        return record;
    }
};

} // namespace ebballoc
