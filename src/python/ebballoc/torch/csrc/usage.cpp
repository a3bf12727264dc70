#include "usage.h"

#include <algorithm>

namespace ebballoc
{

// Holds the locks of the shards that are in use. One that comes into use meanwhile has ceilings of
// zero, and so waits here before its first allocation returns.
class Usage::AllShards
{
public:
    explicit AllShards(Usage &usage) : begin_(usage.shards_.data())
    {
        begin_->lock.lock();
        end_ = begin_ + std::clamp<uint64_t>(thread_count_, 1, kShards);
        std::for_each(begin_ + 1, end_, [](Shard &shard) { shard.lock.lock(); });
    }

    AllShards(const AllShards &) = delete;
    AllShards &operator=(const AllShards &) = delete;

    ~AllShards()
    {
        for (Shard &shard : *this)
            shard.lock.unlock();
    }

    Shard *begin() const { return begin_; }
    Shard *end() const { return end_; }

    Tally sum(Quantity quantity) const
    {
        Tally sum;
        for (const Shard &shard : *this) {
            for (size_t kind : {kSmall, kLarge}) {
                sum.added[kind] += shard.tallies[quantity].added[kind];
                sum.removed[kind] += shard.tallies[quantity].removed[kind];
            }
        }
        return sum;
    }

    bool is_over_ceiling(Quantity quantity, size_t row) const
    {
        return std::any_of(begin_, end_, [&](const Shard &shard) {
            return shard.tallies[quantity].current(row) > shard.tallies[quantity].ceiling[row];
        });
    }

    // Each keeps its slack if there is room for all, and those that have allocated lately share the
    // rest. With sleeping bytes the room can be negative, and then none may allocate unseen until
    // it has freed that much itself.
    void deal_out(Quantity quantity, size_t row, int64_t room) const
    {
        auto is_active = [](const Shard &shard) {
            return shard.added_blocks() != shard.settled_blocks;
        };
        int64_t active = std::count_if(begin_, end_, is_active);
        int64_t all_slack = 0;
        for (const Shard &shard : *this)
            all_slack += slack_of(shard, quantity, row);
        bool keeps_slack = all_slack <= room;

        room -= keeps_slack ? all_slack : 0;
        for (Shard &shard : *this) {
            Tally &tally = shard.tallies[quantity];
            int64_t part = std::min<int64_t>(room, 0);
            if (room > 0 && is_active(shard)) {
                part = room / active--;
                room -= part;
            }
            part += keeps_slack ? slack_of(shard, quantity, row) : 0;
            tally.ceiling[row] = tally.current(row) + part;
        }
    }

private:
    static int64_t slack_of(const Shard &shard, Quantity quantity, size_t row)
    {
        const Tally &tally = shard.tallies[quantity];
        return std::clamp<int64_t>(tally.ceiling[row] - tally.current(row), 0,
                                   quantity == kBlocks ? kSlackBlocks : kSlackBytes);
    }

    Shard *begin_;
    Shard *end_;
};

// A block that is freed in its sleep leaves the two counts one after the other.
int64_t Usage::awake(Quantity quantity, const Tally &sum, size_t row) const
{
    auto of = [&](size_t kind) {
        int64_t asleep = quantity == kBytes ? asleep_bytes_[kind].load() : 0;
        return std::max<int64_t>(sum.of(kind) - asleep, 0);
    };
    return row == kAll ? of(kSmall) + of(kLarge) : of(row);
}

void Usage::settle()
{
    AllShards shards(*this);

    for (Quantity quantity : {kBlocks, kBytes, kRequested}) {
        Tally sum = shards.sum(quantity);
        for (size_t row : {kAll, kSmall, kLarge}) {
            if (!shards.is_over_ceiling(quantity, row))
                continue;
            int64_t &peak = peaks_[quantity][row];
            peak = std::max(peak, awake(quantity, sum, row));
            shards.deal_out(quantity, row, peak - sum.current(row));
        }
    }
    for (Shard &shard : shards)
        shard.settled_blocks = shard.added_blocks();
}

size_t Usage::bytes()
{
    return AllShards(*this).sum(kBytes).current(kAll);
}

void Usage::note(const ebb_event &event)
{
    auto bytes = static_cast<int64_t>(event.bytes);
    if (Heap::is_its_owner(event.owner))
        asleep_bytes_[kind_of(event.bytes)] += event.kind == EBB_EVENT_SLEEP ? bytes : -bytes;
}

void Usage::copy_to(DeviceStats &stats)
{
    AllShards shards(*this);
    auto figures = [&](Quantity quantity) {
        Tally sum = shards.sum(quantity);
        StatArray array;

        for (size_t row : {kAll, kSmall, kLarge}) {
            array[row].current = awake(quantity, sum, row);
            array[row].peak = std::max(peaks_[quantity][row], array[row].current); // after a wake
            peaks_[quantity][row] = array[row].peak;
        }
        for (size_t kind : {kSmall, kLarge}) {
            for (size_t row : {kind, kAll}) {
                array[row].allocated += sum.added[kind] - at_reset_[quantity].added[kind];
                array[row].freed += sum.removed[kind] - at_reset_[quantity].removed[kind];
            }
        }
        return array;
    };

    // A freed block goes straight back to the pool, so it is never active without being allocated.
    stats.allocation = stats.active = figures(kBlocks);
    stats.allocated_bytes = stats.active_bytes = figures(kBytes);
    stats.requested_bytes = figures(kRequested);
    stats.num_alloc_retries = retries_;
    stats.num_ooms = failures_;
}

void Usage::reset_peaks()
{
    AllShards shards(*this);

    for (Quantity quantity : {kBlocks, kBytes, kRequested}) {
        Tally sum = shards.sum(quantity);
        for (size_t row : {kAll, kSmall, kLarge}) {
            peaks_[quantity][row] = awake(quantity, sum, row);
            shards.deal_out(quantity, row, peaks_[quantity][row] - sum.current(row));
        }
    }
}

void Usage::reset_totals()
{
    AllShards shards(*this);

    for (Quantity quantity : {kBlocks, kBytes, kRequested})
        at_reset_[quantity] = shards.sum(quantity);
    retries_ = failures_ = 0;
}

} // namespace ebballoc
