/* What the whole process shares. */
#ifndef EBB_PROCESS_PROCESS_H
#define EBB_PROCESS_PROCESS_H

#include "pool/device.h"

/* The driver of the process-wide pools: from ebb_configure or EBB_DRIVER, else CUDA. */
ebb_status ebb_process_driver(const struct driver **out);

#endif
