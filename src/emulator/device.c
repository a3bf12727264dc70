/* Devices, their primary contexts, and each thread's stack of contexts. */
#include "emulator/state.h"

#include <stdio.h>
#include <string.h>

bool ebb_emu_is_device(int device)
{
    return device >= 0 && device < ebb_emu.config.device_count;
}

bool ebb_emu_is_context(cu_context context)
{
    for (int device = 0; device < ebb_emu.config.device_count; device++)
        if (context == &ebb_emu.devices[device])
            return true;
    return false;
}

static cu_context top_context(void)
{
    const struct thread_state *thread = ebb_emu_thread();

    return thread->depth ? thread->contexts[thread->depth - 1] : NULL;
}

cu_result ebb_emu_current(cu_context *context)
{
    *context = top_context();
    if (!*context)
        return CU_ERR_INVALID_CONTEXT;
    return (*context)->retains ? CU_OK : CU_ERR_CONTEXT_IS_DESTROYED;
}

cu_result ebb_emu_init(unsigned flags)
{
    ENTRY(init);
    return flags ? CU_ERR_INVALID_VALUE : CU_OK;
}

cu_result ebb_emu_version(int *version)
{
    ENTRY(version);
    *version = ebb_emu.config.no_context_events ? 12000 : 13000;
    return CU_OK;
}

cu_result ebb_emu_device_count(int *count)
{
    ENTRY(device_count);
    *count = ebb_emu.config.device_count;
    return CU_OK;
}

cu_result ebb_emu_device_name(char *name, int length, int device)
{
    ENTRY(device_name);
    if (!ebb_emu_is_device(device))
        return CU_ERR_INVALID_DEVICE;
    if (length <= 0)
        return CU_ERR_INVALID_VALUE;
    (void)snprintf(name, (size_t)length, "Emulated GPU");
    return CU_OK;
}

cu_result ebb_emu_device_uuid(struct cu_uuid *uuid, int device)
{
    ENTRY(device_uuid);
    if (!ebb_emu_is_device(device))
        return CU_ERR_INVALID_DEVICE;
    *uuid = (struct cu_uuid){PRIVATE_CARD_UUID};
    uint64_t card = ebb_emu_card_identity();
    if (card)
        memcpy(uuid->bytes, &card, sizeof card);
    uuid->bytes[sizeof uuid->bytes - 1] = (char)device;
    return CU_OK;
}

cu_result ebb_emu_device_memory(size_t *bytes, int device)
{
    ENTRY(device_memory);
    if (!ebb_emu_is_device(device))
        return CU_ERR_INVALID_DEVICE;
    *bytes = ebb_emu.config.capacity_bytes;
    return CU_OK;
}

cu_result ebb_emu_device_attribute(int *value, int attribute, int device)
{
    ENTRY(device_attribute);
    if (!ebb_emu_is_device(device))
        return CU_ERR_INVALID_DEVICE;
    switch (attribute) {
    case CU_ATTR_VMM:
    case CU_ATTR_POSIX_FD_HANDLES:
    case CU_ATTR_RDMA_WITH_VMM:
    case CU_ATTR_FABRIC_HANDLES: /* even where creating one is not permitted */
        *value = !ebb_emu.config.no_vmm;
        return CU_OK;
    case CU_ATTR_INTEGRATED:
        *value = ebb_emu.config.machine == MACHINE_INTEGRATED;
        return CU_OK;
    case CU_ATTR_MULTICAST:
        *value = ebb_emu.config.multicast_objects && ebb_emu.config.device_count > 1;
        return CU_OK;
    case CU_ATTR_HOST_NUMA_ID:
        *value = 0;
        return CU_OK;
    default:
        return CU_ERR_INVALID_VALUE;
    }
}

cu_result ebb_emu_can_access_peer(int *can, int device, int peer)
{
    ENTRY(can_access_peer);
    if (!ebb_emu_is_device(device) || !ebb_emu_is_device(peer))
        return CU_ERR_INVALID_DEVICE;
    *can = device != peer && !ebb_emu.config.no_peer_access;
    return CU_OK;
}

cu_result ebb_emu_p2p_attribute(int *value, int attribute, int device, int peer)
{
    ENTRY(p2p_attribute);
    if (!ebb_emu_is_device(device) || !ebb_emu_is_device(peer) || device == peer)
        return CU_ERR_INVALID_DEVICE;
    if (attribute != CU_P2P_NATIVE_ATOMICS)
        return CU_ERR_INVALID_VALUE;
    *value = ebb_emu.config.machine != MACHINE_PCIE;
    return CU_OK;
}

cu_result ebb_emu_primary_retain(cu_context *context, int device)
{
    ENTRY(primary_retain);
    if (!ebb_emu_is_device(device))
        return CU_ERR_INVALID_DEVICE;
    cu_context primary = &ebb_emu.devices[device];
    if (!primary->legacy)
        primary->legacy = ebb_emu_stream_new(primary, false);
    if (!primary->legacy)
        return CU_ERR_OUT_OF_MEMORY;
    primary->retains++;
    ebb_emu.census.primary_retains++;
    *context = primary;
    return CU_OK;
}

/* The last release kills the context's streams and events, and leaves VMM memory alone. */
cu_result ebb_emu_primary_release(int device)
{
    ENTRY(primary_release);
    if (!ebb_emu_is_device(device))
        return CU_ERR_INVALID_DEVICE;
    cu_context primary = &ebb_emu.devices[device];
    if (!primary->retains)
        return CU_ERR_INVALID_CONTEXT;
    ebb_emu.census.primary_retains--;
    if (--primary->retains)
        return CU_OK;
    for (size_t lane = 0; lane < ebb_emu.lane_count; lane++)
        if (ebb_emu.lanes[lane]->context == primary)
            ebb_emu_stream_retire(ebb_emu.lanes[lane]);
    primary->legacy = NULL;
    primary->fault = CU_OK;
    primary->epoch++;
    return CU_OK;
}

cu_result ebb_emu_primary_state(int device, unsigned *flags, int *active)
{
    ENTRY(primary_state);
    if (!ebb_emu_is_device(device))
        return CU_ERR_INVALID_DEVICE;
    *flags = 0;
    *active = ebb_emu.devices[device].retains > 0;
    return CU_OK;
}

cu_result ebb_emu_context_current(cu_context *context)
{
    ENTRY(context_current);
    *context = top_context();
    return CU_OK;
}

cu_result ebb_emu_context_push(cu_context context)
{
    ENTRY(context_push);
    struct thread_state *thread = ebb_emu_thread();
    if (!ebb_emu_is_context(context))
        return CU_ERR_INVALID_CONTEXT;
    if (thread->depth == MAX_CONTEXT_DEPTH) {
        ebb_emu_violate("a thread pushes contexts and does not pop them");
        return CU_ERR_OUT_OF_MEMORY;
    }
    thread->contexts[thread->depth++] = context;
    return CU_OK;
}

cu_result ebb_emu_context_pop(cu_context *context)
{
    ENTRY(context_pop);
    cu_context top = top_context();
    if (!top)
        return CU_ERR_INVALID_CONTEXT;
    if (context)
        *context = top;
    ebb_emu_thread()->depth--;
    return CU_OK;
}

cu_result ebb_emu_context_device(int *device)
{
    ENTRY(context_device);
    cu_context context;
    CU_TRY(ebb_emu_current(&context));
    *device = context->device;
    return CU_OK;
}

cu_result ebb_emu_memory_info(size_t *free_bytes, size_t *total_bytes)
{
    ENTRY(memory_info);
    cu_context context;
    CU_TRY(ebb_emu_current(&context));
    ebb_emu_collect_shared();
    size_t capacity = ebb_emu.config.capacity_bytes;
    size_t page_cache = ebb_emu.config.machine == MACHINE_INTEGRATED ? capacity / 8 * 7 : 0;
    size_t used = context->used_bytes + ebb_emu_card_others_bytes(context->device);
    if (free_bytes)
        *free_bytes = sub_or_zero(capacity, used + page_cache);
    if (total_bytes)
        *total_bytes = capacity;
    return CU_OK;
}
