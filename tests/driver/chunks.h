/* Memory straight from the driver, for the tests of the driver itself. */
#ifndef EBB_TESTS_DRIVER_CHUNKS_H
#define EBB_TESTS_DRIVER_CHUNKS_H

#include "support/expect.h"

#define CHUNK (2 * MIB)
#define cu (rig.driver)

void start_driver(void);

struct cu_allocation_prop device_prop(int handle_types);
cu_handle create_chunk(size_t bytes); /* exportable as a descriptor */
cu_ptr reserve(size_t bytes);
void map_accessible(cu_ptr ptr, size_t bytes, cu_handle handle);
cu_result grant(cu_ptr ptr, size_t bytes, int device, int flags);

/* A mapped chunk whose handle is released. */
void *mapped_chunk(void);

uint32_t read_word(const void *ptr);
cu_event new_event(void);
cu_event record(cu_stream stream);
cu_stream blocking_stream(void);

/* Runs `fn` on a new thread, which has no context. */
void on_another_thread(void *(*fn)(void *), void *argument);

#endif
