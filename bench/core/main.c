/* usage: ebb-bench [--rmm LIBRARY] [SECTION...]. LIBRARY is built from rmm_pool.cpp. */
#include "harness.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    void (*run)(void);
} sections[] = {
    {"pairs", bench_pairs},        {"threads", bench_threads},       {"latency", bench_hit_latency},
    {"blocks", bench_many_blocks}, {"growing", bench_growing_sizes}, {"cold", bench_cold_costs},
};

static size_t section_named(const char *name)
{
    size_t i = 0;

    while (i < COUNT_OF(sections) && strcmp(sections[i].name, name) != 0)
        i++;
    return i;
}

int main(int argc, char **argv)
{
    bool chosen[COUNT_OF(sections)] = {0};
    int first = 1;

    if (argc > 2 && strcmp(argv[1], "--rmm") == 0) {
        load_rmm(argv[2]);
        first = 3;
    }
    for (int i = first; i < argc; i++) {
        size_t section = section_named(argv[i]);
        if (section == COUNT_OF(sections)) {
            (void)fprintf(stderr, "usage: ebb-bench [--rmm LIBRARY] "
                                  "[pairs|threads|latency|blocks|growing|cold]...\n");
            return 2;
        }
        chosen[section] = true;
    }
    harness_start();
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (argc == first || chosen[i]) {
            sections[i].run();
            printf("\n");
        }
    }
    return 0;
}
