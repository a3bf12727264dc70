/* A pool's options from the caller's struct, the environment and the defaults. */
#ifndef EBB_PROCESS_OPTIONS_H
#define EBB_PROCESS_OPTIONS_H

#include "driver/driver.h"

/* Checks `given`, which may be NULL. The driver's name comes out as a constant string. */
ebb_status ebb_options_resolve(const ebb_pool_options *given, ebb_pool_options *out);

bool ebb_options_are_emulated(const ebb_pool_options *options);

/* Loads the driver that resolved options name. */
ebb_status ebb_options_driver(const ebb_pool_options *options, const struct driver **out);

#endif
