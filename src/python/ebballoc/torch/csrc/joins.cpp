#include "joins.h"

#include <algorithm>

namespace ebballoc
{

namespace
{

using Nodes = std::vector<cudaGraphNode_t>;

// A query that fails only keeps a block out of use.
bool succeeded(cudaError_t error)
{
    if (error != cudaSuccess)
        std::ignore = cudaGetLastError();
    return error == cudaSuccess;
}

// Adds the nodes that the stream's next work will wait for, or only those whose end it waits for.
// False unless it is capturing.
bool add_last_nodes(cudaStream_t stream, bool only_ended, Nodes &nodes)
{
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaGraphNode_t *last = nullptr;
    const cudaGraphEdgeData *edges = nullptr;
    size_t count = 0;

    if (!stream || !succeeded(get_last_nodes(stream, &status, &last, &edges, &count)) ||
        status != cudaStreamCaptureStatusActive)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!only_ended || !edges || edges[i].from_port == cudaGraphKernelNodePortDefault)
            nodes.push_back(last[i]);
    return true;
}

void add_dependencies(cudaGraphNode_t node, Nodes &nodes)
{
    size_t count = 0;
    if (!succeeded(get_dependencies(node, nullptr, nullptr, &count)) || count == 0)
        return;

    Nodes found(count);
    std::vector<cudaGraphEdgeData> edges(count);
    if (!succeeded(get_dependencies(node, found.data(), edges.data(), &count)))
        return;
    // A programmatic edge counts: the node that has ended has waited for the other in its code.
    for (size_t i = 0; i < count; i++)
        if (edges[i].from_port != cudaGraphKernelNodePortLaunchCompletion)
            nodes.push_back(found[i]);
}

} // namespace

void Joins::Held::mark() const
{
    for (cudaStream_t branch : branches)
        warn_unless_freed(ebb_use_on(pool, ptr, branch));
}

bool Joins::take_use(ebb_pool *pool, void *ptr, cudaStream_t own, cudaStream_t branch)
{
    std::lock_guard lock(mutex_);
    if (closed_)
        return false;
    auto &branches = live_.try_emplace(ptr, Held{pool, ptr, own, {}, {}}).first->second.branches;
    if (std::find(branches.begin(), branches.end(), branch) == branches.end())
        branches.push_back(branch);
    return true;
}

bool Joins::take_free(void *ptr)
{
    std::lock_guard lock(mutex_);
    auto entry = live_.extract(ptr);
    if (!entry)
        return false;

    Held &held = entry.mapped();
    auto is_captured = [&](cudaStream_t branch) {
        return add_last_nodes(branch, false, held.last_uses);
    };
    if (!std::all_of(held.branches.begin(), held.branches.end(), is_captured)) {
        held.mark();
        return false;
    }
    lanes_[held.own].freed.push_back(std::move(held));
    return true;
}

void Joins::free_joined(cudaStream_t stream)
{
    std::lock_guard lock(mutex_);
    Lane &lane = lanes_[stream];
    Nodes unseen;
    if (lane.freed.empty() || !add_last_nodes(stream, true, unseen))
        return;

    while (!unseen.empty()) {
        cudaGraphNode_t node = unseen.back();
        unseen.pop_back();
        if (lane.behind.insert(node).second)
            add_dependencies(node, unseen);
    }
    auto joined = std::stable_partition(lane.freed.begin(), lane.freed.end(), [&](auto &held) {
        return std::any_of(held.last_uses.begin(), held.last_uses.end(),
                           [&](cudaGraphNode_t node) { return !lane.behind.count(node); });
    });
    for (auto held = joined; held != lane.freed.end(); ++held)
        warn_unless_freed(ebb_free(held->pool, held->ptr, stream));
    lane.freed.erase(joined, lane.freed.end());
}

void Joins::close()
{
    std::lock_guard lock(mutex_);
    closed_ = true;
    for (const auto &[ptr, held] : live_)
        held.mark();
    for (const auto &[stream, lane] : lanes_) {
        for (const Held &held : lane.freed) {
            held.mark();
            warn_unless_freed(ebb_free(held.pool, held.ptr, stream));
        }
    }
    live_.clear();
    lanes_.clear();
}

} // namespace ebballoc
