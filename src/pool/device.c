#include "pool/device.h"

#include "base/size.h"
#include "base/status.h"

ebb_status ebb_device_check_ordinal(const struct driver *driver, int ordinal)
{
    int count = 0;

    EBB_TRY(ebb_driver_status(driver, driver->device_count(&count), "cuDeviceGetCount"));
    if (ordinal < 0 || ordinal >= count || ordinal >= EBB_MAX_DEVICES)
        return ebb_fail(EBB_ERR_BAD_DEVICE, "there is no device %d: the %s driver has %d", ordinal,
                        driver->name, count);
    return EBB_OK;
}

ebb_status ebb_device_require_host_chunks(const struct device *device, const char *use)
{
    if (device->has_host_chunks)
        return EBB_OK;
    return ebb_fail(EBB_ERR_UNSUPPORTED, "%s needs a driver for CUDA 12.2 or later", use);
}

struct cu_allocation_prop ebb_device_chunk_prop(const struct device *device, enum location where)
{
    if (where == ON_HOST)
        return (struct cu_allocation_prop){
            .type = CU_ALLOCATION_PINNED,
            .location = {CU_LOCATION_HOST_NUMA, device->host_numa_id},
        };
    return (struct cu_allocation_prop){
        .type = CU_ALLOCATION_PINNED,
        .handle_types = device->handle_types,
        .location = {CU_LOCATION_DEVICE, device->ordinal},
        .rdma_capable = device->rdma,
    };
}

/* An older driver refuses an attribute that it does not know, which means no. */
static int optional_attribute(const struct device *device, int attribute)
{
    int value = 0;

    return device->driver->device_attribute(&value, attribute, device->ordinal) == CU_OK ? value
                                                                                         : 0;
}

/* Attributes promise more than a container or a missing IMEX channel permits, so try. */
static ebb_status probe_sharing(struct device *device)
{
    const struct driver *driver = device->driver;

    device->rdma = optional_attribute(device, CU_ATTR_RDMA_WITH_VMM);
    if (optional_attribute(device, CU_ATTR_POSIX_FD_HANDLES))
        device->handle_types |= CU_HANDLE_POSIX_FD;
    if (!driver->lacks_fabric_channels && optional_attribute(device, CU_ATTR_FABRIC_HANDLES))
        device->handle_types |= CU_HANDLE_FABRIC;

    while (device->handle_types || device->rdma) {
        struct cu_allocation_prop prop = ebb_device_chunk_prop(device, ON_DEVICE);
        cu_handle handle;
        cu_result result = driver->create(&handle, device->granularity, &prop, 0);

        if (result == CU_OK)
            return ebb_driver_status(driver, driver->release(handle), "cuMemRelease");
        if (device->handle_types & CU_HANDLE_FABRIC)
            device->handle_types &= ~CU_HANDLE_FABRIC;
        else if (result == CU_ERR_OUT_OF_MEMORY)
            break;
        else if (device->rdma)
            device->rdma = false;
        else
            device->handle_types = CU_HANDLE_NONE;
    }
    return EBB_OK;
}

static ebb_status describe(struct device *device, bool shareable)
{
    const struct driver *driver = device->driver;
    struct cu_allocation_prop prop = ebb_device_chunk_prop(device, ON_DEVICE);
    int numa_id = 0;

    device->has_host_chunks = driver->device_attribute(&numa_id, CU_ATTR_HOST_NUMA_ID,
                                                       device->ordinal) != CU_ERR_INVALID_VALUE;
    device->host_numa_id = numa_id < 0 ? 0 : numa_id;
    EBB_TRY(ebb_driver_status(driver, driver->device_memory(&device->total_bytes, device->ordinal),
                              "cuDeviceTotalMem"));
    EBB_TRY(ebb_driver_status(
        driver, driver->granularity(&device->granularity, &prop, CU_GRANULARITY_RECOMMENDED),
        "cuMemGetAllocationGranularity"));
    if (!is_power_of_two(device->granularity))
        return ebb_fail(EBB_ERR_UNSUPPORTED, "device %d has a granularity of %zu bytes",
                        device->ordinal, device->granularity);
    return shareable ? probe_sharing(device) : EBB_OK;
}

ebb_status ebb_device_open(const struct driver *driver, int ordinal, bool shareable,
                           struct device *device)
{
    struct driver_guard guard;
    int has_vmm = 0;

    *device = (struct device){.driver = driver, .ordinal = ordinal};
    EBB_TRY(ebb_device_check_ordinal(driver, ordinal));
    EBB_TRY(ebb_driver_status(driver, driver->device_attribute(&has_vmm, CU_ATTR_VMM, ordinal),
                              "cuDeviceGetAttribute"));
    if (!has_vmm)
        return ebb_fail(EBB_ERR_UNSUPPORTED,
                        "device %d does not support virtual memory management (VMM)", ordinal);
    EBB_TRY(ebb_driver_status(driver, driver->primary_retain(&device->context, ordinal),
                              "cuDevicePrimaryCtxRetain"));
    ebb_status status = ebb_driver_enter(driver, device->context, &guard);
    if (status == EBB_OK) {
        status = describe(device, shareable);
        ebb_driver_leave(&guard);
    }
    if (status != EBB_OK)
        ebb_device_close(device);
    return status;
}

void ebb_device_close(struct device *device)
{
    device->driver->primary_release(device->ordinal);
}
