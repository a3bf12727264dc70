// Moves chunks under kernels that overlap by programmatic dependent launch.
//
// Each round allocates in the other of two scopes, so its chunks move while the last round's
// kernel, which has already let its successor start, still reads and writes their old addresses.
#include "check.h"

#include <ebballoc/inspect.h>
#include <ebballoc/scope.h>

namespace
{

constexpr int SKIPPED = 77;
constexpr unsigned ROUNDS = 300;
constexpr unsigned BLOCKS = 32;
constexpr size_t WORDS = (16 << 20) / sizeof(unsigned);

struct Counters {
    unsigned finished_blocks;
    unsigned overlaps;
    unsigned long long wrong_words;
};

__device__ void spin(long long cycles)
{
    for (long long start = clock64(); clock64() - start < cycles;) {
    }
}

__global__ void hold_back(long long cycles)
{
    spin(cycles);
}

// Writes the block, lets the next grid start, and only later checks the block and overwrites it.
__global__ void use(unsigned *words, unsigned round, bool waits, Counters *counters)
{
    size_t first = blockIdx.x * blockDim.x + threadIdx.x;
    size_t stride = gridDim.x * blockDim.x;

    if (first == 0 && atomicAdd(&counters->finished_blocks, 0) < round * BLOCKS)
        atomicAdd(&counters->overlaps, 1);
    if (waits)
        cudaGridDependencySynchronize();
    for (size_t i = first; i < WORDS; i += stride)
        words[i] = round;
    cudaTriggerProgrammaticLaunchCompletion();
    spin(200000);
    unsigned wrong = 0;
    for (size_t i = first; i < WORDS; i += stride) {
        wrong += static_cast<volatile unsigned *>(words)[i] != round;
        words[i] = ~round;
    }
    if (wrong)
        atomicAdd(&counters->wrong_words, wrong);
    __syncthreads();
    if (threadIdx.x == 0)
        atomicAdd(&counters->finished_blocks, 1);
}

void launch(cudaStream_t stream, void *block, unsigned round, bool waits, Counters *counters)
{
    cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config{BLOCKS, 256, 0, stream, &overlap, 1};

    CHECK(cudaLaunchKernelEx(&config, use, static_cast<unsigned *>(block), round, waits,
                             counters) == cudaSuccess);
}

Counters run(bool waits)
{
    ebb_pool_options options{sizeof options, "cuda"};
    ebb_stats stats{sizeof stats};
    ebb_pool *pool;
    cudaStream_t stream;
    Counters *counters;
    Counters seen;
    cudaFuncAttributes loaded;

    CHECK(ebb_pool_create(0, &options, &pool) == EBB_OK);
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    // Otherwise each free would put an event between the kernels.
    CHECK(ebb_stream_declare_long_lived(pool, stream) == EBB_OK);
    CHECK(cudaMalloc(&counters, sizeof *counters) == cudaSuccess);
    CHECK(cudaMemsetAsync(counters, 0, sizeof *counters, stream) == cudaSuccess);
    CHECK(cudaFuncGetAttributes(&loaded, use) == cudaSuccess);
    ebb_scope *scopes[2];
    for (ebb_scope *&scope : scopes)
        CHECK(ebb_scope_create(pool, nullptr, &scope) == EBB_OK);

    hold_back<<<1, 1, 0, stream>>>(1000000000);
    for (unsigned round = 0; round < ROUNDS; round++) {
        ebb_request request{sizeof request, WORDS * sizeof(unsigned), stream};
        void *block;

        request.scope = scopes[round % 2];
        CHECK(ebb_alloc_with(pool, &request, &block) == EBB_OK);
        launch(stream, block, round, waits, counters);
        CHECK(ebb_free(pool, block, stream) == EBB_OK);
    }
    CHECK(cudaStreamSynchronize(stream) == cudaSuccess);
    CHECK(cudaMemcpy(&seen, counters, sizeof seen, cudaMemcpyDeviceToHost) == cudaSuccess);
    CHECK(ebb_pool_stats(pool, &stats) == EBB_OK);
    printf("%s: %llu chunks moved, %u of %u grids overlapped, %llu wrong words\n",
           waits ? "waiting" : "not waiting", (unsigned long long)stats.moved_chunks, seen.overlaps,
           ROUNDS, seen.wrong_words);
    CHECK(stats.moved_chunks >= ROUNDS && stats.host_waits == 0);
    CHECK(ebb_pool_destroy(pool) == EBB_OK);
    return seen;
}

} // namespace

int main()
{
    int major = 0;

    if (cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0) != cudaSuccess ||
        major < 9) {
        puts("skipped: programmatic dependent launch needs a GPU of compute capability 9.0");
        return SKIPPED;
    }
    Counters correct = run(true);
    CHECK(correct.overlaps > ROUNDS / 2);
    CHECK(correct.wrong_words == 0);
    // A kernel that skips its wait is wrong under any allocator. It shows that the check can fail.
    CHECK(run(false).wrong_words > 0);
    return 0;
}
