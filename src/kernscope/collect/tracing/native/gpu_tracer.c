/* NVIDIA's kernels, copies and runtime calls, from CUPTI. formats/tracing/gpu.py reads them.
 *
 * The CUDA driver starts it. It is preloaded as well, to see the program reach for CUPTI, which
 * serves one client a process.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../native/cupti_client.h"
#include "gpu_flushing.h"
#include "recorder.h"

enum { DOMAIN_DRIVER = 1, DOMAIN_RUNTIME = 2, CALLBACKS = 2048 };
enum { PTHREAD_IDS = 0, SYSTEM_IDS = 1, NOT_INITIALIZED = 15 };
enum { WORK_KERNEL = 1, WORK_COPY = 2, WORK_FILL = 3 };

typedef struct {
  uint32_t name, thread;
  uint64_t start, end, correlation;
} GpuCall;

typedef struct {
  uint32_t kind, name; /* a copy has its direction for a name */
  uint64_t start, end, bytes;
  uint32_t device, stream, correlation, unused, grid[3], block[3];
} GpuWork;

typedef struct {
  uint32_t name, id, major, minor, units, clock_khz;
  uint64_t memory, uuid[2];
} Gpu;

/* They take no time worth showing, and a framework makes several for each launch. */
static const char *const QUERIES =
    " cudaGetDevice cudaGetDeviceCount cudaGetLastError cudaPeekAtLastError cudaStreamIsCapturing"
    " cudaStreamGetCaptureInfo cudaThreadExchangeStreamCaptureMode cudaDeviceGetAttribute"
    " cudaGetDriverEntryPoint cudaGetDriverEntryPointByVersion cuGetProcAddress cuCtxGetCurrent"
    " cuCtxGetDevice cuDeviceGet cuDeviceGetAttribute cuDeviceGetCount cuDevicePrimaryCtxGetState"
    " cuKernelGetName cuPointerGetAttribute cuStreamIsCapturing cuStreamGetCaptureInfo ";

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pid_t owner;
static int kinds[8], taken, ended;
static int64_t offset;
static uint64_t unfinished;
static uint32_t kernel_names[NAME_SLOTS];

static void note(const char *format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  kernscope_note(text);
}

static int cupti_call(const char *name, uintptr_t a, uintptr_t b, uintptr_t c) {
  int (*function)(uintptr_t, uintptr_t, uintptr_t);
  *(void **)&function = cupti_function(name);
  return function ? function(a, b, c) : NOT_INITIALIZED;
}

/* CUPTI's clock is the wall's, which runs at our rate, and can be set. */
static void compare_clocks(void) {
  uint64_t closest = ~0ull, theirs = 0;
  int64_t found = offset;
  for (int i = 0; i < 4; i++) {
    uint64_t before = kernscope_now();
    if (cupti_call("cuptiGetTimestamp", (uintptr_t)&theirs, 0, 0)) return;
    uint64_t taken_ns = kernscope_now() - before;
    if (taken_ns < closest) closest = taken_ns, found = (int64_t)(before + taken_ns / 2 - theirs);
  }
  if (!offset || (uint64_t)llabs(found - offset) > 1000000 + closest) offset = found;
}

/* "cudaLaunchKernel_ptsz_v7000" is cudaLaunchKernel. Gives 0 for one that is not recorded. */
static int call_name(int domain, uint32_t id, char name[static 128]) {
  const char *full = NULL;
  char word[132];
  if (cupti_call("cuptiGetCallbackName", domain, id, (uintptr_t)&full) || !full) return 0;
  snprintf(name, 128, "%.*s", (int)strcspn(full + 2, "_") + 2, full);
  snprintf(word, sizeof word, " %s ", name);
  return !strstr(QUERIES, word);
}

static void log_call(const CallRecord *call) {
  static uint32_t names[2][CALLBACKS];
  static char asked[2][CALLBACKS];
  int runtime = call->kind == KIND_RUNTIME;
  uint32_t id = call->callbackId % CALLBACKS;
  char name[128];
  if (!asked[runtime][id] && call_name(runtime ? DOMAIN_RUNTIME : DOMAIN_DRIVER, id, name))
    names[runtime][id] = kernscope_name(name);
  asked[runtime][id] = 1;
  uint64_t start = call->start + offset, end = call->end + offset;
  if (!names[runtime][id] || !call->start || end < start || !kernscope_in_window(start, end)) return;
  GpuCall *row = kernscope_reserve(STREAM_GPU_CALLS, sizeof *row);
  if (!row) return;
  row->start = start, row->end = end, row->correlation = call->correlationId;
  kernscope_commit(row, names[runtime][id] | (uint64_t)call->threadId << 32);
}

static void log_work(GpuWork work) {
  if (!work.start || work.end < work.start) {
    unfinished++;
    return;
  }
  work.start += offset, work.end += offset;
  if (!kernscope_in_window(work.start, work.end)) return;
  GpuWork *row = kernscope_reserve(STREAM_GPU_WORK, sizeof *row);
  if (!row) return;
  memcpy(&row->start, &work.start, sizeof work - offsetof(GpuWork, start));
  kernscope_commit(row, work.kind | (uint64_t)work.name << 32);
}

#define WORK(r, its_kind, its_name, ...)                                                          \
  (GpuWork) {                                                                                     \
    .kind = its_kind, .name = its_name, .start = r->start, .end = r->end, .device = r->deviceId,  \
    .stream = r->streamId, .correlation = r->correlationId, __VA_ARGS__                           \
  }

static void log_kernel(const KernelRecord *k) {
  int fresh;
  const char *name = k->name ? k->name : "unnamed";
  unsigned slot = name_slot(name, &fresh);
  if (fresh) kernel_names[slot] = kernscope_name(name);
  log_work(WORK(k, WORK_KERNEL, kernel_names[slot], .grid = {k->grid[0], k->grid[1], k->grid[2]},
                .block = {k->block[0], k->block[1], k->block[2]}));
}

static void log_device(const DeviceRecord *d) {
  Gpu *row = kernscope_reserve(STREAM_DEVICES, sizeof *row);
  if (!row) return;
  row->major = d->computeCapabilityMajor, row->minor = d->computeCapabilityMinor;
  row->units = d->numMultiprocessors, row->clock_khz = d->coreClockRate;
  row->memory = d->globalMemorySize, row->uuid[0] = d->uuid[0], row->uuid[1] = d->uuid[1];
  kernscope_commit(row, kernscope_name(d->name ? d->name : "NVIDIA GPU") | (uint64_t)d->id << 32);
}

void on_record(const void *record) {
  const MemcpyRecord *copy = record;
  const PeerMemcpyRecord *peer = record;
  const MemsetRecord *fill = record;
  switch (*(const uint32_t *)record) {
    case KIND_RUNTIME:
    case KIND_DRIVER: return log_call(record);
    case KIND_CONCURRENT_KERNEL: return log_kernel(record);
    case KIND_MEMCPY: return log_work(WORK(copy, WORK_COPY, copy->copyKind, .bytes = copy->bytes));
    case KIND_PEER_MEMCPY:
      return log_work(WORK(peer, WORK_COPY, peer->copyKind, .bytes = peer->bytes));
    case KIND_MEMSET: return log_work(WORK(fill, WORK_FILL, 0, .bytes = fill->bytes));
    case KIND_DEVICE: return log_device(record);
  }
}

void on_buffer_end(void) {
  size_t lost = take_dropped_records();
  if (lost) kernscope_drop(STREAM_GPU_WORK, lost);
  compare_clocks();
}

void flush_finished_work(void) {
  pthread_mutex_lock(&turn);
  if (!ended) cupti_call("cuptiActivityFlushAll", 0, 0, 0);
  pthread_mutex_unlock(&turn);
}

static void note_takeover(void) {
  note("the program uses CUPTI itself, as torch.profiler does, and it serves one client: from "
       "then on there are no GPU events; switch the program's profiler off");
}

/* With the turn held. */
static void flush_for_good(void) {
  ended = 1;
  flush_records();
  if (unfinished)
    note("%llu kernels or copies had not finished when the recording ended, and are missing; "
         "synchronise before the program ends",
         (unsigned long long)unfinished);
}

void flush_everything(void) {
  if (owner != getpid()) return;
  pthread_mutex_lock(&turn);
  if (!ended) {
    probe_for_takeover();
    flush_for_good();
    if (buffers_not_returned()) note_takeover();
  }
  pthread_mutex_unlock(&turn);
}

/* One by one, which costs a launch from PyTorch 1 µs less than enabling all but the queries. An
 * older CUPTI can only record them all. */
static void switch_calls(int on) {
  char name[128];
  int switched = 0;
  for (uint32_t id = 1; id < CALLBACKS; id++) {
    if (call_name(DOMAIN_DRIVER, id, name))
      switched |= !cupti_call("cuptiActivityEnableDriverApi", id, on, 0);
    if (call_name(DOMAIN_RUNTIME, id, name))
      switched |= !cupti_call("cuptiActivityEnableRuntimeApi", id, on, 0);
  }
  for (int kind = KIND_DRIVER; !switched && kind <= KIND_RUNTIME; kind++)
    cupti_call(on ? "cuptiActivityEnable" : "cuptiActivityDisable", kind, 0, 0);
}

/* Leaves CUPTI as we found it, so that the program's own profiler works. */
static void hand_over(void) {
  if (__atomic_exchange_n(&taken, 1, __ATOMIC_SEQ_CST) || owner != getpid()) return;
  pthread_mutex_lock(&turn);
  if (!ended) {
    for (int *kind = kinds; *kind; kind++) cupti_call("cuptiActivityDisable", *kind, 0, 0);
    cupti_call("cuptiActivityDisable", KIND_CONTEXT, 0, 0);
    switch_calls(0);
    flush_for_good();
    cupti_call("cuptiSetThreadIdType", PTHREAD_IDS, 0, 0);
    note_takeover();
  }
  pthread_mutex_unlock(&turn);
}

/* The caller's libcupti may have been opened privately, out of RTLD_NEXT's sight. */
static int pass_on(const char *name, void *ours, void *caller, void *a, void *b) {
  Dl_info from;
  void *library = dladdr(caller, &from) ? dlopen(from.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  void *found = library ? dlsym(library, name) : NULL;
  if (!found || found == ours) found = dlsym(RTLD_NEXT, name);
  if (!found && (library = dlopen(injected_library(), RTLD_LAZY | RTLD_NOLOAD)))
    found = dlsym(library, name);
  hand_over();
  return found ? ((int (*)(void *, void *))found)(a, b) : NOT_INITIALIZED;
}

#define WATCH(name) \
  int name(void *a, void *b) { return pass_on(#name, name, __builtin_return_address(0), a, b); }
WATCH(cuptiActivityRegisterCallbacks)
WATCH(cuptiActivityRegisterTimestampCallback)
WATCH(cuptiActivityEnable)
WATCH(cuptiSetThreadIdType)

static void choose_kinds(const char *chosen) {
  int *kind = kinds;
  *kind++ = KIND_DEVICE;
  if (strstr(chosen, "kernels")) *kind++ = KIND_CONCURRENT_KERNEL;
  if (strstr(chosen, "copies"))
    *kind++ = KIND_MEMCPY, *kind++ = KIND_PEER_MEMCPY, *kind++ = KIND_MEMSET;
}

int InitializeInjection(void) {
  static const int none[] = {0};
  const char *chosen = getenv("KERNSCOPE_TRACE_GPU");
  if (!chosen || !kernscope_active() || owner) return 1;
  if (taken) return note_takeover(), 1;
  choose_kinds(chosen);
  const char *problem = client_start(injected_library(), none);
  if (!problem) {
    cupti_call("cuptiSetThreadIdType", SYSTEM_IDS, 0, 0);
    compare_clocks();
    problem = client_enable(kinds);
  }
  if (problem) {
    note("there are no GPU events (%s); stop any other profiler, or set KERNSCOPE_CUPTI_LIBRARY "
         "to the libcupti.so of a CUDA toolkit that suits the driver",
         problem);
    return 1;
  }
  if (strstr(chosen, "calls")) switch_calls(1);
  owner = getpid();
  atexit(flush_everything);
  start_flushing();
  return 1;
}
