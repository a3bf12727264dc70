#include "support/expect.h"

#include <ebballoc/inspect.h>
#include <ebballoc/torch.h>

static void start(void)
{
    rig_start(&(struct emulator_config){.lag_ns = 50 * MILLISECOND});
}

static void finish(void)
{
    rig_verify();
    RIG_OK(ebb_shutdown());
}

TestSuite(torch_pair, .init = start, .fini = finish, .timeout = 60);

Test(torch_pair, allocates_for_torch_and_fails_with_null)
{
    ebb_block_info block = {.struct_size = sizeof(block)};
    void *ptr = ebb_torch_alloc(2 * MIB, 0, NULL);

    assert_ok(ebb_lookup(NULL, ptr, &block));
    cr_assert_str_eq(block.owner, "torch");
    cr_assert_eq((uintptr_t)ptr % 512, 0);
    cr_assert_null(ebb_torch_alloc(4096 * GIB, 0, NULL));
    cr_assert_null(ebb_torch_alloc(MIB, 99, NULL));

    ebb_torch_free(NULL, 0, 0, NULL);
    ebb_torch_free(ptr, 2 * MIB, 0, NULL);
    assert_fails(ebb_lookup(NULL, ptr, &block), EBB_ERR_NOT_ALLOCATED, "");
}

Test(torch_pair, frees_behind_other_streams_when_its_own_is_gone)
{
    cu_stream own = rig_stream(), reader = rig_stream(), next = rig_stream();
    void *ptr = ebb_torch_alloc(2 * MIB, 0, own);

    rig_fill(own, ptr, 2 * MIB, 1);
    rig_sync(own);
    RIG_CU(rig.driver->stream_destroy(own));
    rig_delay(reader, 100 * MILLISECOND);
    rig_expect(reader, ptr, 2 * MIB, 1);
    ebb_torch_free(ptr, 2 * MIB, 0, own);

    rig_fill(next, ebb_torch_alloc(2 * MIB, 0, next), 2 * MIB, 2);
    assert_ok(ebb_pool_trim(ebb_device_pool_if_any(0)));
}
