#include "history.h"

#include <algorithm>

namespace ebballoc
{

using caching::RecordContext;

Labels &Labels::of_this_thread()
{
    thread_local Labels labels;
    return labels;
}

void History::configure(HistoryOptions options)
{
    TORCH_CHECK(options.when == RecordContext::NEVER || options.gather,
                "recording stacks needs a function that gathers them");
    std::lock_guard lock(mutex_);

    // gather_ is never cleared, as another thread may be about to call it.
    if (options.gather)
        gather_ = options.gather;
    when_ = options.enabled ? options.when : RecordContext::NEVER;
    enabled_ = options.enabled;
    wanted_ = options.enabled || trackers_;
    if (!options.enabled || options.clear) {
        traces_.clear();
        annotations_.clear();
    }
    options_ = std::move(options);
}

void History::attach(caching::AllocatorTraceTracker tracker)
{
    std::lock_guard lock(mutex_);
    std::atomic<Tracker *> *end = &trackers_;
    while (*end)
        end = &end->load()->next;
    *end = new Tracker{std::move(tracker)};
    wanted_ = true;
}

template <typename Entry>
void History::append(std::deque<Entry> &ring, Entry entry)
{
    ring.push_back(std::move(entry));
    while (ring.size() > std::max<size_t>(options_.max_entries, 1))
        ring.pop_front();
}

void History::record(const Event &event, const Context &context)
{
    if (!wanted())
        return;
    const Labels &labels = Labels::of_this_thread();
    TraceEntry entry(event.action, event.device, event.address, event.bytes, event.stream,
                     event.pool, c10::getApproximateTime(),
                     when_ >= RecordContext::ALLOC ? context : nullptr,
                     labels.compile_contexts.empty() ? "N/A" : labels.compile_contexts.back(),
                     labels.user_metadata);

    // Without the lock: a tracker may take long or call the pool, whose observer needs the lock.
    for (const Tracker *tracker = trackers_; tracker; tracker = tracker->next)
        tracker->notify(entry);
    if (!enabled())
        return;

    std::lock_guard lock(mutex_);
    if (!options_.enabled ||
        std::count(options_.skipped.begin(), options_.skipped.end(), event.action))
        return;
    traces_.resize(std::max<size_t>(traces_.size(), event.device + 1));
    append(traces_[event.device], std::move(entry));
}

void History::annotate(c10::DeviceIndex device,
                       const std::vector<std::pair<std::string, std::string>> &fields)
{
    AnnotationEntry entry(device, c10::getApproximateTime());
    for (const auto &[name, value] : fields)
        entry.recordUserMetadata(name, value);

    std::lock_guard lock(mutex_);
    append(annotations_, std::move(entry));
}

void History::copy_to(caching::SnapshotInfo &snapshot)
{
    auto to_nanoseconds = clock_.makeConverter();
    auto copy = [&](const auto &ring, auto &entries) {
        entries.assign(ring.begin(), ring.end());
        for (auto &entry : entries)
            entry.time_.t_ = to_nanoseconds(entry.time_.approx_t_) / 1000;
    };

    std::lock_guard lock(mutex_);
    for (size_t device = 0; device < traces_.size(); device++)
        copy(traces_[device], snapshot.device_traces.at(device));
    copy(annotations_, snapshot.external_annotations);
}

} // namespace ebballoc
