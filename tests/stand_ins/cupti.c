/* Stands in for libcupti. Its records are NVIDIA's own structures, so a field that the collector
 * declares in the wrong place reads wrongly. fake_* is what a driver would do on each launch. */
#include <cupti.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static uint8_t *buffer;
static size_t size, used, dropped;
static uint32_t launches;
static int enabled[256], idle;
enum { SLOT = 512 };

CUptiResult cuptiGetVersion(uint32_t *version) { return *version = CUPTI_API_VERSION, 0; }
CUptiResult cuptiGetResultString(CUptiResult status, const char **text) {
  *text = status == CUPTI_ERROR_INSUFFICIENT_PRIVILEGES ? "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"
          : status == CUPTI_ERROR_HARDWARE_BUSY         ? "CUPTI_ERROR_HARDWARE_BUSY"
                                                        : "CUPTI_ERROR_UNKNOWN";
  return 0;
}
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return enabled[kind] = 1, 0; }

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return enabled[kind] = 0, 0; }
static CUptiResult enable_one(int kind, int on) {
  return getenv("STAND_IN_OLD_CUPTI") ? CUPTI_ERROR_NOT_SUPPORTED : (enabled[kind] = on, 0);
}
CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t on) {
  return enable_one(CUPTI_ACTIVITY_KIND_DRIVER, on);
}
CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t on) {
  return enable_one(CUPTI_ACTIVITY_KIND_RUNTIME, on);
}
int fake_is_enabled(int kind) { return enabled[kind]; }

CUptiResult cuptiGetTimestamp(uint64_t *time) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return *time = now.tv_sec * 1000000000ull + now.tv_nsec, 0;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
  int runtime = domain == CUPTI_CB_DOMAIN_RUNTIME_API;
  *name = id == 1 ? runtime ? "cudaLaunchKernel_ptsz_v7000" : "cuLaunchKernel"
          : id == 2 && runtime ? "cudaGetDevice_v3020" : NULL;
  return *name ? 0 : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc on_request,
                                           CUpti_BuffersCallbackCompleteFunc on_complete) {
  return request = on_request, complete = on_complete, 0;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  if (flag != CUPTI_ACTIVITY_FLAG_FLUSH_FORCED && !idle) return 0;
  if (buffer) complete(NULL, 0, buffer, size, used);
  return buffer = NULL, 0;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *start, size_t valid, CUpti_Activity **record) {
  uint8_t *next = *record ? (uint8_t *)*record + SLOT : start;
  if (next >= start + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  return *record = (CUpti_Activity *)next, 0;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
  return *count = dropped, dropped = 0, 0;
}

static void *slot(void) {
  size_t most;
  if (buffer && used + SLOT > size) cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  if (!buffer) request(&buffer, &size, &most), used = 0;
  used += SLOT;
  return memset(buffer + used - SLOT, 0xEE, SLOT);
}

#define RECORD(type, its_kind)                                     \
  if (!enabled[its_kind]) return;                                  \
  type *r = slot();                                                \
  r->kind = its_kind, r->start = start, r->end = end;              \
  r->deviceId = 1, r->streamId = 7, r->correlationId = ++launches;

void fake_kernel(const char *name, uint64_t start, uint64_t end) {
  RECORD(CUpti_ActivityKernel9, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) r->name = strdup(name);
}
void fake_shaped_kernel(const char *name, uint64_t start, uint64_t end, int blocks, uint32_t call,
                        int node) {
  int kind = CUPTI_ACTIVITY_KIND_KERNEL;
  RECORD(CUpti_ActivityKernel9, enabled[kind] ? kind : CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
  r->name = strdup(name), r->correlationId = call, r->graphNodeId = node;
  r->gridX = blocks, r->blockX = 128, r->blockY = 2, r->gridY = r->gridZ = r->blockZ = 1;
  r->registersPerThread = 40;
  r->staticSharedMemory = 1000, r->dynamicSharedMemory = 24;
}
void fake_device(void) {
  if (!enabled[CUPTI_ACTIVITY_KIND_DEVICE]) return;
  CUpti_ActivityDevice5 *r = slot();
  r->kind = CUPTI_ACTIVITY_KIND_DEVICE, r->id = 1, r->name = "Stand-in";
  r->computeCapabilityMajor = 9, r->computeCapabilityMinor = 0, r->numMultiprocessors = 100;
  r->globalMemoryBandwidth = 2000000000, r->globalMemorySize = 1 << 30, r->l2CacheSize = 1 << 20;
  r->numThreadsPerWarp = 32, r->coreClockRate = 1500000, r->maxWarpsPerMultiprocessor = 64;
  r->maxBlocksPerMultiprocessor = 16, r->maxSharedMemoryPerMultiprocessor = 200000;
  r->maxRegistersPerMultiprocessor = 65536;
}
void fake_copy(uint64_t start, uint64_t end) {
  RECORD(CUpti_ActivityMemcpy5, CUPTI_ACTIVITY_KIND_MEMCPY) r->copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
}
void fake_peer_copy(uint64_t start, uint64_t end) {
  RECORD(CUpti_ActivityMemcpyPtoP4, CUPTI_ACTIVITY_KIND_MEMCPY2) r->copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
}
void fake_fill(uint32_t value, uint64_t start, uint64_t end) {
  RECORD(CUpti_ActivityMemset4, CUPTI_ACTIVITY_KIND_MEMSET) r->value = value;
}
/* The call that launches the next piece of work. */
void fake_call(int runtime, uint32_t id, uint64_t start, uint64_t end) {
  int kind = runtime ? CUPTI_ACTIVITY_KIND_RUNTIME : CUPTI_ACTIVITY_KIND_DRIVER;
  if (!enabled[kind]) return;
  CUpti_ActivityAPI *r = slot();
  r->kind = kind, r->cbid = id, r->start = start, r->end = end;
  r->threadId = getpid(), r->correlationId = launches + 1;
}
/* From now on a flush that is not forced delivers too. Returns whether all is delivered. */
int fake_idle(void) { return idle = 1, !buffer; }
void fake_drop(void) { dropped++; }
void fake_takeover(void) { buffer = NULL; }
