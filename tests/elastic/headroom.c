/* The host's free memory, read from a made-up /proc and /sys. */
#include "elastic/headroom.h"

#include "support/expect.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static char root[] = "/tmp/ebb-headroom-XXXXXX";

static void make_root(void)
{
    cr_assert(mkdtemp(root));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where)
{
    (void)status, (void)type, (void)where;
    return remove(path);
}

static void remove_root(void)
{
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

TestSuite(headroom, .init = make_root, .fini = remove_root);

static void put(const char *name, const char *text)
{
    char path[256];

    (void)snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + sizeof root; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

Test(headroom, the_machines_memory_and_swap_count)
{
    assert_size(ebb_host_headroom(root), ==, SIZE_MAX);
    put("proc/meminfo", "MemFree: 1 kB\nMemAvailable:    3072 kB\nSwapFree:  1024 kB\n");
    assert_size(ebb_host_headroom(root), ==, 4 * MIB);
    assert_size(ebb_host_headroom(""), <, SIZE_MAX);
}

Test(headroom, the_tightest_group_counts_less_its_cached_files)
{
    put("proc/meminfo", "MemAvailable: 1024 kB\n");
    put("proc/self/cgroup", "0::/job/task\n");
    put("sys/fs/cgroup/job/task/memory.max", "max\n");
    assert_size(ebb_host_headroom(root), ==, MIB);
    put("sys/fs/cgroup/job/memory.max", "1000\n");
    put("sys/fs/cgroup/job/memory.current", "900\n");
    put("sys/fs/cgroup/job/memory.stat", "anon 600\ninactive_file 20\nactive_file 3\n");
    assert_size(ebb_host_headroom(root), ==, 123);
    put("sys/fs/cgroup/job/memory.current", "2000\n");
    assert_size(ebb_host_headroom(root), ==, 0);
}

Test(headroom, a_container_on_the_older_hierarchy_shows_only_its_own_group)
{
    put("proc/self/cgroup", "12:cpu,cpuacct:/other\n11:memory:/docker/1234\n0::/\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
    put("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n");
    put("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 50\n");
    assert_size(ebb_host_headroom(root), ==, 150);
}
