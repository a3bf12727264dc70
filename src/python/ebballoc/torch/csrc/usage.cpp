#include "usage.h"

namespace ebballoc
{

// Holds the locks of the shards that are in use. One that comes into use later has ceilings of
// zero, and so cannot raise a sum unseen.
class Usage::AllShards
{
public:
    explicit AllShards(Usage &usage) : begin_(usage.shards_.data()), end_(begin_)
    {
        while (end_ != begin_ + shards_in_use())
            (end_++)->lock.lock();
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
                sum.asleep[kind] += shard.tallies[quantity].asleep[kind];
            }
        }
        return sum;
    }

    // Leaves no shard any room.
    void lower_ceilings(Quantity quantity, size_t row) const
    {
        for (Shard &shard : *this) {
            Tally &tally = shard.tallies[quantity];
            tally.ceiling[row] = tally.current(row);
        }
    }

private:
    Shard *begin_;
    Shard *end_;
};

// Takes what it lacks, and a quarter of the lender's other room. False if it still lacks some.
bool Usage::Shard::borrow(Shard &lender, size_t kind)
{
    std::lock_guard first(std::min(this, &lender)->lock);
    std::lock_guard second(std::max(this, &lender)->lock);
    bool fits = true;

    for (Quantity quantity : {kBlocks, kBytes, kRequested}) {
        for (size_t row : {kind, kAll}) {
            int64_t lack = -tallies[quantity].room(row);
            if (lack <= 0)
                continue;
            int64_t spare = std::max<int64_t>(lender.tallies[quantity].room(row), 0);
            int64_t loan = std::min(spare, lack + (spare - lack) / 4);
            lender.tallies[quantity].ceiling[row] -= loan;
            tallies[quantity].ceiling[row] += loan;
            fits &= loan >= lack;
        }
    }
    return fits;
}

// Asks the last lender first: threads that have ended, or that only allocate, have no room.
void Usage::find_room(Shard &own, size_t kind)
{
    size_t count = shards_in_use();
    size_t first = own.last_lender.load(std::memory_order_relaxed);

    for (size_t step = 0; step < count; step++) {
        size_t index = (first + step) % count;
        if (&shards_[index] != &own && own.borrow(shards_[index], kind)) {
            own.last_lender.store(index, std::memory_order_relaxed);
            return;
        }
    }
    settle(AllShards(*this), own);
}

// Covers every shard that is over a ceiling, so no sum that was seen is missing from its peak. The
// `heir` gets the room that is left.
void Usage::settle(const AllShards &shards, Shard &heir)
{
    for (Quantity quantity : {kBlocks, kBytes, kRequested}) {
        Tally sum = shards.sum(quantity);
        for (size_t row : {kAll, kSmall, kLarge}) {
            auto lacks = [&](const Shard &shard) { return shard.tallies[quantity].room(row) < 0; };
            if (std::none_of(shards.begin(), shards.end(), lacks))
                continue;
            int64_t &peak = peaks_[quantity][row];
            peak = std::max(peak, sum.shown(row));
            shards.lower_ceilings(quantity, row);
            heir.tallies[quantity].ceiling[row] += peak - sum.current(row);
        }
    }
}

size_t Usage::bytes()
{
    AllShards shards(*this);
    settle(shards, shards_.front());
    return shards.sum(kBytes).shown(kAll);
}

void Usage::note(const ebb_event &event)
{
    if (!Heap::is_its_owner(event.owner))
        return;
    auto bytes = static_cast<int64_t>(event.bytes);
    size_t kind = kind_of(event.bytes);
    Shard &shard = own_shard();
    Tally &tally = shard.tallies[kBytes];

    std::unique_lock lock(shard.lock);
    tally.asleep[kind] += event.kind == EBB_EVENT_SLEEP ? bytes : -bytes;
    bool fits = tally.fits(kind);
    lock.unlock();
    if (!fits)
        find_room(shard, kind);
}

void Usage::copy_to(DeviceStats &stats)
{
    AllShards shards(*this);
    settle(shards, shards_.front());
    auto figures = [&](Quantity quantity) {
        Tally sum = shards.sum(quantity);
        StatArray array;

        for (size_t row : {kAll, kSmall, kLarge}) {
            array[row].current = sum.shown(row);
            array[row].peak = peaks_[quantity][row];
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
            peaks_[quantity][row] = sum.shown(row);
            shards.lower_ceilings(quantity, row);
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
