/* Stands in for a libcuda.so.1 that is of no use. Every call gives `stub_result`. */
#include "driver/driver.h"

int stub_version;
cu_result stub_result;

cu_result cuDriverGetVersion(int *version);
cu_result cuDriverGetVersion(int *version)
{
    *version = stub_version;
    return CU_OK;
}

#ifndef LACKS_CALLS
#define cuDriverGetVersion defined_above
#define STUB(member, symbol, parameters)                                                           \
    cu_result symbol(void);                                                                        \
    cu_result symbol(void)                                                                         \
    {                                                                                              \
        return stub_result;                                                                        \
    }
EBB_DRIVER_CALLS(STUB)
#endif
