/* A process exports a block, and its child imports it. The ticket travels through a pipe. */
#include <ebballoc/share.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(ebb_status status)
{
    if (status != EBB_OK) {
        (void)fprintf(stderr, "%s\n", ebb_last_error());
        exit(1);
    }
}

static void import_block(ebb_pool *pool, const ebb_ticket *ticket)
{
    ebb_import_options options = {.struct_size = sizeof options, .flags = EBB_IMPORT_READ_ONLY};
    ebb_import_info info = {.struct_size = sizeof info};
    ebb_import *import;

    check(ebb_import_open(pool, ticket, &options, &import));
    check(ebb_import_describe(import, &info));
    printf("imported %zu bytes at %p\n", info.bytes, info.ptr);
    check(ebb_import_close(import, EBB_ALL_STREAMS));
}

static int export_block(ebb_pool *pool, int pipe_to_importer)
{
    ebb_request request = {.struct_size = sizeof request,
                           .bytes = 64 << 20,
                           .flags = EBB_ALLOC_CONTIGUOUS | EBB_ALLOC_READY};
    ebb_export *offer;
    ebb_ticket ticket;
    void *block;
    int status = 1;

    check(ebb_alloc_with(pool, &request, &block));
    check(ebb_export_open(pool, block, 0, &ticket, &offer));
    if (write(pipe_to_importer, &ticket, sizeof ticket) == sizeof ticket)
        wait(&status);
    check(ebb_export_close(offer));
    check(ebb_free(pool, block, NULL));
    return status != 0;
}

int main(void)
{
    ebb_ticket ticket;
    ebb_pool *pool;
    int ends[2];

    if (pipe(ends) != 0)
        return 1;
    pid_t child = fork(); /* before CUDA starts */
    close(ends[child ? 0 : 1]);
    check(ebb_device_pool(0, &pool));
    if (child)
        return export_block(pool, ends[1]);
    if (read(ends[0], &ticket, sizeof ticket) != sizeof ticket)
        return 1;
    import_block(pool, &ticket);
    return 0;
}
