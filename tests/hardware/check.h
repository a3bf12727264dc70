#pragma once

#include <ebballoc/ebballoc.h>

#include <cstdio>
#include <cstdlib>

#define CHECK(condition)                                                                           \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (printf("line %d: not %s; %s\n", __LINE__, #condition, ebb_last_error()), exit(1)))
