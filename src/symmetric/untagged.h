#ifndef EBB_SYMMETRIC_UNTAGGED_H
#define EBB_SYMMETRIC_UNTAGGED_H

#include <ebballoc/ebballoc.h>

/* Where blocks go while no tag is set. A segment serves many callers, so none may put it to sleep.
 */
ebb_scope *ebb_untagged_scope(ebb_pool *pool);

#endif
