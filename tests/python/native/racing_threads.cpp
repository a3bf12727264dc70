// Threads that replace their few blocks at the same moment, through PyTorch's allocator.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <future>
#include <random>

namespace
{

namespace caching = c10::cuda::CUDACachingAllocator;

struct Count {
    std::atomic<int64_t> now{0};
    std::atomic<int64_t> peak{0};

    void add(int64_t bytes)
    {
        int64_t reached = now += bytes;
        int64_t seen = peak;
        while (seen < reached && !peak.compare_exchange_weak(seen, reached)) {
        }
    }
};

// `least` counts a block between the two calls, and `most` during them too.
class Block
{
public:
    Block(int64_t bytes, Count &least, Count &most) : bytes_(bytes), least_(least), most_(most)
    {
        most_.add(bytes_);
        ptr_ = caching::raw_alloc(bytes_);
        least_.add(bytes_);
    }

    Block(const Block &) = delete;
    Block &operator=(const Block &) = delete;

    ~Block()
    {
        least_.add(-bytes_);
        caching::raw_delete(ptr_);
        most_.add(-bytes_);
    }

private:
    int64_t bytes_;
    Count &least_;
    Count &most_;
    void *ptr_;
};

} // namespace

// Gives the two bounds between which the peak of requested bytes has to lie.
extern "C" __attribute__((visibility("default"))) void race(unsigned seed, unsigned threads,
                                                            int64_t bounds[2])
{
    Count least;
    Count most;
    auto run = [&](unsigned index) {
        c10::cuda::CUDAStreamGuard guard(c10::cuda::getStreamFromPool());
        std::mt19937 random(seed * threads + index);
        std::uniform_int_distribution<int64_t> any_size(1, 3 << 19); // small and large
        std::array<std::optional<Block>, 2> live;

        for (int step = 0; step < 1000; step++)
            live.at(random() % live.size()).emplace(any_size(random), least, most);
    };

    std::vector<std::future<void>> ends;
    ends.reserve(threads);
    for (unsigned index = 0; index < threads; index++)
        ends.push_back(std::async(std::launch::async, run, index));
    for (auto &end : ends)
        end.get();
    bounds[0] = least.peak;
    bounds[1] = most.peak;
}
