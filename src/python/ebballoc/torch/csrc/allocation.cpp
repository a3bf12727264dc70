// Allocation and free.
#include "device.h"
#include "ipc.h"

#include <c10/core/impl/GPUTrace.h>
#include <c10/util/llvmMathExtras.h>

namespace ebballoc
{

using c10::CachingAllocator::kMinBlockSize;
using caching::RecordContext;

namespace
{

size_t round_up(size_t bytes, size_t step)
{
    return (bytes + step - 1) / step * step;
}

// As the default allocator rounds, so that memory_allocated agrees and kernels find their padding.
size_t block_size(size_t bytes)
{
    size_t divisions = bytes > kMinBlockSize ? Settings::roundup_power2_divisions(bytes) : 0;

    if (divisions > 1 && bytes > kMinBlockSize * divisions)
        return round_up(bytes, c10::llvm::PowerOf2Floor(bytes) / divisions);
    return round_up(bytes, kMinBlockSize);
}

void warn_unless_freed(ebb_status status)
{
    // A deleter must not throw.
    if (status == EBB_OK)
        return;
    TORCH_WARN_ONCE("ebballoc: a block could not be freed: ", ebb_last_error());
}

} // namespace

Device::Device(c10::DeviceIndex index, History &history, OomObservers &observers)
    : index_(index), history_(history), observers_(observers)
{
    ebb_pool *pool = nullptr;
    size_t free_bytes = 0;

    check(ebb_device_pool(index, &pool));
    check(ebb_pool_device_memory(pool, &free_bytes, &capacity_));
    heap_ = Heap::of(pool);
    chunk_bytes_ = sample_pool().chunk_bytes;
    set_fraction(caching::CUDAAllocatorConfig::per_process_memory_fraction());

    ebb_observer_fn observe = [](void *self, const ebb_event *event) noexcept {
        static_cast<Device *>(self)->note_mapping(*event);
    };
    ebb_pressure_fn relieve = [](void *self, ebb_pool * /*pool*/, size_t /*bytes*/) {
        try {
            static_cast<Device *>(self)->relieve();
        } catch (const std::exception &error) {
            TORCH_WARN("ebballoc: a callback failed to free memory: ", error.what());
        }
    };
    check(ebb_pool_add_observer(pool, EBB_EVENT_MAP | EBB_EVENT_UNMAP, observe, this));
    if (ebb_status status = ebb_pool_add_pressure_callback(pool, relieve, this)) {
        ebb_pool_remove_observer(pool, observe, this);
        check(status);
    }
}

const Heap &Device::heap_of(const PrivatePool *pool) const
{
    return pool && pool->foreign ? pool->foreign->heap() : heap_;
}

void *Device::allocate(size_t bytes, Stream stream, void *address)
{
    if (has_deferred_.load(std::memory_order_relaxed))
        free_deferred();
    Target target = has_routes_.load(std::memory_order_acquire) ? route(stream.handle) : Target{};
    Block block{bytes, block_size(bytes), stream, target.pool,
                history_.gather(RecordContext::STATE)};

    block.captured = target.pool && stream.capturing();
    return place(std::move(block), target, address);
}

ebb_status Device::request(const Block &block, const Target &target, void *address, bool may_grow,
                           void **out) const
{
    const Heap &heap = heap_of(target.pool.get());
    auto request = sized<ebb_request>();

    request.bytes = block.size;
    request.stream = block.stream.handle;
    request.alignment = kMinBlockSize;
    request.owner = heap.owner;
    request.scope = target.scope.get();
    request.address = address;
    heap.introduce(block.stream);
    if (target.pool && target.pool->foreign)
        return target.pool->foreign->allocate(request, may_grow, out);
    return ebb_alloc_with(heap.pool, &request, out);
}

void *Device::place(Block &&block, const Target &target, void *address)
{
    void *ptr = nullptr;
    {
        Cause cause(block.context);
        if (ebb_status status = request(block, target, address, true, &ptr))
            ptr = recover(block, target, address, status);
    }

    auto number = reinterpret_cast<uintptr_t>(ptr);
    if (history_.wanted())
        history_.record({TraceEntry::ALLOC, index_, number, block.requested, block.stream.handle,
                         block.pool_id()},
                        block.context);

    auto size = static_cast<int64_t>(block.size);
    size_t allocated = 0;
    {
        std::lock_guard lock(mutex_);
        usage_.add(block.requested, block.size);
        allocated = usage_.bytes();
        blocks_.emplace(ptr, std::move(block));
    }
    c10::reportMemoryUsageToProfiler(ptr, size, allocated, footprint_.bytes(),
                                     {c10::kCUDA, index_});
    if (const auto *sanitizer = c10::impl::GPUTrace::get_trace())
        (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, number);
    return ptr;
}

bool Device::free(void *ptr)
{
    Block block;
    size_t allocated = 0;
    {
        std::lock_guard lock(mutex_);
        auto found = blocks_.find(ptr);
        if (found == blocks_.end())
            return false;
        block = std::move(found->second);
        blocks_.erase(found);
        usage_.remove(block.requested, block.size);
        allocated = usage_.bytes();
    }

    // All of this comes before the pool can hand the address to another thread.
    auto number = reinterpret_cast<uintptr_t>(ptr);
    if (const auto *sanitizer = c10::impl::GPUTrace::get_trace())
        (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, number);
    if (history_.wanted()) {
        Context context = history_.gather(RecordContext::ALL);
        for (auto action : {TraceEntry::FREE_REQUESTED, TraceEntry::FREE_COMPLETED})
            history_.record(
                {action, index_, number, block.requested, block.stream.handle, block.pool_id()},
                context ? context : block.context);
    }
    c10::reportMemoryUsageToProfiler(ptr, -static_cast<int64_t>(block.size), allocated,
                                     footprint_.bytes(), {c10::kCUDA, index_});
    ipc::forget(ptr);
    give_back(ptr, block);
    return true;
}

void Device::give_back(void *ptr, Block &block)
{
    const Heap &heap = heap_of(block.pool.get());
    cudaStream_t stream = block.stream.handle;

    // A graph's results are read on the stream that replays it, which nobody records.
    if (block.captured && !has_routes_) {
        Stream reader = current_stream();
        if (reader.lasting && reader.handle != stream && !reader.capturing())
            warn_unless_freed(ebb_use_on(heap.pool, ptr, reader.handle));
    }
    // An external stream is known to exist, and to be the same one, only while it is current.
    if (block.stream.lasting ||
        (stream != cudaStreamPerThread && stream == current_stream().handle)) {
        warn_unless_freed(ebb_free(heap.pool, ptr, stream));
        return;
    }
    {
        std::lock_guard lock(mutex_);
        deferred_.push_back({ptr, std::move(block.pool)});
        has_deferred_ = true;
    }
    free_deferred();
}

// A free behind every stream breaks captures, and each of PyTorch's has a route while it lasts.
void Device::free_deferred()
{
    std::lock_guard lock(mutex_);
    if (!routes_.empty())
        return;
    for (const auto &[ptr, pool] : deferred_)
        warn_unless_freed(ebb_free_any_stream(heap_of(pool.get()).pool, ptr));
    deferred_.clear();
    has_deferred_ = false;
}

std::optional<Block> Device::find(const void *ptr)
{
    std::lock_guard lock(mutex_);
    auto found = blocks_.find(ptr);
    return found == blocks_.end() ? std::nullopt : std::optional(found->second);
}

void Device::record_stream(void *ptr, c10::cuda::CUDAStream stream)
{
    std::optional<Block> block = find(ptr);
    TORCH_CHECK(block, "invalid device pointer: ", ptr);
    const Heap &heap = heap_of(block->pool.get());

    if (stream.device_index() != index_) {
        check(ebb_use_on_peer(heap.pool, ptr, stream.device_index(), stream.stream()));
    } else if (stream.stream() != block->stream.handle) {
        heap.introduce(Stream::of(stream));
        check(ebb_use_on(heap.pool, ptr, stream.stream()));
    }
}

void Device::enable_peer(c10::DeviceIndex peer) const
{
    check(ebb_pool_enable_peer(heap_.pool, peer));
}

} // namespace ebballoc
