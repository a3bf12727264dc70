/*
 * Several processes sum their vectors with a kernel that reads through peer pointers: once on the
 * heap, by addition, and once after a rendezvous, from the device array. Ranks take the GPUs in
 * turn. nvcc -arch=native all_reduce.cu $(pkg-config --cflags --libs ebballoc) && ./a.out 4
 */
#include <ebballoc/symmetric.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

constexpr int kMostRanks = 16, kCount = 1 << 20, kThreads = 256, kRounds = 10;
constexpr size_t kBytes = kCount * sizeof(int);

static void require(bool holds, const char *otherwise)
{
    if (!holds) {
        std::fprintf(stderr, "%s\n", otherwise);
        std::exit(1);
    }
}

static void check(ebb_status status)
{
    require(status == EBB_OK, ebb_last_error());
}

static void check(cudaError_t error)
{
    require(error == cudaSuccess, cudaGetErrorString(error));
}

// ---- The kernels ----

__host__ __device__ static int value(int rank, int round, int i)
{
    return (rank + 1) * (i % 1000) + round;
}

__global__ static void produce(int *mine, int rank, int round)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    mine[i] = value(rank, round, i);
}

struct ByAddition {
    const char *first; // rank 0's copy
    ptrdiff_t stride;
    __device__ const void *operator[](int rank) const { return first + rank * stride; }
};

template <typename Peers>
__global__ static void sum(Peers peers, int size, int *result)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    int total = 0;

    for (int rank = 0; rank < size; rank++)
        total += static_cast<const int *>(peers[rank])[i];
    result[i] = total;
}

template <typename Peers>
static void all_reduce(ebb_team *team, ebb_window *window, void *mine, Peers peers)
{
    ebb_window_info info = {sizeof info};
    std::vector<int> sums(kRounds * kCount);
    int *results;

    check(ebb_window_describe(window, &info));
    check(cudaMalloc(&results, kRounds * kBytes));
    for (int round = 0; round < kRounds; round++) {
        produce<<<kCount / kThreads, kThreads>>>(static_cast<int *>(mine), info.rank, round);
        check(ebb_barrier(window, 0, nullptr, 0)); // every rank has written
        sum<<<kCount / kThreads, kThreads>>>(peers, info.size, results + round * kCount);
        check(ebb_barrier(window, 0, nullptr, 0)); // every rank has read
    }
    check(cudaMemcpy(sums.data(), results, kRounds * kBytes, cudaMemcpyDeviceToHost));
    check(ebb_team_check(team));
    check(cudaFree(results));

    for (int at = 0; at < kRounds * kCount; at++) {
        for (int rank = 0; rank < info.size; rank++)
            sums[at] -= value(rank, at / kCount, at % kCount);
        require(sums[at] == 0, "a sum is wrong");
    }
}

// ---- A rank ----

// A team on one host gathers only once, so one page that the processes share will do.
static struct Board {
    std::atomic<int> arrived;
    char notes[kMostRanks * 4096];
} * board;

static ebb_status all_gather(void *context, const void *mine, void *all, size_t bytes,
                             uint64_t timeout_ms)
{
    const auto *team = static_cast<const ebb_team_options *>(context);
    auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(timeout_ms);

    std::memcpy(board->notes + team->rank * bytes, mine, bytes);
    for (board->arrived++; board->arrived < team->size; usleep(100))
        if (std::chrono::steady_clock::now() > deadline)
            return EBB_ERR_TIMEOUT;
    std::memcpy(all, board->notes, team->size * bytes);
    return EBB_OK;
}

static void on_the_heap(ebb_team *team)
{
    ebb_heap_info info = {sizeof info};
    ebb_heap *heap;
    void *mine;

    check(ebb_heap_create(team, nullptr, &heap));
    check(ebb_heap_describe(heap, &info));
    check(ebb_heap_alloc(heap, kBytes, &mine));
    all_reduce(team, info.window, mine,
               ByAddition{static_cast<char *>(mine) - info.rank * info.stride, info.stride});
    check(ebb_heap_free(heap, mine, nullptr));
}

static void after_a_rendezvous(ebb_arena *arena, ebb_team *team)
{
    ebb_window_info info = {sizeof info};
    ebb_window *window;
    void *mine;

    check(ebb_arena_alloc(arena, kBytes, 0, &mine));
    check(ebb_rendezvous(team, mine, nullptr, &window));
    check(ebb_window_describe(window, &info));
    all_reduce(team, window, mine, info.device_peers);
    check(ebb_window_close(window, nullptr));
    check(ebb_arena_free(arena, mine, nullptr));
}

static void run_rank(int rank, int size)
{
    ebb_team_options options = {sizeof options, rank, size, all_gather, &options};
    ebb_arena *arena;
    ebb_team *team;
    ebb_pool *pool;
    int devices;

    check(ebb_device_count(&devices));
    check(cudaSetDevice(rank % devices));
    check(ebb_device_pool(rank % devices, &pool));
    check(ebb_arena_create(pool, nullptr, &arena));
    check(ebb_team_create(arena, &options, &team));
    on_the_heap(team);
    after_a_rendezvous(arena, team);
    check(ebb_arena_destroy(arena));
    std::printf("rank %d of %d on device %d: all sums are exact\n", rank, size, rank % devices);
}

int main(int argc, char **argv)
{
    int size = argc > 1 ? std::atoi(argv[1]) : 2;
    int failures = 0;

    require(size >= 1 && size <= kMostRanks, "usage: all_reduce [RANKS, from 1 to 16]");
    void *page =
        mmap(nullptr, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(page != MAP_FAILED, "mmap failed");
    board = static_cast<Board *>(page);
    for (int rank = 0; rank < size; rank++) {
        pid_t child = fork();

        require(child >= 0, "fork failed");
        if (child == 0) {
            run_rank(rank, size);
            return 0;
        }
    }
    for (int status; wait(&status) > 0;)
        failures += status != 0;
    return failures != 0;
}
