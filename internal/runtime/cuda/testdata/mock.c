// A stand-in for libcuda. Device memory is host memory, work is put off until
// the stream or an event is synchronised, and every kernel writes its launch into its first
// argument. -D options choose what kind of machine it is.
//
// If cuda.h is on CPATH, the compiler holds these definitions to its prototypes
// and its constants replace the ones below.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if __has_include(<cuda.h>)
#include <cuda.h>
#undef cuEventElapsedTime
#else
typedef int CUresult, CUdevice, CUdevice_attribute, CUfunction_attribute, CUjit_option, CUstreamCaptureMode;
typedef unsigned long long CUdeviceptr;
typedef void *CUcontext, *CUstream, *CUmodule, *CUfunction, *CUgraph, *CUgraphExec, *CUevent;
enum {
  CUDA_ERROR_INVALID_VALUE = 1, CUDA_ERROR_OUT_OF_MEMORY = 2, CUDA_ERROR_STUB_LIBRARY = 34,
  CUDA_ERROR_NO_DEVICE = 100, CUDA_ERROR_INVALID_CONTEXT = 201, CUDA_ERROR_INVALID_PTX = 218,
  CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222, CUDA_ERROR_NOT_FOUND = 500, CUDA_ERROR_NOT_READY = 600,
  CUDA_ERROR_ILLEGAL_ADDRESS = 700, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803,
  CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8, CU_JIT_ERROR_LOG_BUFFER = 5,
  CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6, CU_STREAM_NON_BLOCKING = 1, CU_STREAM_CAPTURE_MODE_RELAXED = 2,
  CU_EVENT_DISABLE_TIMING = 2, CU_MEMORYTYPE_HOST = 1, CU_MEMORYTYPE_DEVICE = 2,
  CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT = 9, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
};
typedef struct { int id; union { int programmaticStreamSerializationAllowed; uint64_t pad[8]; } value; } CUlaunchAttribute;
typedef struct {
  unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
  CUstream hStream;
  CUlaunchAttribute *attrs;
  unsigned numAttrs;
} CUlaunchConfig;
#define SIDE(s) \
  size_t s##XInBytes, s##Y, s##Z, s##LOD; int s##MemoryType; void *s##Host; CUdeviceptr s##Device; \
  void *s##Array, *s##Reserved; size_t s##Pitch, s##Height;
typedef struct { SIDE(src) SIDE(dst) size_t WidthInBytes, Height, Depth; } CUDA_MEMCPY3D;
#endif

#ifndef INIT
#define INIT 0
#endif
#ifndef COUNT
#define COUNT 1
#endif
#ifndef MAJOR
#define MAJOR 8
#endif
#ifndef VERSION
#define VERSION 12040
#endif
#ifndef PINNING
#define PINNING 0
#endif

#define GPU 5
#define TOTAL (6ull << 30)
#define REQUIRE(ok) if (!(ok)) return CUDA_ERROR_INVALID_VALUE
#define CURRENT if (!context || current != context) return CUDA_ERROR_INVALID_CONTEXT
#define IDLE CURRENT; if (capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

// A job is a copy, a fill (from is null) or a launch (record[0] is not zero).
typedef struct { void *to; const void *from; size_t bytes; int value; uint64_t record[8]; } job;
typedef struct { int count; job jobs[4096]; } list;

static __thread void *current;
static void *context, *stream;
static list queue, *capture;
static size_t used;
static _Atomic int live;
static int fault, ticks;

int mockLive(void) { return live; }
static void *make(size_t bytes) { live++; return calloc(1, bytes); }
static CUresult drop(void *p) { live--; free(p); return fault; }

// run does the oldest jobs.
static CUresult run(int count) {
  if (count <= 0) return fault;
  for (job *j = queue.jobs; j < queue.jobs + count; j++) {
    if (!j->to) fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    else if (j->record[0]) memcpy(j->to, j->record, sizeof j->record);
    else if (j->from) memcpy(j->to, j->from, j->bytes);
    else memset(j->to, j->value, j->bytes);
  }
  queue.count -= count;
  memmove(queue.jobs, queue.jobs + count, queue.count * sizeof(job));
  return fault;
}

static CUresult drain(void) { return run(queue.count); }
int mockQueued(void) { return queue.count; }

static CUresult push(CUstream s, job j) {
  CURRENT;
  REQUIRE(s == stream && (j.bytes || j.record[0]));
  if (queue.count == 4096) drain();
  list *to = capture ? capture : &queue;
  to->jobs[to->count++] = j;
  ticks += !capture;
  return fault;
}

CUresult cuInit(unsigned flags) { REQUIRE(!flags); return INIT; }
CUresult cuDriverGetVersion(int *v) { *v = VERSION; return 0; }
CUresult cuGetErrorString(CUresult e, const char **s) { *s = "mock failure"; return 0; }
CUresult cuGetErrorName(CUresult e, const char **s) {
  *s = e == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : NULL;
  return *s ? 0 : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuDeviceGetCount(int *n) { *n = COUNT; return 0; }
CUresult cuDeviceGet(CUdevice *d, int ordinal) { *d = GPU + ordinal; return 0; }
CUresult cuDeviceGetName(char *name, int n, CUdevice d) { REQUIRE(d == GPU); snprintf(name, n, "Mock GPU"); return 0; }
CUresult cuDeviceGetPCIBusId(char *id, int n, CUdevice d) { REQUIRE(d == GPU); snprintf(id, n, "0000:3B:00.0"); return 0; }
CUresult cuDeviceGetAttribute(int *x, CUdevice_attribute a, CUdevice d) {
  REQUIRE(d == GPU);
  switch (a) {
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *x = 84; return 0;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *x = MAJOR; return 0;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *x = 6; return 0;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *x = 99 << 10; return 0;
  default: return CUDA_ERROR_INVALID_VALUE;
  }
}

// Each context is a new number, so that one left current in a thread is of no use.
CUresult cuDevicePrimaryCtxRetain(CUcontext *c, CUdevice d) {
  static uintptr_t contexts;
  REQUIRE(d == GPU);
  live++, fault = 0, used = 0, stream = NULL;
  *c = context = (void *)++contexts;
  return 0;
}
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice d) { REQUIRE(d == GPU); context = NULL; live--; return 0; }
CUresult cuCtxSetCurrent(CUcontext c) { current = c; return 0; }
static __thread void *below[4];
static __thread int depth;
CUresult cuCtxPushCurrent_v2(CUcontext c) {
  if (c != context) return CUDA_ERROR_INVALID_CONTEXT;
  REQUIRE(depth < 4);
  below[depth++] = current, current = c;
  return 0;
}
CUresult cuCtxPopCurrent_v2(CUcontext *c) { REQUIRE(depth); if (c) *c = current; current = below[--depth]; return 0; }
CUresult cuCtxGetDevice(CUdevice *d) { CURRENT; *d = GPU; return 0; }
int mockCurrent(void) { return (uintptr_t)current; }

CUresult cuMemGetInfo_v2(size_t *left, size_t *total) { IDLE; *left = TOTAL - used; *total = TOTAL; return 0; }
CUresult cuMemAlloc_v2(CUdeviceptr *p, size_t bytes) {
  IDLE;
  if (bytes > TOTAL - used) return CUDA_ERROR_OUT_OF_MEMORY;
  used += bytes;
  *p = (CUdeviceptr)make(bytes);
  return 0;
}
CUresult cuMemFree_v2(CUdeviceptr p) { IDLE; REQUIRE(!queue.count); return drop((void *)p); }
CUresult cuMemHostAlloc(void **p, size_t bytes, unsigned flags) { IDLE; if (!PINNING) *p = make(bytes); return PINNING; }
CUresult cuMemFreeHost(void *p) { IDLE; return drop(p); }
CUresult cuMemsetD8Async(CUdeviceptr p, unsigned char x, size_t n, CUstream s) { IDLE; return push(s, (job){(void *)p, NULL, n, x}); }
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t n, CUstream s) { IDLE; return push(s, (job){(void *)to, from, n}); }
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s) { IDLE; return push(s, (job){(void *)to, (void *)from, n}); }
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t n, CUstream s) { IDLE; return push(s, (job){to, (void *)from, n}); }

#define SOUND(s) \
  (c->s##Pitch >= c->WidthInBytes && c->s##Pitch <= INT32_MAX && c->s##Height >= c->Height && \
   !(c->s##XInBytes | c->s##Y | c->s##Z | c->s##LOD) && (c->s##MemoryType == CU_MEMORYTYPE_HOST || c->s##MemoryType == CU_MEMORYTYPE_DEVICE))
#define ROW(s) ((c->s##MemoryType == CU_MEMORYTYPE_HOST ? (char *)c->s##Host : (char *)c->s##Device) + (z * c->s##Height + y) * c->s##Pitch)
CUresult cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D *c, CUstream s) {
  IDLE;
  REQUIRE(s == stream && SOUND(src) && SOUND(dst));
  for (size_t z = 0; z < c->Depth; z++)
    for (size_t y = 0; y < c->Height; y++) push(s, (job){ROW(dst), ROW(src), c->WidthInBytes});
  return fault;
}

CUresult cuStreamCreate(CUstream *s, unsigned flags) { IDLE; REQUIRE(flags == CU_STREAM_NON_BLOCKING); *s = stream = make(1); return 0; }
CUresult cuStreamDestroy_v2(CUstream s) { IDLE; return drop(s); }
CUresult cuStreamSynchronize(CUstream s) { IDLE; REQUIRE(s == stream); return drain(); }

// An image's first line is the name of its one kernel, which is also its function.
typedef struct { char name[32]; int shared; } module;

CUresult cuModuleLoadDataEx(CUmodule *m, const void *image, unsigned n, CUjit_option *options, void **values) {
  IDLE;
  REQUIRE(n == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER && options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
  if (!strcmp(image, "future")) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  if (!strcmp(image, "garbled")) {
    snprintf(values[0], (size_t)values[1], "line 3: unknown symbol\n");
    return CUDA_ERROR_INVALID_PTX;
  }
  module *loaded = make(sizeof *loaded);
  snprintf(loaded->name, sizeof loaded->name, "%.*s", (int)strcspn(image, "\n"), (const char *)image);
  loaded->shared = 48 << 10;
  *m = (CUmodule)loaded;
  return 0;
}
CUresult cuModuleUnload(CUmodule m) { IDLE; return drop(m); }
CUresult cuModuleGetFunction(CUfunction *f, CUmodule m, const char *name) {
  IDLE;
  *f = (CUfunction)m;
  return strcmp(((module *)m)->name, name) ? CUDA_ERROR_NOT_FOUND : 0;
}
CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute a, int x) {
  if (a == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && x >= -1 && x <= 100) return 0;
  REQUIRE(a == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  ((module *)f)->shared = x;
  return 0;
}
CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream s, void **args, void **extra) {
  REQUIRE(gx && gy && gz && !extra && shared <= ((module *)f)->shared);
  return push(s, (job){*(void **)args[0], .record = {gx, gy, gz, bx, by * bz, shared, *(uint32_t *)args[1], *(uint64_t *)args[2]}});
}

static int early;
int mockEarlyLaunches(void) { return early; }
#ifndef NO_LAUNCH_EX
CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction f, void **args, void **extra) {
  REQUIRE(c->numAttrs == 1 && c->attrs->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  early += c->attrs->value.programmaticStreamSerializationAllowed;
  return cuLaunchKernel(f, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                        c->sharedMemBytes, c->hStream, args, extra);
}
#endif

CUresult cuStreamBeginCapture_v2(CUstream s, CUstreamCaptureMode mode) {
  IDLE;
  REQUIRE(s == stream && mode == CU_STREAM_CAPTURE_MODE_RELAXED);
  capture = make(sizeof *capture);
  return 0;
}
CUresult cuStreamEndCapture(CUstream s, CUgraph *g) { CURRENT; REQUIRE(s == stream && capture); *g = (CUgraph)capture; capture = NULL; return 0; }
#ifndef OLD
CUresult cuGraphInstantiateWithFlags(CUgraphExec *e, CUgraph g, unsigned long long flags) {
  IDLE;
  REQUIRE(!flags);
  *e = memcpy(make(sizeof(list)), g, sizeof(list));
  return 0;
}
#endif
CUresult cuGraphDestroy(CUgraph g) { return drop(g); }
CUresult cuGraphExecDestroy(CUgraphExec e) { return drop(e); }
CUresult cuGraphLaunch(CUgraphExec e, CUstream s) {
  IDLE;
  REQUIRE(s == stream);
  for (int i = 0; i < ((list *)e)->count; i++) push(s, ((list *)e)->jobs[i]);
  return fault;
}

// Every job takes a quarter of a millisecond.
CUresult cuEventCreate(CUevent *e, unsigned flags) { IDLE; REQUIRE(!(flags & ~CU_EVENT_DISABLE_TIMING)); *e = make(sizeof ticks); return 0; }
CUresult cuEventDestroy_v2(CUevent e) { return drop(e); }
CUresult cuEventRecord(CUevent e, CUstream s) { IDLE; REQUIRE(s == stream); *(int *)e = ticks; return 0; }
CUresult cuEventSynchronize(CUevent e) { IDLE; return run(queue.count - (ticks - *(int *)e)); }
CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
  *ms = (*(int *)end - *(int *)start) / 4.0f;
  return queue.count ? CUDA_ERROR_NOT_READY : 0;
}
