// Private pools: MemPools, the pools of CUDA graphs, and their checkpoints.
#include "device.h"

#include <ebballoc/sleep.h>

#include <algorithm>

namespace ebballoc
{

namespace
{

constexpr MempoolId_t kPortablePool{0, INT64_MAX}; // PyTorch counts its own up from 1

} // namespace

const std::shared_ptr<PrivatePool> &Device::find_pool(MempoolId_t id)
{
    auto found = pools_.find(id);
    TORCH_CHECK(found != pools_.end(), "Could not find pool of id (", id.first, ", ", id.second,
                ") on device ", static_cast<int>(index_));
    return found->second;
}

const std::shared_ptr<PrivatePool> &Device::use_pool(MempoolId_t id, bool for_graphs)
{
    auto &pool = pools_[id];
    if (!pool) {
        pool = std::make_shared<PrivatePool>();
        pool->id = id;
        pool->for_graphs = for_graphs;
    }
    pool->uses++;
    return pool;
}

// A graph may use addresses that were allocated and freed in its pool outside the capture, as
// reduce-overhead does with inputs. A foreign segment may be registered with NCCL or mapped by
// peers, even while it is idle. A plain MemPool's idle chunks should otherwise serve others.
void Device::update_backing(const PrivatePool &pool)
{
    auto captures_into = [&](const Route &route) {
        return route.is_captures_own && route.pool.get() == &pool;
    };
    bool keep = pool.for_graphs || pool.unfollowed || (pool.foreign && !pool.portable) ||
                std::any_of(routes_.begin(), routes_.end(), captures_into);

    if (pool.scope)
        check(ebb_scope_keep_backed(pool.scope.get(), keep));
}

Device::Target Device::open(const std::shared_ptr<PrivatePool> &pool, bool captured)
{
    std::unique_ptr<ForeignHeap> foreign;
    if (pool->allocator && !pool->foreign)
        foreign = std::make_unique<ForeignHeap>(*this, pool->id, pool->allocator, pool->no_split);

    std::lock_guard lock(mutex_);
    if (foreign)
        pool->foreign = std::move(foreign);
    pool->has_captured |= captured;
    if (!pool->scope) {
        auto options = sized<ebb_scope_options>();
        ebb_scope *scope = nullptr;

        options.flags = EBB_SCOPE_SHARED_BY_GRAPHS | EBB_SCOPE_PER_STREAM;
        check(ebb_scope_create(heap_of(pool.get()).pool, &options, &scope));
        pool->scope.reset(scope, ebb_scope_close);
        if (!pool->foreign) {
            pool->scope_id = ebb_scope_id(scope);
            footprint_.name_scope(pool->scope_id, pool->id);
        }
        update_backing(*pool);
    }
    return {pool, pool->scope, captured};
}

// A graph may use blocks that other streams have allocated in its pool, and outlive them. A replay
// that is under way outlives even the pool.
std::optional<Graph> Device::meet_graph(cudaStream_t stream)
{
    std::optional<uint64_t> id = Stream{stream}.capture_id();
    if (!id)
        return std::nullopt;

    std::unique_lock routing(routes_mutex_);
    // The newest, as a capture that was never ended keeps its route. A filter takes its stream only
    // once PyTorch has asked for the capture's id, which is after the first meeting.
    auto own = std::find_if(routes_.rbegin(), routes_.rend(), [&](const Route &route) {
        bool is_beginning = !route.members_kept && route.thread == std::this_thread::get_id();
        return route.is_captures_own && route.pool->uses > 0 &&
               (is_beginning || route.filter(stream));
    });
    if (own == routes_.rend()) {
        routing.unlock();
        check(ebb_note_capture(index_, stream));
        return std::nullopt;
    }
    std::unique_lock lock(mutex_);
    Target target{own->pool, own->pool->scope};
    own->members_kept = ebb_scope_member_count(target.scope.get());
    lock.unlock();
    routing.unlock();

    if (target.scope)
        check(ebb_scope_keep_for_graph(target.scope.get(), stream));
    check(ebb_note_capture(index_, stream));
    return Graph{*id, target.pool->id};
}

void Device::note_graph(cudaGraph_t handle, std::optional<Graph> graph)
{
    std::lock_guard lock(mutex_);
    if (graph)
        undestroyed_graphs_[handle] = *graph;
    else
        undestroyed_graphs_.erase(handle);
}

void Device::retain_pool(MempoolId_t id, std::shared_ptr<CUDAAllocator> allocator)
{
    std::lock_guard routing(routes_mutex_);
    std::lock_guard lock(mutex_);
    TORCH_CHECK(!allocator || !pools_.count(id), "a pool that exists cannot be given an allocator");
    const auto &pool = use_pool(id, false);
    if (allocator)
        pool->allocator = std::move(allocator);
}

// Released ones too.
std::vector<std::shared_ptr<PrivatePool>> Device::foreign_pools()
{
    std::vector<std::shared_ptr<PrivatePool>> foreign;

    std::lock_guard lock(mutex_);
    for (const auto &[id, pool] : pools_)
        if (pool->foreign)
            foreign.push_back(pool);
    for (const auto &pool : retired_)
        if (pool->foreign)
            foreign.push_back(pool);
    return foreign;
}

void Device::release_pool(MempoolId_t id)
{
    if (in_forked_child)
        return;
    // A capture that is never ended keeps its route.
    if (pool_uses(id) == 1)
        close_joins(id);
    std::lock_guard routing(routes_mutex_);
    std::lock_guard lock(mutex_);
    std::shared_ptr<PrivatePool> pool = find_pool(id);
    if (--pool->uses > 0)
        return;

    pools_.erase(id);
    if (!pool->unfollowed || pool->foreign)
        pool->scope = nullptr;
    // A MemPool's destructor goes on to empty_cache, which looks for the pool's memory.
    if (!pool->for_graphs || pool.use_count() > 1 || pool->scope)
        retired_.push_back(std::move(pool));
    else
        footprint_.forget_scope(pool->scope_id);
}

int Device::pool_uses(MempoolId_t id)
{
    std::lock_guard lock(mutex_);
    auto found = pools_.find(id);
    return found == pools_.end() ? 0 : found->second->uses;
}

void Device::lend_pool(MempoolId_t id, bool lent)
{
    if (in_forked_child)
        return;
    std::lock_guard lock(mutex_);
    if (auto found = pools_.find(id); found != pools_.end())
        found->second->lent = lent;
}

void Device::forbid_splits(MempoolId_t id)
{
    std::lock_guard routing(routes_mutex_);
    std::lock_guard lock(mutex_);
    find_pool(id)->no_split = true;
}

void Device::set_portable(std::shared_ptr<CUDAAllocator> allocator)
{
    std::lock_guard routing(routes_mutex_);
    std::lock_guard lock(mutex_);
    portable_ = allocator ? use_pool(kPortablePool, false) : nullptr;
    if (portable_ && !portable_->allocator) {
        portable_->allocator = std::move(allocator);
        portable_->portable = true;
    }
    has_routes_ = portable_ || !routes_.empty();
}

void Device::begin_route(MempoolId_t id, std::function<bool(cudaStream_t)> filter)
{
    // A capture's route is opened before the capture, and takes no stream until then. The others
    // take the calling thread or its stream.
    Stream stream = current_stream();
    bool is_captures_own = !filter(stream.handle);
    bool for_capture = is_captures_own || stream.capturing();
    bool follows_joins =
        for_capture && caching::CUDAAllocatorConfig::graph_capture_record_stream_reuse();

    // No fence gets behind a stream that is capturing, and what was freed so far may serve it.
    if (is_captures_own)
        std::ignore = ebb_pool_maintain(heap_.pool);
    std::unique_lock gate(capture_gate_, std::defer_lock);
    if (for_capture)
        gate.lock();
    std::lock_guard routing(routes_mutex_);
    std::lock_guard lock(mutex_);
    const auto &pool = use_pool(id, true);
    if (auto failed = abandoned_.find(id);
        failed != abandoned_.end() && failed->second == std::this_thread::get_id())
        abandoned_.erase(failed);
    routes_.push_back({pool, std::move(filter), std::this_thread::get_id(), stream.handle,
                       for_capture, follows_joins ? std::make_shared<Joins>() : nullptr,
                       is_captures_own});
    has_routes_ = true;
    if (for_capture) {
        pool->has_captured = true;
        // A graph does not hold a MemPool that is used inside its capture: that can be deleted.
        pool->unfollowed |= !is_captures_own;
        update_backing(*pool);
    }
}

bool Device::capture_is_open()
{
    if (current_stream().capturing())
        return true;
    std::lock_guard lock(mutex_);
    return std::any_of(routes_.begin(), routes_.end(), [](const Route &route) {
        return route.for_capture && route.pool->uses > 0;
    });
}

void Device::close_joins(MempoolId_t id)
{
    std::unique_lock lock(mutex_);
    std::vector<Route> routes = routes_;
    lock.unlock();
    for (const Route &route : routes)
        if (route.joins && route.pool->id == id)
            route.joins->close();
}

// The caller closes its joins, with no lock held. The result keeps a foreign pool's heap.
Device::Route Device::take_route(std::vector<Route>::iterator route)
{
    Route ended = std::move(*route);

    routes_.erase(route);
    has_routes_ = portable_ || !routes_.empty();
    if (ended.is_captures_own) {
        // A capture that has failed, or has gone on in another, was not met at its end.
        ended.pool->unfollowed |=
            ended.members_kept.value_or(0) < ebb_scope_member_count(ended.pool->scope.get());
        update_backing(*ended.pool);
    }
    return ended;
}

void Device::end_route(MempoolId_t id)
{
    std::unique_lock routing(routes_mutex_);
    std::unique_lock lock(mutex_);
    auto to_pool = [&](const Route &route) { return route.pool->id == id; };
    auto mine = [&](const Route &route) {
        return to_pool(route) && route.thread == std::this_thread::get_id();
    };

    auto found = std::find_if(routes_.rbegin(), routes_.rend(), mine);
    if (found == routes_.rend())
        found = std::find_if(routes_.rbegin(), routes_.rend(), to_pool);
    // Some releases, and some programs, do end the route of a failed capture.
    if (auto failed = abandoned_.find(id);
        failed != abandoned_.end() &&
        (failed->second == std::this_thread::get_id() || found == routes_.rend())) {
        abandoned_.erase(failed);
        return;
    }
    TORCH_CHECK(found != routes_.rend(), "endAllocatePool: not currently recording to mempool_id");
    Route ended = take_route(std::next(found).base());
    lock.unlock();
    routing.unlock();
    if (ended.joins)
        ended.joins->close();
}

// The route's filter would outlive its graph, and the capture would count as open for ever. The
// pool keeps the capture's use, which is PyTorch's to release.
void Device::abandon_route(cudaStream_t stream)
{
    auto has_failed = [&](const Route &route) {
        return route.is_captures_own && route.stream == stream &&
               route.thread == std::this_thread::get_id();
    };

    std::unique_lock routing(routes_mutex_);
    std::unique_lock lock(mutex_);
    auto found = std::find_if(routes_.rbegin(), routes_.rend(), has_failed);
    if (found == routes_.rend())
        return;
    Route ended = take_route(std::next(found).base());
    abandoned_[ended.pool->id] = ended.thread;
    lock.unlock();
    routing.unlock();
    if (ended.joins)
        ended.joins->close();
}

Device::Target Device::route(Stream stream)
{
    std::lock_guard routing(routes_mutex_);
    for (auto route = routes_.rbegin(); route != routes_.rend(); ++route) {
        if (route->pool->uses > 0 && route->filter(stream.handle)) {
            Target target = open(route->pool, stream.capturing());
            target.joins = route->joins;
            // Another library's capture, or one that this thread's stream is not part of.
            if (target.captured && !route->is_captures_own) {
                std::lock_guard lock(mutex_);
                if (!std::exchange(route->pool->unfollowed, true))
                    update_backing(*route->pool);
            }
            return target;
        }
    }
    if (portable_ && !stream.capturing() && !ebb_pool_is_tagging(heap_.pool))
        return open(portable_, false);
    return {};
}

std::shared_ptr<Checkpoint> Device::checkpoint(MempoolId_t id)
{
    auto state = std::make_shared<Checkpoint>();
    state->pool = id;

    std::unique_lock lock(mutex_);
    std::shared_ptr<PrivatePool> pool = find_pool(id);
    const Heap &heap = heap_of(pool.get());
    uint64_t scope_id = pool->scope_id;
    bool has_none = !scope_id && !pool->foreign;
    lock.unlock();
    if (has_none)
        return state;
    for (const ebb_block_info &range : heap.walk(scope_id)) {
        if (range.state != EBB_BLOCK_LIVE)
            continue;
        std::lock_guard no_free(mutex_);
        if (std::optional<Block> block = find_in(heap, range.base))
            state->blocks.push_back(
                {range.base, block->requested, block->size, block->stream, block->captured});
    }
    return state;
}

std::vector<void *> Device::restore(const Checkpoint &state)
{
    Context context = history_.gather(caching::RecordContext::STATE);
    auto find_target = [&] {
        std::lock_guard routing(routes_mutex_);
        std::unique_lock lock(mutex_);
        std::shared_ptr<PrivatePool> pool = find_pool(state.pool);
        lock.unlock();
        return open(pool, false);
    };

    std::vector<void *> freed;
    std::shared_ptr<Checkpoint> present = checkpoint(state.pool);
    for (const auto &block : present->blocks)
        if (free(block.ptr))
            freed.push_back(block.ptr);
    for (const auto &block : state.blocks) {
        Target target = find_target();
        place({block.requested, block.size, block.stream, target.pool, context, block.captured},
              target, block.ptr);
    }
    return freed;
}

} // namespace ebballoc
