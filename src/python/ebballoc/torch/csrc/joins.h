// graph_capture_record_stream_reuse: a block that a capture has used on further streams serves its
// own stream again once that has joined them.
//
// The pool does not see joins, so it would keep such a block for the rest of the capture. This
// holds back the marks and the free, and drops the marks if the graph shows that they are not
// needed.
#pragma once

#include "heap.h"

#include <mutex>
#include <unordered_map>
#include <unordered_set>

namespace ebballoc
{

// For the blocks of one capture. Its lock is never taken under the device's.
class Joins
{
public:
    // These two return false if the caller has to tell the pool itself.
    bool take_use(ebb_pool *pool, void *ptr, cudaStream_t own, cudaStream_t branch);
    bool take_free(void *ptr);

    // Frees the stream's blocks that all its further work comes after.
    void free_joined(cudaStream_t stream);

    // Tells the pool all that was held back, and takes no more.
    void close();

private:
    struct Held {
        ebb_pool *pool;
        void *ptr;
        cudaStream_t own;
        std::vector<cudaStream_t> branches;
        std::vector<cudaGraphNode_t> last_uses; // where the branches stood at the free

        void mark() const;
    };

    struct Lane {
        std::vector<Held> freed;
        std::unordered_set<cudaGraphNode_t> behind; // nodes that the stream has waited for
    };

    std::mutex mutex_;
    bool closed_ = false;
    std::unordered_map<void *, Held> live_;
    std::unordered_map<cudaStream_t, Lane> lanes_;
};

} // namespace ebballoc
