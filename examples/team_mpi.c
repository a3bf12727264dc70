/*
 * A team on MPI, with a symmetric heap and a signal that goes once round the ranks.
 *   mpicc team_mpi.c $(pkg-config --cflags --libs ebballoc) && mpiexec -n 4 ./a.out
 */
#include <ebballoc/symmetric.h>

#include <mpi.h>
#include <stdio.h>

static void check(ebb_status status)
{
    if (status != EBB_OK) {
        (void)fprintf(stderr, "%s\n", ebb_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static ebb_status all_gather(void *communicator, const void *mine, void *all, size_t bytes,
                             uint64_t timeout_ms)
{
    double started = MPI_Wtime();
    MPI_Request request;

    MPI_Iallgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, *(MPI_Comm *)communicator,
                   &request);
    for (int done = 0; !done; MPI_Test(&request, &done, MPI_STATUS_IGNORE))
        /* MPI cannot cancel a collective, and would write to `all` after we had returned. */
        if ((MPI_Wtime() - started) * 1000 > (double)timeout_ms)
            MPI_Abort(MPI_COMM_WORLD, EBB_ERR_TIMEOUT);
    return EBB_OK; /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker): MPI_Test has ended it */
}

static void use_heap(ebb_team *team)
{
    ebb_heap_info info = {.struct_size = sizeof info};
    ebb_heap *heap;
    void *mine;

    check(ebb_heap_create(team, NULL, &heap));
    check(ebb_heap_describe(heap, &info));
    check(ebb_heap_alloc(heap, 1 << 20, &mine));
    int next = (info.rank + 1) % info.size;
    int previous = (info.rank + info.size - 1) % info.size;
    void *theirs = (char *)mine + (next - info.rank) * info.stride;

    /* A kernel that writes to `theirs` would be queued here. */
    check(ebb_signal(info.window, next, 0, NULL, 0));
    check(ebb_wait_signal(info.window, previous, 0, NULL, 0));
    check(ebb_heap_free(heap, mine, NULL));
    check(ebb_team_check(team));
    printf("rank %d of %d reached rank %d at %p\n", info.rank, info.size, next, theirs);
}

int main(int argc, char **argv)
{
    MPI_Comm world = MPI_COMM_WORLD;
    ebb_team_options options = {
        .struct_size = sizeof options, .all_gather = all_gather, .context = &world};
    ebb_arena *arena;
    ebb_team *team;
    ebb_pool *pool;
    int devices;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(world, &options.rank);
    MPI_Comm_size(world, &options.size);
    check(ebb_device_count(&devices));
    check(ebb_device_pool(options.rank % devices, &pool));
    check(ebb_arena_create(pool, NULL, &arena));
    check(ebb_team_create(arena, &options, &team));
    use_heap(team);
    check(ebb_arena_destroy(arena));
    return MPI_Finalize();
}
