#include "device.h"

namespace ebballoc
{

namespace
{

using c10::CachingAllocator::Stat;

void move_to(Stat &stat, size_t value)
{
    auto current = static_cast<size_t>(stat.current);
    if (value > current)
        stat.increase(value - current);
    else
        stat.decrease(current - value);
}

void increase_large(StatArray &stats, size_t amount)
{
    stats[kAll].increase(amount);
    stats[kLarge].increase(amount);
}

void decrease_large(StatArray &stats, size_t amount)
{
    stats[kAll].decrease(amount);
    stats[kLarge].decrease(amount);
}

void reset_peak(StatArray &stats)
{
    for (Stat &stat : stats)
        stat.reset_peak();
}

void reset_total(StatArray &stats)
{
    for (Stat &stat : stats)
        stat.reset_accumulated();
}

} // namespace

void Footprint::name_scope(uint64_t scope, MempoolId_t pool)
{
    std::lock_guard lock(mutex_);
    scopes_[scope].pool = pool;
}

void Footprint::forget_scope(uint64_t scope)
{
    std::lock_guard lock(mutex_);
    if (auto entry = scopes_.extract(scope); entry && entry.mapped().mapped)
        decrease_large(by_pool_[entry.mapped().pool], entry.mapped().mapped);
}

MempoolId_t Footprint::pool_of(uint64_t scope)
{
    std::lock_guard lock(mutex_);
    auto found = scopes_.find(scope);
    return found == scopes_.end() ? kGeneralPool : found->second.pool;
}

void Footprint::update_reserved()
{
    size_t small = std::min(small_, usable_);

    total_ = usable_ + foreign_ - std::min(twice_, usable_);
    move_to(reserved_[kAll], total_);
    move_to(reserved_[kSmall], small);
    move_to(reserved_[kLarge], total_ - small);
}

void Footprint::note(const ebb_event &event, size_t usable)
{
    std::lock_guard lock(mutex_);
    // What is mapped for another owner only looks idle, until its block is there.
    usable_ = Cause::is_pytorch() ? usable : std::min(usable, usable_);
    update_reserved();

    auto found = scopes_.find(event.scope_id);
    if (found == scopes_.end())
        return;
    Scope &scope = found->second;
    if (event.kind == EBB_EVENT_MAP) {
        scope.mapped += event.bytes;
        increase_large(by_pool_[scope.pool], event.bytes);
    } else {
        size_t bytes = std::min(event.bytes, scope.mapped);
        scope.mapped -= bytes;
        decrease_large(by_pool_[scope.pool], bytes);
    }
}

void Footprint::sample(const ebb_stats &stats, size_t usable)
{
    auto advance = [](uint64_t &seen, uint64_t count) {
        return count > seen ? static_cast<int64_t>(count - std::exchange(seen, count)) : 0;
    };

    std::lock_guard lock(mutex_);
    usable_ = usable;
    small_ = stats.small_bytes;
    acquired_ += advance(creates_, stats.create_calls);
    released_ += advance(releases_, stats.release_calls);
    update_reserved();
}

void Footprint::add_foreign(MempoolId_t pool, size_t bytes, const char *owner)
{
    std::lock_guard lock(mutex_);
    foreign_ += bytes;
    twice_ += Heap::is_its_owner(owner) ? bytes : 0;
    acquired_++;
    increase_large(segments_, 1);
    increase_large(by_pool_[pool], bytes);
    update_reserved();
}

void Footprint::remove_foreign(MempoolId_t pool, size_t bytes, const char *owner)
{
    std::lock_guard lock(mutex_);
    foreign_ -= bytes;
    twice_ -= Heap::is_its_owner(owner) ? bytes : 0;
    released_++;
    decrease_large(segments_, 1);
    decrease_large(by_pool_[pool], bytes);
    update_reserved();
}

void Footprint::copy_to(DeviceStats &stats)
{
    std::lock_guard lock(mutex_);
    stats.reserved_bytes = reserved_;
    stats.segment = segments_;
    stats.num_device_alloc = acquired_;
    stats.num_device_free = released_;
    set_reserved_by_pool(stats, by_pool_);
}

template <typename Visit>
void Footprint::each_array(Visit visit)
{
    visit(reserved_);
    visit(segments_);
    for (auto entry = by_pool_.begin(); entry != by_pool_.end();) {
        visit(entry->second);
        const Stat &all = entry->second[kAll];
        entry = all.peak || all.allocated || all.freed ? std::next(entry) : by_pool_.erase(entry);
    }
}

void Footprint::reset_peaks()
{
    std::lock_guard lock(mutex_);
    each_array(reset_peak);
}

void Footprint::reset_totals()
{
    std::lock_guard lock(mutex_);
    each_array(reset_total);
    acquired_ = released_ = 0;
}

ebb_stats Device::sample_pool()
{
    auto stats = sized<ebb_stats>();
    size_t usable = 0;
    check(ebb_pool_stats(heap_.pool, &stats));
    check(ebb_owner_usable_bytes(heap_.owner, &usable));
    footprint_.sample(stats, usable);
    return stats;
}

DeviceStats Device::stats()
{
    DeviceStats stats;

    // A forked child, such as a DataLoader worker, keeps the figures that it was born with.
    if (!in_forked_child)
        sample_pool();
    footprint_.copy_to(stats);
    usage_.copy_to(stats);

    // Idle memory of other owners serves PyTorch with no event, and other threads go on meanwhile.
    Stat &reserved = stats.reserved_bytes[kAll];
    reserved.current = std::max(reserved.current, stats.allocated_bytes[kAll].current);
    reserved.peak = std::max(reserved.peak, stats.allocated_bytes[kAll].peak);
    return stats;
}

void Device::reset_peaks()
{
    sample_pool();
    footprint_.reset_peaks();
    usage_.reset_peaks();
}

void Device::reset_totals()
{
    sample_pool();
    footprint_.reset_totals();
    usage_.reset_totals();
}

} // namespace ebballoc
