// The record of allocator events behind torch.cuda.memory._record_memory_history.
#pragma once

#include "compat.h"

#include <deque>
#include <mutex>

namespace ebballoc
{

struct Event {
    TraceEntry::Action action;
    c10::DeviceIndex device;
    uintptr_t address;
    size_t bytes;
    cudaStream_t stream;
    MempoolId_t pool;
};

// What a thread has asked to have written on its events.
struct Labels {
    std::vector<std::string> compile_contexts;
    std::string user_metadata;

    static Labels &of_this_thread();
};

// The pool's observer calls it, so it takes no lock but its own and never calls the pool.
class History
{
public:
    // While one that is `active` exists, its thread gathers no stacks.
    class NoStacks
    {
    public:
        explicit NoStacks(bool active) : outer_(std::exchange(no_stacks_, no_stacks_ || active)) {}
        NoStacks(const NoStacks &) = delete;
        NoStacks &operator=(const NoStacks &) = delete;
        ~NoStacks() { no_stacks_ = outer_; }

    private:
        bool outer_;
    };

    void configure(HistoryOptions options);
    void attach(caching::AllocatorTraceTracker tracker);

    bool enabled() const { return enabled_.load(std::memory_order_relaxed); }
    bool wanted() const { return wanted_.load(std::memory_order_relaxed); }

    // The caller's stack, if stacks are kept at this level. Takes the GIL, so hold no lock.
    Context gather(caching::RecordContext level) const
    {
        return when_.load(std::memory_order_acquire) < level || no_stacks_ ? nullptr
                                                                           : gather_.load()();
    }

    void record(const Event &event, const Context &context);
    void annotate(c10::DeviceIndex device,
                  const std::vector<std::pair<std::string, std::string>> &fields);

    void copy_to(caching::SnapshotInfo &snapshot);

private:
    // PyTorch has no call to detach one, so the list only grows, and is read without the lock.
    struct Tracker {
        caching::AllocatorTraceTracker notify;
        std::atomic<Tracker *> next{nullptr};
    };

    template <typename Entry>
    void append(std::deque<Entry> &ring, Entry entry);

    static inline thread_local bool no_stacks_ = false;

    std::atomic<bool> enabled_{false};
    std::atomic<bool> wanted_{false}; // enabled, or a tracker listens
    std::atomic<caching::RecordContext> when_{caching::RecordContext::NEVER};
    std::atomic<caching::CreateContextFn> gather_{nullptr};
    std::atomic<Tracker *> trackers_{nullptr};

    std::mutex mutex_;
    HistoryOptions options_;
    std::deque<std::deque<TraceEntry>> traces_; // by device
    std::deque<AnnotationEntry> annotations_;
    c10::ApproximateClockToUnixTimeConverter clock_;
};

// Marks what the pool does on this thread as done for PyTorch, and names the stack behind it.
class Cause
{
public:
    explicit Cause(const Context &context) : outer_(std::exchange(current_, &context)) {}
    Cause(const Cause &) = delete;
    Cause &operator=(const Cause &) = delete;
    ~Cause() { current_ = outer_; }

    static bool is_pytorch() { return current_ != nullptr; }
    static Context current() { return current_ ? *current_ : nullptr; }

private:
    static inline thread_local const Context *current_ = nullptr;
    const Context *outer_;
};

} // namespace ebballoc
