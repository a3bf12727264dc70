// Allocation and free.
#include "device.h"
#include "ipc.h"
#include "regions.h"

#include <c10/core/impl/GPUTrace.h>
#include <c10/util/llvmMathExtras.h>

#include <algorithm>

namespace ebballoc
{

using c10::CachingAllocator::kMinBlockSize;
using caching::RecordContext;

namespace
{

const Context kNoStack;

char plain_mark; // the user_data of plain blocks; a foreign pool's segment has none

size_t round_up(size_t bytes, size_t step)
{
    return (bytes + step - 1) / step * step;
}

// As the default allocator rounds, so that memory_allocated agrees and kernels find their padding.
size_t block_size(size_t bytes)
{
    // The setting can change at any time, but is nearly always zeros. This is quicker than asking.
    static const std::vector<size_t> &setting = Settings::roundup_power2_divisions();
    if (C10_LIKELY(bytes <= c10::CachingAllocator::kSmallSize && setting.front() == 0))
        return round_up(bytes, kMinBlockSize);
    size_t divisions = bytes > kMinBlockSize ? Settings::roundup_power2_divisions(bytes) : 0;

    if (divisions > 1 && bytes > kMinBlockSize * divisions)
        return round_up(bytes, c10::llvm::PowerOf2Floor(bytes) / divisions);
    return round_up(bytes, kMinBlockSize);
}

// The driver may refuse every call, as in a host function. A deferred free makes none.
void free_block(ebb_pool *pool, void *ptr, cudaStream_t stream, bool stream_exists = true)
{
    if (C10_UNLIKELY(!stream_exists || ebb_free(pool, ptr, stream) != EBB_OK))
        warn_unless_freed(ebb_free_deferred(pool, ptr));
}

Block plain_block(size_t requested, size_t size, cudaStream_t stream)
{
    return {requested, size, {stream, true}, nullptr, nullptr};
}

std::optional<Block> block_of(const ebb_block_record &record)
{
    if (record.user_data == &plain_mark)
        return plain_block(record.bytes - record.unused_bytes, record.bytes, record.stream);
    return record.user_data ? std::optional(*static_cast<Block *>(record.user_data)) : std::nullopt;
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
    check(ebb_owner_set_caching(heap_.owner));
    chunk_bytes_ = sample_pool().chunk_bytes;
    set_fraction(caching::CUDAAllocatorConfig::per_process_memory_fraction());

    ebb_observer_fn observe = [](void *self, const ebb_event *event) noexcept {
        static_cast<Device *>(self)->observe(*event);
    };
    uint64_t kinds = EBB_EVENT_MAP | EBB_EVENT_UNMAP | EBB_EVENT_SLEEP | EBB_EVENT_WAKE;
    check(ebb_pool_add_observer(pool, kinds, observe, this));
    try {
        relieve_for(pool);
    } catch (...) {
        ebb_pool_remove_observer(pool, observe, this);
        throw;
    }
}

const Heap &Device::heap_of(const PrivatePool *pool) const
{
    return pool && pool->foreign ? pool->foreign->heap() : heap_;
}

// By the history, a trace tracker or PyTorch's stream sanitizer.
inline bool Device::is_watched() const
{
    return history_.wanted() || c10::impl::GPUTrace::get_trace();
}

inline void Device::report(void *ptr, int64_t change)
{
    if (C10_UNLIKELY(c10::memoryProfilingEnabled()))
        c10::reportMemoryUsageToProfiler(ptr, change, usage_.bytes(), footprint_.bytes(),
                                         {c10::kCUDA, index_});
}

// What `place` comes to for a plain block that nobody watches.
inline void *Device::allocate_plain(size_t requested, size_t size, cudaStream_t stream)
{
    Cause cause(kNoStack);
    ebb_request request = heap_.request(size, {stream, true});
    request.unused_bytes = size - requested;
    request.user_data = &plain_mark;
    void *ptr = nullptr;

    if (ebb_status status = ebb_alloc_with(heap_.pool, &request, &ptr); C10_UNLIKELY(status)) {
        auto block = std::make_unique<Block>(plain_block(requested, size, stream));
        ptr = recover(*block, status);
        return enter(ptr, std::move(block));
    }
    usage_.add(requested, size);
    report(ptr, static_cast<int64_t>(size));
    return ptr;
}

void *Device::allocate(size_t bytes, Stream stream, void *address)
{
    size_t size = block_size(bytes);
    bool routed = has_routes_.load(std::memory_order_acquire);
    if (C10_LIKELY(!routed && stream.lasting && !address && !is_watched()))
        return allocate_plain(bytes, size, stream.handle);

    Target target = routed ? route(stream) : Target{};
    Block block{bytes, size, stream, target.pool, history_.gather(RecordContext::STATE)};
    block.captured = target.captured;
    if (target.joins && block.captured && stream.lasting) {
        block.joins = target.joins;
        block.joins->free_joined(stream.handle);
    }
    return place(std::move(block), target, address);
}

ebb_status Device::request(Block &block, const Target &target, void *address, uint64_t flags,
                           void **out) const
{
    const Heap &heap = heap_of(target.pool.get());
    ebb_request request = heap.request(block.size, block.stream);

    request.unused_bytes = block.size - block.requested;
    request.user_data = &block;
    request.scope = target.scope.get();
    request.address = address;
    request.flags = flags;
    if (target.pool && target.pool->foreign)
        return target.pool->foreign->allocate(request, out);
    if (target.pool && regions::LibraryCall::is_under_way())
        request.flags |= EBB_ALLOC_UNTAGGED; // what libraries share must never sleep
    return ebb_alloc_with(heap.pool, &request, out);
}

void *Device::place(Block &&block, const Target &target, void *address)
{
    auto kept = std::make_unique<Block>(std::move(block));
    void *ptr = nullptr;
    {
        Cause cause(kept->context);
        if (ebb_status status = request(*kept, target, address, 0, &ptr))
            ptr = recover(*kept, status);
    }
    return enter(ptr, std::move(kept));
}

// The pool has `served` as the block's user_data by now.
void *Device::enter(void *ptr, std::unique_ptr<Block> served)
{
    const Block &block = *served.release();
    auto number = reinterpret_cast<uintptr_t>(ptr);

    usage_.add(block.requested, block.size);
    history_.record(
        {TraceEntry::ALLOC, index_, number, block.requested, block.stream.handle, block.pool_id()},
        block.context);
    report(ptr, static_cast<int64_t>(block.size));
    if (const auto *sanitizer = c10::impl::GPUTrace::get_trace())
        (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, number);
    return ptr;
}

bool Device::free(void *ptr)
{
    auto leave = [&](const ebb_block_record &record) {
        usage_.remove(record.bytes - record.unused_bytes, record.bytes);
        report(ptr, -static_cast<int64_t>(record.bytes));
        ipc::forget(ptr);
    };

    ebb_block_record record = heap_.record_of(ptr, /*take=*/true);
    if (C10_LIKELY(record.user_data == &plain_mark)) {
        leave(record);
        if (C10_UNLIKELY(is_watched()))
            announce_free(ptr, *block_of(record));
        free_block(heap_.pool, ptr, record.stream);
        return true;
    }

    // With the record taken, whoever has read it is done once this lock is ours.
    std::unique_lock lock(mutex_);
    if (!record.user_data)
        record = foreign_record_of(ptr, /*take=*/true);
    lock.unlock();
    std::unique_ptr<Block> block(static_cast<Block *>(record.user_data));
    if (!block)
        return false;
    leave(record);
    announce_free(ptr, *block);
    give_back(ptr, *block);
    return true;
}

// Comes before the pool can hand the address to another thread.
void Device::announce_free(void *ptr, const Block &block)
{
    auto number = reinterpret_cast<uintptr_t>(ptr);
    if (const auto *sanitizer = c10::impl::GPUTrace::get_trace())
        (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, number);

    Context context = history_.gather(RecordContext::ALL);
    for (auto action : {TraceEntry::FREE_REQUESTED, TraceEntry::FREE_COMPLETED})
        history_.record(
            {action, index_, number, block.requested, block.stream.handle, block.pool_id()},
            context ? context : block.context);
}

void Device::give_back(void *ptr, Block &block)
{
    const Heap &heap = heap_of(block.pool.get());
    cudaStream_t stream = block.stream.handle;

    // A graph's results are read on the stream that replays it, which nobody records.
    if (block.captured) {
        Stream reader = current_stream();
        if (reader.lasting && reader.handle != stream && !reader.capturing())
            warn_unless_freed(ebb_use_on(heap.pool, ptr, reader.handle));
    }
    // A tensor that another stream allocated during this thread's capture may be part of it.
    if (!block.captured && has_routes_ && current_stream().capturing())
        warn_unless_freed(ebb_note_capture(index_, current_stream().handle));
    if (block.joins && block.joins->take_free(ptr))
        return;
    // An external stream is known to exist, and to be the same one, only while it is current.
    bool exists = block.stream.lasting ||
                  (stream != cudaStreamPerThread && stream == current_stream().handle);
    free_block(heap.pool, ptr, stream, exists);
}

void Device::list_foreign(const Heap &heap, bool exists)
{
    std::lock_guard lock(mutex_);
    if (exists)
        foreign_heaps_.push_back(&heap);
    else
        foreign_heaps_.erase(std::find(foreign_heaps_.begin(), foreign_heaps_.end(), &heap));
}

ebb_block_record Device::foreign_record_of(const void *ptr, bool take) const
{
    for (const Heap *heap : foreign_heaps_)
        if (ebb_block_record record = heap->record_of(ptr, take); record.user_data)
            return record;
    return {};
}

std::optional<Block> Device::find(const void *ptr)
{
    if (!ptr)
        return std::nullopt;
    std::lock_guard lock(mutex_);
    std::optional<Block> block = find_in(heap_, ptr);
    return block ? block : block_of(foreign_record_of(ptr, /*take=*/false));
}

std::optional<Block> Device::find_in(const Heap &heap, const void *ptr)
{
    return block_of(heap.record_of(ptr, /*take=*/false));
}

void Device::record_stream(void *ptr, c10::cuda::CUDAStream stream)
{
    std::optional<Block> block = find(ptr);
    TORCH_CHECK(block, "invalid device pointer: ", ptr);
    const Heap &heap = heap_of(block->pool.get());

    if (stream.device_index() != index_) {
        check(ebb_use_on_peer(heap.pool, ptr, stream.device_index(), stream.stream()));
    } else if (stream.stream() != block->stream.handle) {
        Stream user = Stream::of(stream);
        heap.introduce(user);
        if (!block->joins || !user.lasting ||
            !block->joins->take_use(heap.pool, ptr, block->stream.handle, user.handle))
            check(ebb_use_on(heap.pool, ptr, user.handle));
    }
}

void Device::enable_peer(c10::DeviceIndex peer) const
{
    check(ebb_pool_enable_peer(heap_.pool, peer));
}

} // namespace ebballoc
