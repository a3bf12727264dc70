// The pool in the terms of torch.cuda.memory_snapshot.
//
// A run of backed addresses is an expandable segment. An acquisition from a foreign allocator is a
// plain one. A block of another framework is active, but not allocated.
#include "device.h"

#include <algorithm>

namespace ebballoc
{

namespace
{

bool continues(const ebb_block_info &before, const ebb_block_info &block)
{
    return static_cast<char *>(before.base) + before.span_bytes == block.base &&
           before.reservation == block.reservation && before.scope_id == block.scope_id &&
           !((before.flags ^ block.flags) & EBB_BLOCK_SMALL);
}

void append(SegmentInfo &segment, caching::BlockInfo block)
{
    segment.total_size += block.size;
    if (block.allocated)
        segment.allocated_size += block.size;
    if (block.active) {
        segment.active_size += block.size;
        segment.requested_size += block.requested_size;
    }

    if (!block.active && !segment.blocks.empty() && !segment.blocks.back().active)
        segment.blocks.back().size += block.size;
    else if (block.size)
        segment.blocks.push_back(std::move(block));
}

// A moved chunk keeps its old address for as long as queued work may use it, but only the new one
// is in a segment. The viewer replays the trace backwards from the segments, so the two must agree.
void close_old_addresses(std::vector<TraceEntry> &trace, const std::vector<SegmentInfo> &segments)
{
    std::map<size_t, TraceEntry> open;
    for (const TraceEntry &entry : trace) {
        if (entry.action_ == TraceEntry::SEGMENT_MAP)
            open.insert_or_assign(entry.addr_, entry);
        else if (entry.action_ == TraceEntry::SEGMENT_UNMAP)
            open.erase(entry.addr_);
    }
    for (const SegmentInfo &segment : segments)
        open.erase(open.lower_bound(segment.address),
                   open.lower_bound(segment.address + segment.total_size));

    for (auto &[address, entry] : open) {
        entry.action_ = TraceEntry::SEGMENT_UNMAP;
        entry.time_ = trace.back().time_;
        entry.context_ = nullptr;
        trace.push_back(std::move(entry));
    }
}

} // namespace

void Device::observe(const ebb_event &event)
{
    if (event.kind == EBB_EVENT_SLEEP || event.kind == EBB_EVENT_WAKE)
        usage_.note(event);
    else
        note_mapping(event);
}

void Device::note_mapping(const ebb_event &event)
{
    footprint_.note(event, ebb_observe_usable_bytes(heap_.owner));
    if (!history_.wanted())
        return;

    // One entry a chunk: the viewer fails on an entry that spans two of its segments.
    auto action = event.kind == EBB_EVENT_MAP ? TraceEntry::SEGMENT_MAP : TraceEntry::SEGMENT_UNMAP;
    MempoolId_t pool = footprint_.pool_of(event.scope_id);
    for (size_t offset = 0; offset < event.bytes; offset += chunk_bytes_)
        history_.record({action, index_, reinterpret_cast<uintptr_t>(event.ptr) + offset,
                         std::min(chunk_bytes_, event.bytes - offset), event.stream, pool},
                        Cause::current());
}

void Device::note_foreign(const Event &event)
{
    // The segments of nccl_mem_pool are blocks of our own pool, and so count as held already.
    auto info = sized<ebb_block_info>();
    bool is_held = ebb_lookup(heap_.pool, reinterpret_cast<void *>(event.address), &info) == EBB_OK;
    const char *owner = is_held ? info.owner : nullptr;

    if (event.action == TraceEntry::SEGMENT_ALLOC)
        footprint_.add_foreign(event.pool, event.bytes, owner);
    else
        footprint_.remove_foreign(event.pool, event.bytes, owner);
    history_.record(event, Cause::current());
}

void Device::describe(const Heap &heap, ForeignHeap *foreign, std::vector<SegmentInfo> &segments)
{
    std::vector<ebb_block_info> ranges = heap.walk();
    const ebb_block_info *previous = nullptr;

    // A block that is a foreign pool's segment has been described as that.
    std::unordered_set<uintptr_t> described;
    for (const SegmentInfo &segment : segments)
        described.insert(segment.address);

    std::lock_guard lock(mutex_);
    for (const ebb_block_info &range : ranges) {
        if (range.flags & EBB_BLOCK_ASLEEP ||
            described.count(reinterpret_cast<uintptr_t>(range.base)))
            continue;
        if (!previous || !continues(*previous, range)) {
            SegmentInfo &fresh = segments.emplace_back();
            fresh.device = index_;
            fresh.address = reinterpret_cast<uintptr_t>(range.base);
            fresh.is_large = !(range.flags & EBB_BLOCK_SMALL);
            fresh.is_expandable = true;
            fresh.owner_private_pool_id = footprint_.pool_of(range.scope_id);
            fresh.stream = range.stream;
            set_order(fresh, static_cast<int32_t>(segments.size()));
            if (foreign)
                foreign->describe(fresh);
        }
        previous = &range;

        caching::BlockInfo block;
        block.size = range.span_bytes;
        block.requested_size = range.bytes;
        block.active = range.state == EBB_BLOCK_LIVE;
        if (auto found = block.active ? find_in(heap, range.base) : std::nullopt) {
            block.size = std::min(found->size, range.span_bytes);
            block.requested_size = std::min(found->requested, block.size);
            block.allocated = true;
            block.context_when_allocated = found->context;
        }
        caching::BlockInfo padding;
        padding.size = range.span_bytes - block.size;

        SegmentInfo &segment = segments.back();
        if (!segment.context_when_allocated)
            segment.context_when_allocated = block.context_when_allocated;
        append(segment, std::move(block));
        append(segment, std::move(padding));
    }
}

std::vector<SegmentInfo> Device::segments()
{
    std::vector<std::shared_ptr<PrivatePool>> foreign = foreign_pools();
    std::vector<SegmentInfo> segments;
    for (const auto &pool : foreign)
        describe(pool->foreign->heap(), pool->foreign.get(), segments);
    describe(heap_, nullptr, segments);
    std::sort(segments.begin(), segments.end(),
              [](const auto &a, const auto &b) { return a.address < b.address; });
    return segments;
}

void Device::add_to(caching::SnapshotInfo &snapshot, MempoolId_t id)
{
    std::vector<SegmentInfo> all = segments();
    size_t active = 0;

    if (!snapshot.device_traces.empty())
        close_old_addresses(snapshot.device_traces.at(index_), all);
    for (SegmentInfo &segment : all) {
        if (id == kGeneralPool || id == segment.owner_private_pool_id) {
            active += segment.active_size;
            snapshot.segments.push_back(std::move(segment));
        }
    }
    history_.record({TraceEntry::SNAPSHOT, index_, 0, active, nullptr, id}, nullptr);
}

} // namespace ebballoc
