/* The toolkit's file checks the compiler on behalf of nvcc, which is not used here. */
#pragma once

#include "host_defines.h"
