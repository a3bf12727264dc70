// Limits, giving memory back, and running out.
#include "device.h"

#include <c10/cuda/CUDAGuard.h>

#include <algorithm>

namespace ebballoc
{

using c10::CachingAllocator::format_size;

namespace
{

size_t remainder(size_t whole, size_t part)
{
    return whole - std::min(whole, part);
}

size_t awake_bytes(const ebb_owner_stats &owner)
{
    return owner.live_bytes - owner.asleep_bytes;
}

size_t bytes_of(double fraction, size_t capacity)
{
    return fraction < 1 ? static_cast<size_t>(fraction * static_cast<double>(capacity))
                        : EBB_NO_LIMIT;
}

bool has_idle(ebb_pool *pool, uint64_t scope_id)
{
    bool found = false;
    check(ebb_pool_has_idle(pool, scope_id, &found));
    return found;
}

// After a timeout the pool's thread finishes the work.
void trim(ebb_pool *pool, uint64_t scope_id = 0)
{
    ebb_status status = scope_id ? ebb_pool_trim_scope(pool, scope_id) : ebb_pool_trim(pool);

    if (status != EBB_OK && status != EBB_ERR_TIMEOUT) {
        TORCH_WARN("ebballoc: idle memory was not given back: ", ebb_last_error());
    }
}

// Throws if the request failed for another reason.
std::string explain_shortage(ebb_status status)
{
    if (status != EBB_ERR_NO_MEMORY && status != EBB_ERR_OVERFLOW && status != EBB_ERR_TIMEOUT)
        check(status);
    return ebb_last_error();
}

} // namespace

void OomObservers::attach(caching::OutOfMemoryObserver observer)
{
    std::lock_guard lock(mutex_);
    observers_.push_back(std::move(observer));
}

void OomObservers::notify(c10::DeviceIndex device, size_t bytes, size_t allowed, size_t free)
{
    std::unique_lock lock(mutex_);
    auto observers = observers_;
    lock.unlock();
    for (const auto &observer : observers)
        observer(device, bytes, allowed, free);
}

ebb_owner_stats Device::owner_stats() const
{
    auto stats = sized<ebb_owner_stats>();
    size_t index = 0;
    do
        check(ebb_pool_owner_stats(heap_.pool, index++, &stats));
    while (!Heap::is_its_owner(stats.name));
    return stats;
}

double Device::fraction()
{
    std::lock_guard lock(mutex_);
    return fraction_;
}

void Device::set_fraction(double fraction)
{
    TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction: ", fraction,
                ". Please set within [0, 1].");
    {
        std::lock_guard lock(mutex_);
        fraction_ = fraction;
    }
    check(ebb_owner_set_quota(heap_.owner, bytes_of(fraction, capacity_), /*bounds_held=*/true));
}

size_t Device::largest_request()
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    check(ebb_pool_device_memory(heap_.pool, &free_bytes, &total_bytes));
    ebb_stats pool = sample_pool();
    ebb_owner_stats owner = owner_stats();
    size_t usable = 0;
    check(ebb_owner_usable_bytes(heap_.owner, &usable));
    size_t growth = std::min(free_bytes, remainder(pool.limit_bytes, pool.held_bytes));

    return remainder(std::min(usable + growth, owner.limit_bytes), awake_bytes(owner));
}

// The default allocator frees with cudaFree, which waits for every stream. Programs that leave out
// a record_stream before empty_cache count on that.
bool Device::wait_for_all_streams()
{
    std::lock_guard no_capture_begins(capture_gate_);
    if (capture_is_open())
        return false;
    c10::cuda::CUDAGuard guard(index_);
    cudaError_t result = cudaDeviceSynchronize();
    C10_CUDA_CHECK_WARN(result);
    return result == cudaSuccess;
}

// Brings back what was freed on external streams that are out of reach.
void Device::fence_context()
{
    std::lock_guard no_capture_begins(capture_gate_);
    if (capture_is_open())
        return;
    std::ignore = ebb_pool_fence_context(heap_.pool);
    for (const auto &pool : foreign_pools())
        std::ignore = ebb_pool_fence_context(pool->foreign->heap().pool);
}

// Takes the leaked graphs of released pools for ended, as the default allocator does. It waits like
// trim_unfollowed.
void Device::forget_released_graphs(MempoolId_t id)
{
    std::map<cudaGraph_t, uint64_t> leaked;

    std::unique_lock lock(mutex_);
    for (const auto &[handle, graph] : undestroyed_graphs_)
        if ((id == kGeneralPool || id == graph.pool) && !pools_.count(graph.pool))
            leaked.emplace(handle, graph.capture_id);
    lock.unlock();
    if (leaked.empty() || !wait_for_all_streams())
        return;

    std::vector<std::shared_ptr<PrivatePool>> foreign = foreign_pools();
    for (const auto &[handle, capture_id] : leaked) {
        note_graph(handle, std::nullopt);
        check(ebb_pool_forget_graph(heap_.pool, capture_id));
        for (const auto &pool : foreign)
            check(ebb_pool_forget_graph(pool->foreign->heap().pool, capture_id));
    }
}

// Gives back what released pools keep for replays that may be under way: all, or those of one id.
// Its wait has no bound and breaks foreign captures, so it is not for another framework's request.
void Device::trim_unfollowed(MempoolId_t id, bool only_if_idle)
{
    std::vector<std::shared_ptr<PrivatePool>> drained;
    std::vector<std::shared_ptr<ebb_scope>> in_use;

    std::unique_lock lock(mutex_);
    for (const auto &pool : retired_) {
        if (!pool->scope || (id != kGeneralPool && id != pool->id))
            continue;
        if (pool.use_count() == 1)
            drained.push_back(pool);
        else
            in_use.push_back(pool->scope);
    }
    lock.unlock();
    auto is_worth_it = [&](const auto &scope) {
        return !only_if_idle || has_idle(heap_.pool, ebb_scope_id(scope.get()));
    };
    if ((drained.empty() && std::none_of(in_use.begin(), in_use.end(), is_worth_it)) ||
        !wait_for_all_streams())
        return;

    for (const auto &scope : in_use) {
        check(ebb_scope_keep_backed(scope.get(), false));
        trim(heap_.pool, ebb_scope_id(scope.get()));
        check(ebb_scope_keep_backed(scope.get(), true));
    }
    lock.lock();
    for (const auto &pool : drained)
        pool->scope = nullptr;
    lock.unlock();
}

// Ends the released pools that have no block left, and trims the foreign ones that have.
void Device::collect_retired()
{
    // A foreign allocator frees with cudaFree or its like.
    if (capture_is_open())
        return;
    std::vector<std::shared_ptr<PrivatePool>> ended;
    std::vector<std::shared_ptr<PrivatePool>> lingering;
    {
        std::lock_guard lock(mutex_);
        for (auto &pool : retired_)
            (pool.use_count() == 1 && !pool->scope ? ended : lingering).push_back(std::move(pool));
        retired_ = lingering;
        for (const auto &[id, pool] : pools_)
            if (pool->portable && pool->foreign)
                lingering.push_back(pool);
    }
    for (const auto &pool : ended)
        footprint_.forget_scope(pool->scope_id);
    for (const auto &pool : lingering)
        if (pool->foreign)
            trim(pool->foreign->heap().pool);
}

// Of the released pools with that id.
bool Device::has_idle_memory(MempoolId_t id)
{
    std::vector<std::shared_ptr<PrivatePool>> released;

    std::unique_lock lock(mutex_);
    std::copy_if(retired_.begin(), retired_.end(), std::back_inserter(released),
                 [&](const auto &pool) { return pool->id == id; });
    lock.unlock();
    return std::any_of(released.begin(), released.end(), [&](const auto &pool) {
        return (pool->scope_id || pool->foreign) &&
               has_idle(heap_of(pool.get()).pool, pool->scope_id);
    });
}

void Device::empty_cache(MempoolId_t id)
{
    // A MemPool's destructor comes here at any time, and giving memory back waits for the GPU.
    if (in_forked_child || current_stream().capturing())
        return;
    Context context = history_.gather(caching::RecordContext::ALL);
    Cause cause(context);

    uint64_t scope_id = 0;
    bool is_in_use = false;
    {
        std::lock_guard lock(mutex_);
        for (const auto &pool : retired_)
            if (pool->id == id)
                scope_id = pool->scope_id;
        is_in_use = pools_.count(id);
    }
    bool is_in_heap = id == kGeneralPool || scope_id;
    if (is_in_heap && !capture_is_open())
        check(ebb_owner_empty_cache(heap_.owner, scope_id));
    // Deleting a MemPool that has nothing to give back should cost the rest of the program nothing.
    bool gives_back = id == kGeneralPool || (!is_in_use && has_idle_memory(id));
    if (gives_back && wait_for_all_streams()) {
        fence_context();
        forget_released_graphs(id);
        trim_unfollowed(id, /*only_if_idle=*/false);
    }
    collect_retired();
    if (gives_back && is_in_heap)
        trim(heap_.pool, scope_id);
}

void Device::relieve_for(ebb_pool *pool)
{
    ebb_pressure_fn call = [](void *self, ebb_pool * /*pool*/, size_t /*bytes*/) {
        try {
            static_cast<Device *>(self)->relieve();
        } catch (const std::exception &error) {
            TORCH_WARN("ebballoc: a callback failed to free memory: ", error.what());
        }
    };
    check(ebb_pool_add_pressure_callback(pool, call, this));
}

void Device::relieve()
{
    usage_.count_retry();
    // Another framework may hold a lock here that a holder of the GIL is waiting for.
    History::NoStacks no_stacks(!Cause::is_pytorch());
    for (const auto &name : c10::FreeCudaMemoryCallbacksRegistry()->Keys())
        c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
    fence_context();
    if (Cause::is_pytorch()) {
        forget_released_graphs(kGeneralPool);
        trim_unfollowed(kGeneralPool, /*only_if_idle=*/true);
    }
    collect_retired();
}

// A replay may write to any freed block of its pool, so such a pool lends a stream only its own, as
// the default allocator does. A plain MemPool's idle chunks otherwise serve all streams anyway.
std::vector<Device::Target> Device::lenders(bool across_streams)
{
    std::vector<Target> lenders;

    std::lock_guard lock(mutex_);
    for (const auto &[id, pool] : pools_)
        if (pool->lent && pool->scope &&
            (!across_streams || (pool->foreign && !pool->has_captured)))
            lenders.push_back({pool, pool->scope});
    return lenders;
}

// Serves a request that has failed from a pool with use_on_oom, which becomes the block's.
void *Device::recover(Block &block, ebb_status status)
{
    std::string explanation = explain_shortage(status);
    void *ptr = nullptr;

    for (bool across_streams : {false, true}) {
        std::vector<Target> targets = block.pool ? std::vector<Target>{} : lenders(across_streams);
        uint64_t flags = EBB_ALLOC_SPARE | (across_streams ? EBB_ALLOC_ACROSS_STREAMS : 0);

        // A foreign pool has no all-stream fence.
        if (across_streams && (targets.empty() || !wait_for_all_streams()))
            break;
        for (const Target &lender : targets) {
            block.pool = lender.pool; // a snapshot may read it as soon as it is served
            if (request(block, lender, nullptr, flags, &ptr) == EBB_OK)
                return ptr;
            block.pool = nullptr;
        }
    }
    fail(block, explanation);
}

// Empty if it was the card. Otherwise the free bytes that PyTorch's words lead with would mislead.
std::string Device::describe_bound(const Block &block, size_t free_bytes) const
{
    ebb_bound bound = EBB_BOUND_CARD;
    size_t limit = 0;
    check(ebb_owner_find_bound(heap_.owner, block.size, free_bytes, &bound, &limit));

    if (bound == EBB_BOUND_QUOTA)
        return "That would pass the " + format_size(limit) + " allowed by the memory fraction. ";
    if (bound == EBB_BOUND_CARD || (block.pool && block.pool->foreign))
        return "";
    std::string whose = bound == EBB_BOUND_OWNER ? "torch's own" : "the pool's";
    return "That would pass " + whose + " limit of " + format_size(limit) + ". ";
}

void Device::fail(const Block &block, const std::string &explanation)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    size_t allowed = bytes_of(fraction(), capacity_);

    std::ignore = ebb_pool_device_memory(heap_.pool, &free_bytes, &total_bytes);
    usage_.count_failure();
    history_.record(
        {TraceEntry::OOM, index_, free_bytes, block.size, block.stream.handle, block.pool_id()},
        block.context);
    c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(block.size), usage_.bytes(),
                                     footprint_.bytes(), {c10::kCUDA, index_});
    observers_.notify(index_, block.size, std::min(allowed, capacity_), free_bytes);

    // Libraries recognise the error by the words that the default allocator begins it with.
    TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ",
                     format_size(block.size), ". ", describe_bound(block, free_bytes), "GPU ",
                     static_cast<int>(index_), " has a total capacity of ", format_size(capacity_),
                     " of which ", format_size(free_bytes), " is free. ebballoc: ", explanation);
}

} // namespace ebballoc
