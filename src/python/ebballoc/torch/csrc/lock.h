// A lock for the few instructions of bookkeeping around each allocation.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace ebballoc
{

// Costs one atomic instruction where std::mutex costs two, and two calls.
class BriefLock
{
public:
    void lock()
    {
        while (taken_.exchange(true, std::memory_order_acquire))
            wait();
    }

    void unlock() { taken_.store(false, std::memory_order_release); }

private:
    // The holder may have lost its core, or be taking a snapshot.
    void wait() const
    {
        constexpr unsigned kSpins = 256;
        constexpr unsigned kYields = 16;

        for (unsigned tries = 0; taken_.load(std::memory_order_relaxed); tries++) {
            if (tries >= kSpins + kYields)
                std::this_thread::sleep_for(std::chrono::microseconds(20));
            else if (tries >= kSpins)
                std::this_thread::yield();
        }
    }

    std::atomic<bool> taken_{false};
};

} // namespace ebballoc
