// Warm allocate-and-free pairs through PyTorch's C++ interface.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <chrono>
#include <cmath>
#include <future>
#include <random>

namespace
{

namespace caching = c10::cuda::CUDACachingAllocator;
using Clock = std::chrono::steady_clock;

constexpr size_t kLive = 1000;
constexpr size_t kPairs = 50000;
constexpr size_t kPairsPerClockRead = 50;
constexpr std::chrono::milliseconds kThreadRun{40};
constexpr int kWarmRuns = 4;

// Blocks of random sizes, from 512 bytes to 2 to the power of `most_bits`.
class Churn
{
public:
    Churn(unsigned seed, double most_bits, size_t live) : live_(live), steps_(kPairs)
    {
        std::mt19937 random(seed);
        std::uniform_real_distribution bits(9.0, most_bits);
        auto any_size = [&] { return static_cast<size_t>(std::exp2(bits(random))); };

        for (void *&block : live_)
            block = caching::raw_alloc(any_size());
        for (Step &step : steps_)
            step = {random() % live, any_size()};
    }

    Churn(const Churn &) = delete;
    Churn &operator=(const Churn &) = delete;

    ~Churn()
    {
        for (void *block : live_)
            caching::raw_delete(block);
    }

    void replace_one()
    {
        const Step &step = steps_[next_++ % kPairs];
        caching::raw_delete(live_[step.slot]);
        live_[step.slot] = caching::raw_alloc(step.bytes);
    }

    size_t replace_until(Clock::time_point end)
    {
        size_t first = next_;
        while (Clock::now() < end)
            for (size_t i = 0; i < kPairsPerClockRead; i++)
                replace_one();
        return next_ - first;
    }

private:
    struct Step {
        size_t slot;
        size_t bytes;
    };

    std::vector<void *> live_;
    std::vector<Step> steps_;
    size_t next_ = 0;
};

} // namespace

// With `churn`, each pair replaces a random live block with one of a random size up to 2 MiB.
// Without, it takes and frees 4 KiB.
extern "C" __attribute__((visibility("default"))) double pair_nanoseconds(bool churn)
{
    Churn blocks(1, 21, kLive);
    auto run = [&] {
        for (size_t i = 0; i < kPairs; i++) {
            if (churn)
                blocks.replace_one();
            else
                caching::raw_delete(caching::raw_alloc(4096));
        }
    };
    run();
    auto start = Clock::now();
    run();
    return std::chrono::duration<double, std::nano>(Clock::now() - start).count() / kPairs;
}

// Each thread has a stream of its own, and replaces its `live` blocks with ones of up to 1 MiB.
extern "C" __attribute__((visibility("default"))) double million_pairs_a_second(unsigned threads,
                                                                                unsigned live)
{
    static std::vector<c10::cuda::CUDAStream> streams; // kept, so that the caches stay warm
    std::atomic<unsigned> filling{threads};
    std::promise<Clock::time_point> filled;
    auto run = [&, start = filled.get_future().share()](unsigned index) {
        c10::cuda::CUDAStreamGuard guard(streams[index]);
        Churn blocks(index + 1, 20, live);

        if (--filling == 0)
            filled.set_value(Clock::now());
        blocks.replace_until(start.get() + kWarmRuns * kThreadRun);
        return blocks.replace_until(start.get() + (kWarmRuns + 1) * kThreadRun);
    };

    while (streams.size() < threads)
        streams.push_back(c10::cuda::getStreamFromPool());
    std::vector<std::future<size_t>> counts;
    for (unsigned index = 0; index < threads; index++)
        counts.push_back(std::async(std::launch::async, run, index));
    double pairs = 0;
    for (auto &count : counts)
        pairs += static_cast<double>(count.get());
    return pairs / std::chrono::duration<double, std::micro>(kThreadRun).count();
}
