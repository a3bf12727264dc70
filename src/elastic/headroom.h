/*
 * How much more host memory this process can pin. Linux lets a request for more begin, and then
 * kills a process, so the driver's answer alone would come too late.
 */
#ifndef EBB_ELASTIC_HEADROOM_H
#define EBB_ELASTIC_HEADROOM_H

#include <stddef.h>

/* Reads /proc and /sys under `root`, which is "" outside tests. SIZE_MAX if they do not say. */
size_t ebb_host_headroom(const char *root);

#endif
