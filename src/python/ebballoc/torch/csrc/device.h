// PyTorch's share of one device's pool.
//
// Locks are taken in the order: the GIL, the capture gate, the routes', the device's, the pool's,
// and last the history's, the footprint's or the usage's. The device's spins, so no CUDA call is
// made under it. Whatever may wait for the GPU runs without the routes' too.
#pragma once

#include "foreign.h"
#include "history.h"
#include "joins.h"
#include "lock.h"
#include "statistics.h"

#include <thread>

namespace ebballoc
{

constexpr MempoolId_t kGeneralPool{0, 0};

inline std::atomic<bool> in_forked_child{false};

struct Graph {
    uint64_t capture_id;
    MempoolId_t pool;
};

// A MemPool, or the pool of one or more CUDA graphs. Its blocks keep it alive.
struct PrivatePool {
    MempoolId_t id;
    int uses = 0;
    bool for_graphs = false; // made by a capture, and not as a MemPool
    bool lent = false;       // use_on_oom
    bool no_split = false;
    bool portable = false; // see Device::set_portable
    std::shared_ptr<CUDAAllocator> allocator;

    // Made at the first allocation, when all of the above is known.
    std::unique_ptr<ForeignHeap> foreign;
    std::shared_ptr<ebb_scope> scope;
    uint64_t scope_id = 0; // it outlasts the scope; a foreign pool has none
    bool has_captured = false;
    // A graph may use it whose end we cannot see. Its scope then stays backed, even once it is
    // released, until the default allocator would give it back: at empty_cache or when it runs
    // out.
    bool unfollowed = false;
};

// The pool keeps each block's size and stream. That is all there is to a *plain* block: one in the
// general pool, on one of PyTorch's own streams, and with no stack recorded. Any other has one of
// these as its user_data. It is read under the device's lock, and its free deletes it.
struct Block {
    size_t requested = 0;
    size_t size = 0; // rounded
    Stream stream;
    std::shared_ptr<PrivatePool> pool; // null in the general pool
    Context context;
    bool captured = false;
    std::shared_ptr<Joins> joins = nullptr; // of its capture, if that has them

    MempoolId_t pool_id() const { return pool ? pool->id : kGeneralPool; }
};

struct Checkpoint : caching::AllocatorState {
    struct Entry {
        void *ptr;
        size_t requested;
        size_t size;
        Stream stream;
        bool captured;
    };

    MempoolId_t pool;
    std::vector<Entry> blocks;
};

// Those to tell when an allocation fails.
class OomObservers
{
public:
    void attach(caching::OutOfMemoryObserver observer);
    void notify(c10::DeviceIndex device, size_t bytes, size_t allowed, size_t free);

private:
    std::mutex mutex_;
    std::vector<caching::OutOfMemoryObserver> observers_;
};

// Never destroyed: the pool calls it back, and tensors are freed until the process ends.
class Device
{
public:
    Device(c10::DeviceIndex index, History &history, OomObservers &observers);

    c10::DeviceIndex index() const { return index_; }
    Stream current_stream() const { return Stream::of(c10::cuda::getCurrentCUDAStream(index_)); }

    // allocation.cpp
    void *allocate(size_t bytes, Stream stream, void *address = nullptr);
    bool free(void *ptr); // false if the block is not this device's
    void record_stream(void *ptr, c10::cuda::CUDAStream stream);
    std::optional<Block> find(const void *ptr);
    const Heap &heap_of(const PrivatePool *pool) const;
    void list_foreign(const Heap &heap, bool exists);
    void enable_peer(c10::DeviceIndex peer) const;

    // pressure.cpp
    void empty_cache(MempoolId_t id);
    double fraction();
    void set_fraction(double fraction);
    size_t largest_request();
    void relieve_for(ebb_pool *pool); // when that runs short

    // pools.cpp
    void retain_pool(MempoolId_t id, std::shared_ptr<CUDAAllocator> allocator);
    void release_pool(MempoolId_t id);
    int pool_uses(MempoolId_t id);
    void lend_pool(MempoolId_t id, bool lent);
    void forbid_splits(MempoolId_t id);
    // Until it is called with null, what has no tag and no pool comes from `allocator`, in a pool
    // that gives idle segments back when the default allocator's general one does.
    void set_portable(std::shared_ptr<CUDAAllocator> allocator);
    void begin_route(MempoolId_t id, std::function<bool(cudaStream_t)> filter);
    void end_route(MempoolId_t id);
    // For a capture that has failed, after which PyTorch may not call end_route.
    void abandon_route(cudaStream_t stream);
    // At both ends of a capture. Returns the graph if it is captured into a pool of this device.
    std::optional<Graph> meet_graph(cudaStream_t stream);
    // With no value, the driver's graph is being destroyed.
    void note_graph(cudaGraph_t handle, std::optional<Graph> graph);
    std::shared_ptr<Checkpoint> checkpoint(MempoolId_t id);
    std::vector<void *> restore(const Checkpoint &state); // returns what it freed

    // statistics.cpp
    DeviceStats stats();
    ebb_stats sample_pool();
    void reset_peaks();
    void reset_totals();

    // snapshot.cpp
    void note_foreign(const Event &event);
    std::vector<SegmentInfo> segments();
    void add_to(caching::SnapshotInfo &snapshot, MempoolId_t id);

private:
    // Where a request goes. It keeps the scope open while another thread releases the pool.
    struct Target {
        std::shared_ptr<PrivatePool> pool;
        std::shared_ptr<ebb_scope> scope;
        bool captured = false;
        std::shared_ptr<Joins> joins = nullptr;
    };

    struct Route {
        std::shared_ptr<PrivatePool> pool;
        std::function<bool(cudaStream_t)> filter;
        std::thread::id thread;
        cudaStream_t stream; // that was current when it began
        bool for_capture;
        std::shared_ptr<Joins> joins;
        bool is_captures_own;
        std::optional<size_t> members_kept = std::nullopt; // by its graph, once that has been met
    };

    // allocation.cpp
    bool is_watched() const;
    void *allocate_plain(size_t requested, size_t size, cudaStream_t stream);
    void *place(Block &&block, const Target &target, void *address);
    void *enter(void *ptr, std::unique_ptr<Block> served);
    ebb_block_record foreign_record_of(const void *ptr, bool take) const;   // needs the lock
    static std::optional<Block> find_in(const Heap &heap, const void *ptr); // needs the lock
    void report(void *ptr, int64_t change);
    void announce_free(void *ptr, const Block &block);
    ebb_status request(Block &block, const Target &target, void *address, uint64_t flags,
                       void **out) const;
    void give_back(void *ptr, Block &block);

    // pressure.cpp
    std::vector<Target> lenders(bool across_streams);
    void *recover(Block &block, ebb_status status);
    std::string describe_bound(const Block &block, size_t free_bytes) const;
    [[noreturn]] void fail(const Block &block, const std::string &explanation);
    void relieve();
    void fence_context();
    void forget_released_graphs(MempoolId_t id);
    void trim_unfollowed(MempoolId_t id, bool only_if_idle);
    void collect_retired();
    bool has_idle_memory(MempoolId_t id);
    ebb_owner_stats owner_stats() const;
    bool wait_for_all_streams(); // false if it could not

    // pools.cpp; open needs the routes' lock alone, and those after it the device's
    std::vector<std::shared_ptr<PrivatePool>> foreign_pools();
    bool capture_is_open();
    void close_joins(MempoolId_t id);
    Target route(Stream stream);
    Target open(const std::shared_ptr<PrivatePool> &pool, bool captured);
    Route take_route(std::vector<Route>::iterator route); // needs both
    void update_backing(const PrivatePool &pool);
    const std::shared_ptr<PrivatePool> &find_pool(MempoolId_t id);
    const std::shared_ptr<PrivatePool> &use_pool(MempoolId_t id, bool for_graphs);

    // snapshot.cpp
    void observe(const ebb_event &event);
    void note_mapping(const ebb_event &event);
    void describe(const Heap &heap, ForeignHeap *foreign, std::vector<SegmentInfo> &segments);

    const c10::DeviceIndex index_;
    History &history_;
    OomObservers &observers_;
    Heap heap_;
    size_t chunk_bytes_ = 0;
    size_t capacity_ = 0;
    Footprint footprint_;
    Usage usage_;

    std::atomic<bool> has_routes_{false};

    std::mutex capture_gate_; // held over calls that would break a capture, before the lock

    // Held while a route's filter runs, which calls CUDA and dies with its graph. Routes, the
    // portable pool and the uses, options and heaps of private pools change only under both locks.
    std::mutex routes_mutex_;

    BriefLock mutex_;
    std::vector<const Heap *> foreign_heaps_;
    double fraction_ = 1;
    std::map<MempoolId_t, std::shared_ptr<PrivatePool>> pools_;
    std::vector<std::shared_ptr<PrivatePool>> retired_; // released, perhaps with live blocks
    // After enable_debug_mode, PyTorch never destroys these, so the pool cannot see them end.
    std::map<cudaGraph_t, Graph> undestroyed_graphs_;
    std::vector<Route> routes_;
    std::map<MempoolId_t, std::thread::id> abandoned_; // routes that may still be ended
    std::shared_ptr<PrivatePool> portable_;            // while it is in use
};

} // namespace ebballoc
