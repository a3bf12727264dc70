/* Records the process-wide pools' allocations in the file that EBB_TRACE names. */
#ifndef EBB_PROCESS_RECORDER_H
#define EBB_PROCESS_RECORDER_H

#include <ebballoc/ebballoc.h>

#include <string.h>

/* Raised only for a change that an older reader would misread. New columns need none. */
enum { EBB_TRACE_VERSION = 1 };

/* Whether a name is written after an apostrophe, so that no spreadsheet takes it for a formula. */
static inline bool ebb_recorder_guards(const char *name)
{
    return *name && strchr("=+-@\t\r\n '", *name);
}

#endif
