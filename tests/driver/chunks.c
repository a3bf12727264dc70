#include "chunks.h"

#include <pthread.h>

void start_driver(void)
{
    rig_start(&(struct emulator_config){.lag_ns = 100 * MICROSECOND});
}

struct cu_allocation_prop device_prop(int handle_types)
{
    return (struct cu_allocation_prop){.type = CU_ALLOCATION_PINNED,
                                       .handle_types = handle_types,
                                       .location = {CU_LOCATION_DEVICE, 0}};
}

cu_handle create_chunk(size_t bytes)
{
    struct cu_allocation_prop prop = device_prop(CU_HANDLE_POSIX_FD);
    cu_handle handle;

    RIG_CU(cu->create(&handle, bytes, &prop, 0));
    return handle;
}

cu_ptr reserve(size_t bytes)
{
    cu_ptr ptr;

    RIG_CU(cu->address_reserve(&ptr, bytes, 0, 0, 0));
    return ptr;
}

cu_result grant(cu_ptr ptr, size_t bytes, int device, int flags)
{
    return cu->set_access(ptr, bytes, &(struct cu_access){{CU_LOCATION_DEVICE, device}, flags}, 1);
}

void map_accessible(cu_ptr ptr, size_t bytes, cu_handle handle)
{
    RIG_CU(cu->map(ptr, bytes, 0, handle, 0));
    RIG_CU(grant(ptr, bytes, 0, CU_ACCESS_READ_WRITE));
}

void *mapped_chunk(void)
{
    cu_ptr ptr = reserve(CHUNK);
    cu_handle handle = create_chunk(CHUNK);

    map_accessible(ptr, CHUNK, handle);
    RIG_CU(cu->release(handle));
    return rig_pointer(ptr);
}

uint32_t read_word(const void *ptr)
{
    uint32_t word = 0;

    RIG_CU(cu->context_synchronize());
    RIG_CU(cu->copy(rig_address(&word), rig_address(ptr), sizeof word, NULL));
    rig_sync(NULL);
    return word;
}

cu_event new_event(void)
{
    cu_event event;

    RIG_CU(cu->event_create(&event, CU_EVENT_NO_TIMING));
    return event;
}

cu_event record(cu_stream stream)
{
    cu_event event = new_event();

    RIG_CU(cu->event_record(event, stream));
    return event;
}

cu_stream blocking_stream(void)
{
    cu_stream stream;

    RIG_CU(cu->stream_create(&stream, CU_BLOCKING_STREAM));
    return stream;
}

void on_another_thread(void *(*fn)(void *), void *argument)
{
    pthread_t thread;

    cr_assert_eq(pthread_create(&thread, NULL, fn, argument), 0);
    pthread_join(thread, NULL);
}
