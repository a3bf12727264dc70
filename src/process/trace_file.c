#include "process/trace_file.h"

#include "base/clock.h"
#include "base/status.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_ROW_BYTES = 512, TEXT_BYTES = 16384, MAX_NAME_TRIES = 1000 };

static int write_all(int descriptor, const char *text, size_t length)
{
    while (length > 0) {
        ssize_t count = write(descriptor, text, length);
        if (count < 0 && errno != EINTR)
            return errno;
        if (count > 0) {
            text += count;
            length -= (size_t)count;
        }
    }
    return 0;
}

/* ---- The name ---- */

/* Makes the file ours and empty, unless it holds the trace of another process of this job. */
static bool claim(int descriptor)
{
    struct stat status;

    if (fstat(descriptor, &status) == 0 && !S_ISREG(status.st_mode))
        return true;
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return false;
    /* `ebballoc run` has emptied the file, so what is in it now comes from this run. */
    if (getenv("_EBB_TRACE_EMPTIED"))
        return fstat(descriptor, &status) == 0 && status.st_size == 0;
    return ftruncate(descriptor, 0) == 0;
}

static int open_name(const char *name, int length, int flags)
{
    if (length < PATH_MAX)
        return open(name, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666);
    errno = ENAMETOOLONG;
    return -1;
}

/* "job.csv" becomes "job.1234.csv", or "job.1234-2.csv" if a process id has come round again. */
static int open_sibling(const char *path)
{
    const char *base = strrchr(path, '/');
    const char *dot = strrchr(base ? base : path, '.');
    int stem = (int)(dot ? (size_t)(dot - path) : strlen(path));

    for (int attempt = 1;; attempt++) {
        char name[PATH_MAX];
        char again[16] = "";

        if (attempt > 1)
            (void)snprintf(again, sizeof again, "-%d", attempt);
        int length =
            snprintf(name, sizeof name, "%.*s.%d%s%s", stem, path, getpid(), again, path + stem);
        int descriptor = open_name(name, length, O_EXCL);
        if (descriptor >= 0 || errno != EEXIST || attempt == MAX_NAME_TRIES)
            return descriptor;
    }
}

static int open_for_process(const char *pattern)
{
    const char *mark = strstr(pattern, "%p");
    char path[PATH_MAX];
    int length = mark ? snprintf(path, sizeof path, "%.*s%d%s", (int)(mark - pattern), pattern,
                                 getpid(), mark + 2)
                      : snprintf(path, sizeof path, "%s", pattern);
    int descriptor = open_name(path, length, 0);

    if (descriptor < 0 || claim(descriptor))
        return descriptor;
    close(descriptor);
    return open_sibling(path);
}

ebb_status ebb_trace_file_create(const char *pattern, int *descriptor)
{
    static const char header[] =
        "Thread,Time,Action,Pointer,Size,Stream,Device,Owner,Held,Scope,Order,Version\n";
    int opened = open_for_process(pattern);
    int error = opened < 0 ? errno : write_all(opened, header, strlen(header));

    if (error == 0) {
        *descriptor = opened;
        return EBB_OK;
    }
    if (opened >= 0)
        close(opened);
    return ebb_fail(EBB_ERR_IO, "EBB_TRACE: cannot write \"%.1000s\": %s", pattern,
                    strerror(error));
}

/* ---- Rows ---- */

static void format_name(char *to, const char *name)
{
    bool quoted = strpbrk(name, ",;\"\t\r\n");

    if (quoted)
        *to++ = '"';
    if (trace_name_is_guarded(name))
        *to++ = '\'';
    for (; *name; *to++ = *name++)
        if (*name == '"')
            *to++ = '"';
    if (quoted)
        *to++ = '"';
    *to = '\0';
}

static const char *action_name(ebb_event_kind kind)
{
    if (kind == EBB_EVENT_OUT_OF_MEMORY)
        return "allocate failure";
    return kind == EBB_EVENT_ALLOC ? "allocate" : "free";
}

static size_t format_row(char *to, const struct trace_row *row)
{
    unsigned seconds = (unsigned)(row->time_ns / SECOND);
    char owner[2 * EBB_MAX_NAME + 4];

    format_name(owner, row->owner);
    return (size_t)snprintf(
        to, MAX_ROW_BYTES,
        "%d,%02u:%02u:%02u.%06u,%s,0x%" PRIxPTR ",%zu,0x%" PRIxPTR ",%d,%s,%zu,%" PRIu64 ",%s,%d\n",
        row->thread, seconds / 3600, seconds / 60 % 60, seconds % 60,
        (unsigned)(row->time_ns % SECOND / MICROSECOND), action_name(row->kind), row->pointer,
        row->bytes, row->stream, row->device, owner, row->held_bytes, row->scope_id,
        row->any_stream ? "any" : "stream", EBB_TRACE_VERSION);
}

int ebb_trace_file_write(int descriptor, const struct trace_row *rows, size_t count)
{
    char text[TEXT_BYTES];
    int error = 0;

    for (size_t done = 0; done < count && error == 0;) {
        size_t length = 0;

        while (done < count && length + MAX_ROW_BYTES <= sizeof text)
            length += format_row(text + length, &rows[done++]);
        error = write_all(descriptor, text, length);
    }
    return error;
}
