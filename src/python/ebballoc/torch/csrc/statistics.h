// The figures behind torch.cuda.memory_stats.
#pragma once

#include "usage.h"

#include <mutex>

namespace ebballoc
{

// What PyTorch calls reserved: what it can use of the pool, and the segments of foreign allocators.
// The pool's observer calls it, so it takes no lock but its own and never calls the pool.
class Footprint
{
public:
    size_t bytes() const { return total_.load(std::memory_order_relaxed); }

    void name_scope(uint64_t scope, MempoolId_t pool);
    void forget_scope(uint64_t scope);
    MempoolId_t pool_of(uint64_t scope);

    // Takes in a map or an unmap.
    void note(const ebb_event &event, size_t usable);
    void sample(const ebb_stats &stats, size_t usable);

    // `owner` is that of the block of our own pool that the segment lies in, or null.
    void add_foreign(MempoolId_t pool, size_t bytes, const char *owner);
    void remove_foreign(MempoolId_t pool, size_t bytes, const char *owner);

    void copy_to(DeviceStats &stats);
    void reset_peaks();
    void reset_totals();

private:
    struct Scope {
        MempoolId_t pool;
        size_t mapped = 0;
    };

    void update_reserved();
    template <typename Visit>
    void each_array(Visit visit);

    std::atomic<size_t> total_{0};
    std::mutex mutex_;
    size_t usable_ = 0;
    size_t small_ = 0;
    size_t foreign_ = 0;
    size_t twice_ = 0;     // foreign segments that are among the usable bytes too
    uint64_t creates_ = 0; // the pool's counts when last sampled
    uint64_t releases_ = 0;
    int64_t acquired_ = 0;
    int64_t released_ = 0;
    StatArray reserved_;
    StatArray segments_;
    std::map<MempoolId_t, StatArray> by_pool_;
    std::map<uint64_t, Scope> scopes_;
};

} // namespace ebballoc
