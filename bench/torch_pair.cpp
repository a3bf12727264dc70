// A warm allocate-and-free pair through PyTorch's C++ interface, with 1,000 other blocks live.
#include <c10/cuda/CUDACachingAllocator.h>

#include <chrono>

namespace caching = c10::cuda::CUDACachingAllocator;

extern "C" __attribute__((visibility("default"))) double pair_nanoseconds(int pairs)
{
    auto size = [](size_t index) { return size_t{512} << (index % 13); }; // up to 2 MiB
    auto run = [&](int count) {
        for (int index = 0; index < count; index++)
            caching::raw_delete(caching::raw_alloc(size(index)));
    };

    std::vector<c10::DataPtr> live;
    for (size_t index = 0; index < 1000; index++)
        live.push_back(caching::get()->allocate(size(index)));
    run(1000);

    auto start = std::chrono::steady_clock::now();
    run(pairs);
    std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
    return elapsed.count() / pairs;
}
