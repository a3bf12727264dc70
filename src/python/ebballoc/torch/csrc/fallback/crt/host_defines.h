/*
 * The CUDA runtime's headers include this file, but the wheel that PyTorch depends on leaves it
 * to the toolkit. Host code needs only these annotations, which mean next to nothing there.
 */
#pragma once

#define CUDARTAPI
#define CUDARTAPI_CDECL
#define __host__
#define __device__
#define __global__
#define __cudart_builtin__
#define __device_builtin__
#define __device_builtin_surface_type__
#define __device_builtin_texture_type__
#define __forceinline__ inline
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
