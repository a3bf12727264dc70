// The memory of a MemPool that was given an allocator: NCCL's, symmetric memory's or the user's.
#pragma once

#include "heap.h"
#include "history.h"

namespace ebballoc
{

class Device;

// A private ebballoc pool that carves up what the allocator gives. Destroy it with no lock held.
class ForeignHeap
{
public:
    ForeignHeap(Device &device, MempoolId_t id, std::shared_ptr<CUDAAllocator> allocator,
                bool no_split);
    ForeignHeap(const ForeignHeap &) = delete;
    ForeignHeap &operator=(const ForeignHeap &) = delete;
    ~ForeignHeap();

    const Heap &heap() const { return heap_; }

    // As ebb_alloc_with, but throws what the allocator threw.
    ebb_status allocate(const ebb_request &request, void **out) const;

    // Adds what is known of the acquisition that starts at the segment's address.
    void describe(SegmentInfo &segment);

private:
    struct Segment {
        int32_t order;
        cudaStream_t stream;
        Context context;
    };

    void *acquire(size_t bytes, cudaStream_t stream);
    void release(void *ptr, size_t bytes);

    Device &device_;
    MempoolId_t id_;
    std::shared_ptr<CUDAAllocator> allocator_;
    Heap heap_;

    std::mutex mutex_;
    std::map<uintptr_t, Segment> segments_;
    int32_t next_order_ = 0;
};

} // namespace ebballoc
