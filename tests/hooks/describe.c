#include "support/expect.h"

#include <ebballoc/device.h>

TestSuite(describe, .timeout = 60);

Test(describe, tells_of_the_driver_and_each_device_and_makes_no_pool)
{
    ebb_driver_info driver = {.struct_size = sizeof(driver)};
    ebb_device_info device = {.struct_size = sizeof(device)};

    rig_start_emulated(&(struct emulator_config){.device_count = 3, .capacity_bytes = 2 * GIB});
    assert_ok(ebb_describe_driver(&driver));
    cr_assert_str_eq(driver.name, "emulated");
    cr_assert(driver.device_count == 3 && driver.cuda_version >= 12000);

    assert_ok(ebb_describe_device(1, &device));
    assert_size(device.total_bytes, ==, 2 * GIB);
    cr_assert(device.name[0] && device.features & EBB_DEVICE_VMM);
    cr_assert_eq(device.peers, 1 << 0 | 1 << 2);
    cr_assert_null(ebb_device_pool_if_any(1));
}

Test(describe, shows_what_a_device_lacks)
{
    ebb_device_info device = {.struct_size = sizeof(device)};

    rig_start_emulated(
        &(struct emulator_config){.device_count = 2, .no_vmm = true, .no_peer_access = true});
    assert_ok(ebb_describe_device(0, &device));
    cr_assert(!(device.features & EBB_DEVICE_VMM) && !device.peers);
}

Test(describe, refuses_bad_arguments)
{
    ebb_device_info device = {.struct_size = sizeof(device)};

    rig_start_emulated(NULL);
    assert_fails(ebb_describe_device(1, &device), EBB_ERR_BAD_DEVICE, "no device 1");
    assert_fails(ebb_describe_device(-1, &device), EBB_ERR_BAD_DEVICE, "no device -1");
    assert_fails(ebb_describe_device(0, NULL), EBB_ERR_INVALID, "null");
    assert_fails(ebb_describe_driver(NULL), EBB_ERR_INVALID, "null");
}
