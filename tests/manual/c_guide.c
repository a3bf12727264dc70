/* Runs the examples of docs/c.md. */
#include "support/rig.h"

#include <ebballoc/inspect.h>
#include <ebballoc/scope.h>

#include <stdio.h>

#define check RIG_OK
#define assert(condition) RIG_ASSERT(condition, "not %s", #condition)

int main(void)
{
    rig_start(NULL);
    cu_stream compute = rig_stream();
    cu_stream upload = rig_stream();

#include "c_guide.inc"

    check(ebb_shutdown());
    rig_verify();
    return 0;
}
