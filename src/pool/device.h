/* What a pool knows about its device. It never changes. */
#ifndef EBB_POOL_DEVICE_H
#define EBB_POOL_DEVICE_H

#include "driver/driver.h"

enum { EBB_MAX_DEVICES = 64 };

enum location { ON_DEVICE, ON_HOST, LOCATION_COUNT };

struct device {
    const struct driver *driver;
    int ordinal;
    cu_context context; /* the primary one, retained */
    size_t granularity;
    size_t total_bytes;
    int handle_types; /* that the pool's chunks can be exported as */
    bool rdma;
    bool has_host_chunks; /* since CUDA 12.2 */
    int host_numa_id;
};

ebb_status ebb_device_check_ordinal(const struct driver *driver, int ordinal);
ebb_status ebb_device_open(const struct driver *driver, int ordinal, bool shareable,
                           struct device *device);
void ebb_device_close(struct device *device);

/* `use` names what needs them. */
ebb_status ebb_device_require_host_chunks(const struct device *device, const char *use);

struct cu_allocation_prop ebb_device_chunk_prop(const struct device *device, enum location where);

#endif
