// PyTorch's live blocks on one device: their count, their bytes and their requested bytes.
//
// Each thread counts in a shard of its own, and yet the peaks are exact. A shard has a *ceiling*
// for each figure, and the ceilings add up to no more than its peak. An allocation that passes a
// ceiling borrows room from the other shards, one at a time. Only if they have too little can it
// have set a peak. Then it *settles*: it stops all shards, and sums them.
#pragma once

#include "heap.h"
#include "lock.h"

#include <algorithm>
#include <mutex>

namespace ebballoc
{

constexpr size_t kAll = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
constexpr size_t kSmall = static_cast<size_t>(c10::CachingAllocator::StatType::SMALL_POOL);
constexpr size_t kLarge = static_cast<size_t>(c10::CachingAllocator::StatType::LARGE_POOL);

class Usage
{
public:
    void add(size_t requested, size_t size)
    {
        size_t kind = kind_of(size);
        Shard &shard = own_shard();

        std::unique_lock lock(shard.lock);
        bool fits = shard.tallies[kBlocks].add(kind, 1);
        fits &= shard.tallies[kBytes].add(kind, size);
        fits &= shard.tallies[kRequested].add(kind, requested);
        lock.unlock();
        if (C10_UNLIKELY(!fits))
            find_room(shard, kind);
    }

    void remove(size_t requested, size_t size)
    {
        size_t kind = kind_of(size);
        Shard &shard = own_shard();

        std::lock_guard lock(shard.lock);
        shard.tallies[kBlocks].removed[kind] += 1;
        shard.tallies[kBytes].removed[kind] += static_cast<int64_t>(size);
        shard.tallies[kRequested].removed[kind] += static_cast<int64_t>(requested);
    }

    size_t bytes();

    // A block's sleep counts like a free of its bytes, and its wake like an allocation.
    void note(const ebb_event &event);

    void copy_to(DeviceStats &stats);
    void reset_peaks();
    void reset_totals();

    void count_retry() { retries_++; }
    void count_failure() { failures_++; }

private:
    static constexpr size_t kRows = std::tuple_size_v<StatArray>;
    static constexpr unsigned kShards = 16; // further threads share them

    enum Quantity : uint8_t { kBlocks, kBytes, kRequested, kQuantities };
    using ByRow = std::array<int64_t, kRows>;

    // A thread that frees what others allocate counts below zero.
    struct Tally {
        ByRow added{};
        ByRow removed{};
        ByRow asleep{};
        ByRow ceiling{};

        int64_t of(size_t kind) const { return added[kind] - removed[kind] - asleep[kind]; }
        int64_t current(size_t row) const
        {
            return row == kAll ? of(kSmall) + of(kLarge) : of(row);
        }

        // Of a sum. A block that is freed in its sleep is subtracted twice until its wake is noted.
        int64_t shown(size_t row) const
        {
            return row == kAll ? shown(kSmall) + shown(kLarge) : std::max<int64_t>(of(row), 0);
        }

        int64_t room(size_t row) const { return ceiling[row] - current(row); }

        bool fits(size_t kind) const { return room(kind) >= 0 && room(kAll) >= 0; }

        // False if that passes a ceiling.
        bool add(size_t kind, size_t amount)
        {
            added[kind] += static_cast<int64_t>(amount);
            return fits(kind);
        }
    };

    struct alignas(128) Shard {
        BriefLock lock;
        std::array<Tally, kQuantities> tallies;
        std::atomic<size_t> last_lender{0};

        bool borrow(Shard &lender, size_t kind);
    };

    class AllShards;

    static size_t kind_of(size_t size)
    {
        return size <= c10::CachingAllocator::kSmallSize ? kSmall : kLarge;
    }

    Shard &own_shard()
    {
        if (C10_UNLIKELY(!thread_number_))
            thread_number_ = ++thread_count_;
        return shards_[(thread_number_ - 1) % kShards];
    }

    static size_t shards_in_use() { return std::clamp<uint64_t>(thread_count_, 1, kShards); }

    void find_room(Shard &own, size_t kind);
    void settle(const AllShards &shards, Shard &heir);

    static inline std::atomic<uint64_t> thread_count_{0};
    static inline thread_local uint64_t thread_number_ = 0;

    std::array<Shard, kShards> shards_;
    std::atomic<int64_t> retries_{0};
    std::atomic<int64_t> failures_{0};

    // These need the first shard's lock.
    std::array<ByRow, kQuantities> peaks_{};
    std::array<Tally, kQuantities> at_reset_{}; // the sums when the totals were reset
};

} // namespace ebballoc
