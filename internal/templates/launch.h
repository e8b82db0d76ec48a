// Launch functions for the .cu files of this folder, for C99, C++11 and later.
//
// A family of kernels has a struct of arguments and a launch function. A kernel has a function that returns its
// launch shape and constants, and a program needs the .cu files of just those that it asks for. Codebooks, signs
// and other lookup tables are compiled into the kernels, so there is nothing to upload.
#pragma once

#include <cuda_runtime_api.h>
#include <stdint.h>

// The runtime knows a kernel by the address of the stub that nvcc defines for it. The label keeps the
// kernel's own name, which has no prefix, out of the program's scope.
#define KERF_STUB(name) extern void kerf_stub_##name(void) __asm__(#name)

typedef struct kerf_kernel {
  const void* symbol;
  int threads;
  // shared_bytes is the dynamic shared memory of a block.
  int shared_bytes;
  // It runs on the compute capabilities, times ten, from least_sm to most_sm.
  int least_sm, most_sm;
} kerf_kernel;

// Queues a kernel behind the stream's earlier work, also while a graph is captured. As in Go, a zero y or z
// counts as one, and a zero x launches nothing.
static inline cudaError_t kerf_launch(kerf_kernel kernel, dim3 grid, void** args, cudaStream_t stream) {
  dim3 block;
  block.x = (unsigned)kernel.threads;
  block.y = block.z = 1;
  grid.y += !grid.y;
  grid.z += !grid.z;
  if (!grid.x) return cudaSuccess;
  // A kernel must ask for more than 48 KiB, on each device that it runs on.
  if (kernel.shared_bytes > 48 * 1024) {
    cudaError_t error = cudaFuncSetAttribute(kernel.symbol, cudaFuncAttributeMaxDynamicSharedMemorySize, kernel.shared_bytes);
    if (error != cudaSuccess) return error;
  }
  return cudaLaunchKernel(kernel.symbol, grid, block, args, (size_t)kernel.shared_bytes, stream);
}

// One shape of KV cache. A pool of pages is [page][KV head], and starts at a multiple of align.
typedef struct kerf_attention {
  int head_dim, group, page_tokens, align;
  // The sizes of one KV head's page, as append writes it and as encode does.
  int exact_page_bytes, cold_page_bytes;
  // Zero if both formats are plain floats, so that there is nothing to encode.
  int compressed;
  // What the spec asked for, or zero. The kernels take them as arguments.
  int window;
  double softcap, scale;
} kerf_attention;
