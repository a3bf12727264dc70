// A warm allocate-and-free pair through PyTorch's C++ interface, with 1,000 blocks live.
#include <c10/cuda/CUDACachingAllocator.h>

#include <chrono>
#include <cmath>
#include <random>

namespace
{

namespace caching = c10::cuda::CUDACachingAllocator;

constexpr size_t kLive = 1000;
constexpr size_t kPairs = 50000;

struct Step {
    size_t slot;
    size_t bytes;
};

} // namespace

// With `churn`, each pair replaces a random live block with one of a random size from 512 bytes to
// 2 MiB. Without, it takes and frees 4 KiB.
extern "C" __attribute__((visibility("default"))) double pair_nanoseconds(bool churn)
{
    std::mt19937 random(1);
    auto any_size = [&] {
        return static_cast<size_t>(std::exp2(std::uniform_real_distribution(9.0, 21.0)(random)));
    };

    std::vector<void *> live(kLive);
    for (void *&block : live)
        block = caching::raw_alloc(any_size());
    std::vector<Step> steps(kPairs);
    for (Step &step : steps)
        step = {random() % kLive, any_size()};

    auto run = [&] {
        for (const Step &step : steps) {
            if (churn) {
                caching::raw_delete(live[step.slot]);
                live[step.slot] = caching::raw_alloc(step.bytes);
            } else {
                caching::raw_delete(caching::raw_alloc(4096));
            }
        }
    };
    run();
    auto start = std::chrono::steady_clock::now();
    run();
    std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;

    for (void *block : live)
        caching::raw_delete(block);
    return elapsed.count() / kPairs;
}
