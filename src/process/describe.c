#include "base/size.h"
#include "base/status.h"
#include "process/process.h"

#include <ebballoc/device.h>

ebb_status ebb_describe_driver(ebb_driver_info *out)
{
    ebb_driver_info info = {.struct_size = sizeof(info)};
    const struct driver *driver;

    EBB_REQUIRE(out);
    EBB_TRY(ebb_device_count(&info.device_count));
    EBB_TRY(ebb_process_driver(&driver));
    EBB_TRY(ebb_driver_status(driver, driver->version(&info.cuda_version), "cuDriverGetVersion"));
    info.name = driver->name;
    return ebb_struct_write(out, &info, sizeof(info), "ebb_driver_info");
}

static uint64_t read_features(const struct driver *driver, int device)
{
    static const int attributes[][2] = {
        {CU_ATTR_VMM, EBB_DEVICE_VMM},
        {CU_ATTR_POSIX_FD_HANDLES, EBB_DEVICE_FD_HANDLES},
        {CU_ATTR_FABRIC_HANDLES, EBB_DEVICE_FABRIC_HANDLES},
        {CU_ATTR_RDMA_WITH_VMM, EBB_DEVICE_RDMA},
    };
    uint64_t features = 0;

    for (size_t i = 0; i < COUNT_OF(attributes); i++) {
        int has = 0;

        /* An older driver refuses an attribute that it does not know. */
        if (driver->device_attribute(&has, attributes[i][0], device) == CU_OK && has)
            features |= (uint64_t)attributes[i][1];
    }
    return features;
}

ebb_status ebb_describe_device(int device, ebb_device_info *out)
{
    ebb_device_info info = {.struct_size = sizeof(info)};
    const struct driver *driver;
    int count;

    EBB_REQUIRE(out);
    EBB_TRY(ebb_device_count(&count));
    if (device < 0 || device >= count)
        return ebb_fail(EBB_ERR_BAD_DEVICE, "there is no device %d: the driver has %d", device,
                        count);
    EBB_TRY(ebb_process_driver(&driver));
    EBB_TRY(ebb_driver_status(driver, driver->device_name(info.name, sizeof(info.name) - 1, device),
                              "cuDeviceGetName"));
    EBB_TRY(ebb_driver_status(driver, driver->device_memory(&info.total_bytes, device),
                              "cuDeviceTotalMem"));
    info.features = read_features(driver, device);
    for (int peer = 0; peer < count && peer < EBB_MAX_DEVICES; peer++) {
        int can = 0;

        if (peer != device)
            EBB_TRY(ebb_driver_status(driver, driver->can_access_peer(&can, device, peer),
                                      "cuDeviceCanAccessPeer"));
        info.peers |= (uint64_t)(can != 0) << peer;
    }
    return ebb_struct_write(out, &info, sizeof(info), "ebb_device_info");
}
