#include "replay/input.h"

#include "base/size.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static ebb_status fail_io(const char *what, int error)
{
    return ebb_fail(EBB_ERR_IO, "%s: %s", what, strerror(error));
}

static ebb_status decompress(struct input *input, char *const command[])
{
    posix_spawn_file_actions_t actions;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_io("cannot make a pipe", errno);
    /* Were this ignored by our parent, the exit status would be lost. */
    (void)signal(SIGCHLD, SIG_DFL);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input->descriptor, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    int error = posix_spawnp(&input->decompressor, command[0], &actions, NULL, command, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    close(input->descriptor);
    input->descriptor = ends[0];
    input->program = command[0];
    if (error == 0)
        return EBB_OK;
    input->decompressor = 0;
    return ebb_fail(EBB_ERR_IO, "it is compressed, and `%s` cannot be run: %s", command[0],
                    strerror(error));
}

ebb_status ebb_input_open(struct input *input, const char *path)
{
    char signature[5] = {0};
    struct stat status;

    *input = (struct input){0};
    input->descriptor = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)
                                               : open(path, O_RDONLY | O_CLOEXEC);
    if (input->descriptor < 0 || fstat(input->descriptor, &status) != 0)
        return fail_io("cannot open it", errno);
    if ((uint64_t)status.st_size > MAX_TRACE_BYTES)
        return ebb_fail(EBB_ERR_INVALID, "the file is longer than the limit of %s",
                        ebb_size_text(MAX_TRACE_BYTES).text);
    if (pread(input->descriptor, signature, sizeof signature, 0) < 0)
        return EBB_OK; /* a pipe */
    if (memcmp(signature, "\xfd\x37zXZ", 5) == 0)
        return decompress(input, (char *[]){"xz", "-dc", "--memlimit-decompress=1GiB", NULL});
    if (memcmp(signature, "\x1f\x8b", 2) == 0)
        return decompress(input, (char *[]){"gzip", "-dc", NULL});
    return EBB_OK;
}

static bool decompressor_succeeded(struct input *input)
{
    int status = 0;

    while (waitpid(input->decompressor, &status, 0) < 0 && errno == EINTR)
        continue;
    input->decompressor = 0;
    return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

static ebb_status read_input(void *context, void *buffer, size_t capacity, size_t *got)
{
    struct input *input = context;
    ssize_t count;

    do
        count = read(input->descriptor, buffer, capacity);
    while (count < 0 && errno == EINTR);
    if (count < 0)
        return fail_io("cannot read it", errno);
    if (count == 0 && input->decompressor && !decompressor_succeeded(input))
        return ebb_fail(EBB_ERR_IO, "`%s` could not decompress it: it is damaged or cut short",
                        input->program);
    *got = (size_t)count;
    return EBB_OK;
}

struct byte_source ebb_input_source(struct input *input)
{
    return (struct byte_source){.read = read_input, .context = input};
}

void ebb_input_close(struct input *input)
{
    if (input->decompressor) {
        kill(input->decompressor, SIGKILL);
        (void)decompressor_succeeded(input);
    }
    if (input->descriptor >= 0)
        close(input->descriptor);
}
