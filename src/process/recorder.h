/* Records the process-wide pools' allocations in the file that EBB_TRACE names. */
#ifndef EBB_PROCESS_RECORDER_H
#define EBB_PROCESS_RECORDER_H

#include <ebballoc/ebballoc.h>

/* Does nothing without EBB_TRACE. The first call opens the file, or fails with EBB_ERR_IO. */
ebb_status ebb_recorder_attach(ebb_pool *pool);

#endif
