/* Each way in which the real driver can be unusable has its own message. */
#include "support/expect.h"

#include <dlfcn.h>

/* Once the stub is loaded, it is what the name libcuda.so.1 finds. */
static ebb_status load_stub(const char *path, int version, cu_result result)
{
    const struct driver *driver;
    void *stub = dlopen(path, RTLD_NOW);

    cr_assert_not_null(stub, "%s", dlerror());
    *(int *)dlsym(stub, "stub_version") = version;
    *(cu_result *)dlsym(stub, "stub_result") = result;
    return ebb_driver_cuda(&driver);
}

Test(loading, a_missing_driver_is_named_each_time_with_the_way_out)
{
    const struct driver *driver;

    if (dlopen("libcuda.so.1", RTLD_NOW))
        cr_skip_test("this machine has a driver");
    assert_fails(ebb_driver_cuda(&driver), EBB_ERR_NO_DRIVER, "libcuda.so.1");
    assert_fails(ebb_parse_size("?", NULL), EBB_ERR_INVALID, "");
    assert_fails(ebb_driver_cuda(&driver), EBB_ERR_NO_DRIVER, "EBB_DRIVER=emulated");
    cr_assert_null(driver);
}

Test(loading, an_old_driver_is_refused_with_its_version)
{
    assert_fails(load_stub(BARE_STUB, 11080, CU_OK), EBB_ERR_NO_DRIVER, "it has CUDA 11.8");
}

Test(loading, a_missing_entry_point_is_named)
{
    assert_fails(load_stub(BARE_STUB, 12000, CU_OK), EBB_ERR_NO_DRIVER, "lacks cuInit");
}

Test(loading, a_driver_without_a_gpu_says_so)
{
    assert_fails(load_stub(FULL_STUB, 13000, CU_ERR_NO_DEVICE), EBB_ERR_NO_DRIVER, "no GPU");
}

Test(loading, a_driver_that_does_not_start_gives_its_code)
{
    assert_fails(load_stub(FULL_STUB, 13000, CU_ERR_UNKNOWN), EBB_ERR_NO_DRIVER, "(999)");
}
