#include "base/host.h"
#include "support/expect.h"

#include <stdlib.h>

static bool can_allocate(void)
{
    void *memory = ebb_host_alloc(1, 8);
    bool allocated = memory != NULL;

    free(memory);
    return allocated;
}

Test(host, fails_the_chosen_request_once)
{
    ebb_host_fail(2, false);
    cr_assert(can_allocate());
    cr_assert_not(can_allocate());
    cr_assert(can_allocate());
    cr_assert(ebb_host_disarm());
    cr_assert_not(ebb_host_disarm());
}

Test(host, fails_every_kind_of_request_persistently)
{
    int *items = NULL;
    size_t capacity = 0;

    ebb_host_fail(1, true);
    cr_assert_not(can_allocate());
    cr_assert_null(ebb_host_alloc_lines(8));
    cr_assert_null(ebb_host_map(MIB));
    cr_assert_not(ebb_host_grow(&items, &capacity, 1, sizeof *items));
    cr_assert(ebb_host_disarm());
    cr_assert(can_allocate());
}

Test(host, a_growing_array_keeps_its_items_even_when_growth_fails)
{
    size_t *items = NULL;
    size_t capacity = 0;

    for (size_t i = 0; i < 100; i++) {
        cr_assert(ebb_host_grow(&items, &capacity, i + 1, sizeof *items));
        items[i] = i;
    }
    cr_assert_not(ebb_host_grow(&items, &capacity, SIZE_MAX / 2, sizeof *items));
    for (size_t i = 0; i < 100; i++)
        assert_size(items[i], ==, i);
    free(items);
}

Test(host, memory_is_zeroed_and_aligned)
{
    char *lines = ebb_host_alloc_lines(100);
    char *pages = ebb_host_map(GIB);

    assert_size((uintptr_t)lines % 64, ==, 0);
    cr_assert(lines[99] == 0 && pages[GIB - 1] == 0);
    free(lines);
    ebb_host_unmap(pages, GIB);
}
