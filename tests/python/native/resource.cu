// The C++ resource under Thrust and, with -DWITH_RMM, under RMM.
#include <ebballoc/inspect.h>
#include <ebballoc/thrust.hpp>

#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#ifdef WITH_RMM
#include <ebballoc/rmm.hpp>

#include <rmm/device_uvector.hpp>
#include <rmm/mr/per_device_resource.hpp>
#endif

#include <cstdio>
#include <cstdlib>
#include <string>

#if CCCL_VERSION >= 3001000
static_assert(cuda::mr::resource_with<ebballoc::resource, cuda::mr::device_accessible>);
#elif defined(LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
static_assert(cuda::mr::async_resource_with<ebballoc::resource, cuda::mr::device_accessible>);
#endif

#define EXPECT(condition) expect(condition, #condition)

constexpr int count = 1 << 22;
constexpr std::size_t too_much = std::size_t{1} << 42;

static void expect(bool holds, const char *text)
{
    if (!holds) {
        std::fprintf(stderr, "failed: %s\n", text);
        std::exit(1);
    }
}

static ebb_stats stats()
{
    ebb_stats result{};

    result.struct_size = sizeof(result);
    EXPECT(ebb_pool_stats(ebb_device_pool_if_any(0), &result) == EBB_OK);
    return result;
}

static std::string owner_of(const void *ptr)
{
    ebb_block_info block{};

    block.struct_size = sizeof(block);
    return ebb_lookup(nullptr, ptr, &block) == EBB_OK ? block.owner : "";
}

template <class Error, class Action>
static bool throws(Action action)
{
    try {
        action();
    } catch (const Error &) {
        return true;
    }
    return false;
}

static void use_thrust(cudaStream_t stream)
{
    thrust::device_vector<int, ebballoc::thrust_allocator<int>> values(count);
    ebballoc::thrust_allocator<char> scratch{cuda::stream_ref(stream)};

    thrust::sequence(values.begin(), values.end(), count, -1);
    thrust::sort(thrust::cuda::par(scratch).on(stream), values.begin(), values.end());
    EXPECT(values.front() == 1 && values.back() == count);
    EXPECT(owner_of(values.data().get()) == "thrust");
    EXPECT(stats().need_bytes >= 2 * sizeof(int) * count); // the sort's copy came from the pool
}

static void use_resource()
{
    const ebballoc::resource resource("mine");
    void *ptr = resource.allocate_sync(100, 4096);

    EXPECT(reinterpret_cast<std::uintptr_t>(ptr) % 4096 == 0 && owner_of(ptr) == "mine");
    resource.deallocate_sync(ptr, 100, 4096);
    EXPECT(throws<std::bad_alloc>([&] { return resource.allocate_sync(too_much); }));
    EXPECT(throws<ebballoc::error>([&] { return resource.allocate_sync(1, 3000); }));
}

#ifdef WITH_RMM
static void use_rmm(cudaStream_t stream)
{
    rmm::mr::set_current_device_resource(ebballoc::rmm_resource());
    rmm::device_uvector<int> values(count, cuda::stream_ref(stream));

    values.set_element(count - 1, 7, cuda::stream_ref(stream));
    EXPECT(values.back_element(cuda::stream_ref(stream)) == 7);
    EXPECT(owner_of(values.data()) == "rmm");
    EXPECT(throws<rmm::out_of_memory>([&] { values.resize(too_much, cuda::stream_ref(stream)); }));
}
#endif

int main()
{
    cudaStream_t stream = nullptr;

    EXPECT(cudaStreamCreate(&stream) == cudaSuccess);
    use_thrust(stream);
    use_resource();
#ifdef WITH_RMM
    use_rmm(stream);
#endif
    EXPECT(stats().live_bytes == 0);
    return 0;
}
