#include "elastic/headroom.h"

#include "base/size.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The two versions of control groups. Cached files count as used, and can be dropped. */
static const struct hierarchy {
    const char *marker; /* in /proc/self/cgroup, before the group's path */
    const char *mount;
    const char *limit;
    const char *usage;
    const char *cached[2];
} hierarchies[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", {"active_file ", "inactive_file "}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file ", "total_inactive_file "}},
};

/* Finds the first line with `key`, after a numbering if there is one, and gives the rest of it. */
static bool read_after(const char *folder, const char *name, const char *key, char rest[PATH_MAX])
{
    char line[PATH_MAX];
    bool found = false;

    if (snprintf(line, sizeof line, "%s/%s", folder, name) >= (int)sizeof line)
        return false;
    FILE *file = fopen(line, "re");
    while (file && !found && fgets(line, sizeof line, file)) {
        const char *start = *key == ':' ? line + strspn(line, "0123456789") : line;

        line[strcspn(line, "\n")] = '\0';
        found = strncmp(start, key, strlen(key)) == 0;
        if (found)
            (void)snprintf(rest, PATH_MAX, "%s", start + strlen(key));
    }
    if (file)
        (void)fclose(file);
    return found;
}

static size_t read_number(const char *folder, const char *name, const char *key, size_t otherwise)
{
    char text[PATH_MAX];
    char *end;

    if (!read_after(folder, name, key, text))
        return otherwise;
    size_t number = strtoull(text, &end, 10);
    return end == text ? otherwise : number;
}

static size_t group_headroom(const struct hierarchy *kind, const char *folder)
{
    size_t limit = read_number(folder, kind->limit, "", SIZE_MAX);

    if (limit == SIZE_MAX)
        return SIZE_MAX;
    size_t used = read_number(folder, kind->usage, "", 0);
    for (size_t i = 0; i < COUNT_OF(kind->cached); i++)
        used -= min_size(used, read_number(folder, "memory.stat", kind->cached[i], 0));
    return sub_or_zero(limit, used);
}

/* Every ancestor's limit applies. A container may show only the top of the path. */
static size_t hierarchy_headroom(const struct hierarchy *kind, const char *root)
{
    char group[PATH_MAX];
    char folder[PATH_MAX];
    size_t least = SIZE_MAX;

    if (!read_after(root, "proc/self/cgroup", kind->marker, group))
        return SIZE_MAX;
    for (char *cut = group + strlen(group); cut; cut = strrchr(group, '/')) {
        *cut = '\0';
        if (snprintf(folder, sizeof folder, "%s%s%s", root, kind->mount, group) <
            (int)sizeof folder)
            least = min_size(least, group_headroom(kind, folder));
    }
    return least;
}

size_t ebb_host_headroom(const char *root)
{
    size_t least = read_number(root, "proc/meminfo", "MemAvailable:", SIZE_MAX);

    if (least != SIZE_MAX)
        least = (least + read_number(root, "proc/meminfo", "SwapFree:", 0)) * KIB;
    for (size_t i = 0; i < COUNT_OF(hierarchies); i++)
        least = min_size(least, hierarchy_headroom(&hierarchies[i], root));
    return least;
}
