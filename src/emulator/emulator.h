/*
 * The driver table on host memory. As strict as the hardware, and stricter where the hardware
 * would corrupt silently. There is one emulator in a process, as there is one driver.
 */
#ifndef EBB_EMULATOR_EMULATOR_H
#define EBB_EMULATOR_EMULATOR_H

#include "driver/driver.h"

/* How real machines differ from the usual one. EBB_EMULATED_MACHINE names one. */
enum emulated_machine {
    MACHINE_USUAL,
    MACHINE_INTEGRATED, /* cuMemGetInfo counts a page cache of 7/8 of the memory as used */
    MACHINE_WSL2,       /* RDMA is advertised, and such memory cannot be given access */
    MACHINE_CONTAINER,  /* without SYS_NICE, so no host-located chunks */
    MACHINE_FEW_PEERS,  /* memory can have one peer, whatever cuDeviceCanAccessPeer says */
    MACHINE_PCIE,       /* no atomics on another device's memory */
    MACHINE_BUSY,       /* others fill the card until the first cuMemGetInfo */
    MACHINE_COUNT,
};

/* Zero means the default. */
struct emulator_config {
    int device_count;             /* EBB_EMULATED_DEVICES; default 1 */
    size_t capacity_bytes;        /* of each device; EBB_EMULATED_CAPACITY; default 80 GiB */
    size_t host_capacity_bytes;   /* for host-located chunks and pinned memory; default 128 GiB */
    size_t max_reservation_bytes; /* larger reservations fail; default none */
    uint64_t lag_ns;              /* work runs this long after it is queued; EBB_EMULATED_LAG_MS */
    bool manual_clock; /* time moves only by ebb_emulator_advance, sleep_ns and synchronising */
    bool no_contents;  /* bookkeeping only: addresses have no bytes, so any size is cheap */
    bool no_vmm;
    bool no_peer_access;
    bool no_context_events; /* like CUDA 12.0, which has no multicast either */
    bool fabric_handles;    /* permit creating them; EBB_EMULATED_FABRIC=1 */
    enum emulated_machine machine;
    /* That this process can create; EBB_EMULATED_MULTICAST. With none, no device has multicast. */
    unsigned multicast_objects;
    bool loses_multicast_stores; /* like a broken switch, which no call reports */
    /* Processes that name the same file share the devices' capacity; EBB_EMULATED_CARD. */
    const char *card;
};

/*
 * Starts the emulator from the environment, unless it is running. In a forked child every call
 * fails, and is a violation, until this or a reset has started an emulator of the child's own.
 */
ebb_status ebb_emulator_driver(const struct driver **out);

/* Drops all state and starts afresh. Nothing may be using the emulator. */
ebb_status ebb_emulator_reset(const struct emulator_config *config, const struct driver **out);

/* Moves the manual clock forward, and runs the work that becomes due. */
void ebb_emulator_advance(uint64_t duration_ns);

/* Queues a kernel that touches nothing and takes `duration_ns`. */
cu_result ebb_emulator_delay(cu_stream stream, uint64_t duration_ns);

/* Queues a kernel that counts as reading or writing the bytes, and leaves them as they are. */
cu_result ebb_emulator_touch(cu_stream stream, cu_ptr ptr, size_t bytes, bool writes);

/*
 * Queues a kernel that reads `count` words; one that is not `value` is a violation. It also works
 * without contents, as the emulator remembers which bytes were filled with what.
 */
cu_result ebb_emulator_expect(cu_stream stream, cu_ptr ptr, uint32_t value, size_t count);

/*
 * Stands in for the kernel called `name` in any module, for the life of the process. A launch
 * copies the kernel's one parameter, and calls `step` on the copy until it returns true. `step`
 * neither blocks nor calls the driver. The kernel counts as a barrier with all others like it.
 */
void ebb_emulator_define_kernel(const char *name, size_t param_bytes, bool (*step)(void *param));

/* Only in such a `step`: fails the kernel's context, whose later work then has no effect. */
void ebb_emulator_trap(void);

/* Only in such a `step`: an atomic operation on `ptr` is a violation where the link has none. */
void ebb_emulator_note_atomic(const void *ptr);

/* Only in such a `step`: multimem.st, and multimem.ld_reduce with .add. */
void ebb_emulator_multimem_store(cu_ptr ptr, uint32_t value);
uint32_t ebb_emulator_multimem_sum(cu_ptr ptr);

/*
 * Fails the `nth` call from now (from 1) to `symbol`, such as "cuMemCreate", with `error`; if
 * `persistent`, all later ones too. A NULL `symbol` counts every call but those whose failure
 * a caller can do nothing about: they restore thread state, or destroy an object that is no memory.
 */
void ebb_emulator_fail(const char *symbol, unsigned nth, cu_result error, bool persistent);

/* Stops failing calls, and tells whether any failed. */
bool ebb_emulator_disarm(void);

/* The first misuse that hardware would not report (a race, an unmap under work), or NULL. */
const char *ebb_emulator_violation(void);

/* Forgets the violation, for tests that provoke one. */
void ebb_emulator_forgive(void);

enum emulated_machine ebb_emulator_machine(void);

/* How often the host has refused the emulator memory, which a call reports as a full card. */
uint64_t ebb_emulator_host_failures(void);

/* What has been made and not yet given back. */
struct emulator_census {
    size_t handles;
    size_t mappings; /* and multicast bindings */
    size_t reservations;
    size_t events;
    size_t streams;
    size_t host_allocations;
    size_t modules;
    size_t primary_retains;
};

struct emulator_census ebb_emulator_census(void);

/* What is left of host_capacity_bytes. */
size_t ebb_emulator_host_room(void);

/* How often `symbol` has been called; NULL counts all calls. */
uint64_t ebb_emulator_calls(const char *symbol);

#endif
