#include "device.h"

namespace ebballoc
{

namespace
{

// Carries an exception of the allocator up through the C library.
thread_local std::exception_ptr *thrown = nullptr;

} // namespace

ForeignHeap::ForeignHeap(Device &device, MempoolId_t id, std::shared_ptr<CUDAAllocator> allocator,
                         bool no_split)
    : device_(device), id_(id), allocator_(std::move(allocator))
{
    auto source = sized<ebb_source>();
    source.context = this;
    source.no_split = no_split;
    source.charged_to = device.heap_of(nullptr).owner;
    source.acquire = [](void *self, size_t bytes, ebb_stream stream) -> void * {
        std::exception_ptr &error = *thrown;
        try {
            return error ? nullptr : static_cast<ForeignHeap *>(self)->acquire(bytes, stream);
        } catch (...) {
            error = std::current_exception();
            return nullptr;
        }
    };
    source.release = [](void *self, void *ptr, size_t bytes) {
        try {
            static_cast<ForeignHeap *>(self)->release(ptr, bytes);
        } catch (const std::exception &error) {
            TORCH_WARN("ebballoc: a MemPool's allocator failed to free memory: ", error.what());
        }
    };

    auto options = sized<ebb_pool_options>();
    options.limit_bytes = EBB_NO_LIMIT;
    options.release_delay_ms = EBB_NEVER;
    options.flags = EBB_POOL_NO_THREAD;
    options.source = &source;

    ebb_pool *pool = nullptr;
    check(ebb_pool_create(device.index(), &options, &pool));
    std::unique_ptr<ebb_pool, decltype(&ebb_pool_destroy)> guard(pool, ebb_pool_destroy);
    heap_ = Heap::of(pool);
    device.relieve_for(pool);
    device.list_foreign(heap_, true);
    std::ignore = guard.release();
}

ForeignHeap::~ForeignHeap()
{
    device_.list_foreign(heap_, false);
    // A pool that fails to end is never called again, so it cannot reach this object.
    if (ebb_pool_destroy(heap_.pool) != EBB_OK) {
        TORCH_WARN("ebballoc: a MemPool's memory was not given back: ", ebb_last_error());
    }
}

ebb_status ForeignHeap::allocate(const ebb_request &request, void **out) const
{
    std::exception_ptr error;
    std::exception_ptr *outer = std::exchange(thrown, &error);
    ebb_request first = request;

    // An allocator that throws is not short of memory, and the last resorts take from graphs.
    first.flags |= EBB_ALLOC_NO_CALLBACKS;
    ebb_status status = ebb_alloc_with(heap_.pool, &first, out);
    if (status == EBB_ERR_NO_MEMORY && !error && !(request.flags & EBB_ALLOC_SPARE))
        status = ebb_alloc_with(heap_.pool, &request, out);
    thrown = outer;
    if (status != EBB_OK && error)
        std::rethrow_exception(error);
    return status;
}

void *ForeignHeap::acquire(size_t bytes, cudaStream_t stream)
{
    // Or the peak of reserved would have what has just made way beside the new segment.
    device_.sample_pool();

    void *ptr = nullptr;
    {
        // cudaMalloc and its like would otherwise break a capture.
        c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
        ptr = allocator_->raw_alloc(bytes);
    }
    if (!ptr) {
        std::ignore = cudaGetLastError();
        return nullptr;
    }

    auto address = reinterpret_cast<uintptr_t>(ptr);
    {
        std::lock_guard lock(mutex_);
        segments_[address] = {next_order_++, stream, Cause::current()};
    }
    device_.note_foreign({TraceEntry::SEGMENT_ALLOC, device_.index(), address, bytes, stream, id_});
    return ptr;
}

void ForeignHeap::release(void *ptr, size_t bytes)
{
    auto address = reinterpret_cast<uintptr_t>(ptr);
    cudaStream_t stream = nullptr;
    {
        std::lock_guard lock(mutex_);
        stream = segments_.at(address).stream;
        segments_.erase(address);
    }
    device_.note_foreign({TraceEntry::SEGMENT_FREE, device_.index(), address, bytes, stream, id_});

    c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    allocator_->raw_delete(ptr);
}

void ForeignHeap::describe(SegmentInfo &segment)
{
    segment.owner_private_pool_id = id_;
    segment.is_expandable = false;
    segment.is_large = true;

    std::lock_guard lock(mutex_);
    if (auto found = segments_.find(segment.address); found != segments_.end()) {
        segment.stream = found->second.stream;
        segment.context_when_allocated = found->second.context;
        set_order(segment, found->second.order);
    }
}

} // namespace ebballoc
