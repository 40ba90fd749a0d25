/* The leading fields of the CUPTI activity records that the collectors read.
 *
 * From CUDA 11 to 13 CUPTI has only appended to these records. Declaring them here lets the
 * collector build with a C compiler alone: a pip-installed torch brings libcupti, but not all
 * the headers that cupti.h includes. The tests hold these offsets against NVIDIA's headers.
 */
#pragma once
#include <stdint.h>

enum {
  KIND_MEMCPY = 1,
  KIND_MEMSET = 2,
  KIND_SERIAL_KERNEL = 3,
  KIND_DRIVER = 4,
  KIND_RUNTIME = 5,
  KIND_DEVICE = 8,
  KIND_CONCURRENT_KERNEL = 10,
  KIND_CONTEXT = 11,
  KIND_PEER_MEMCPY = 22,
  FLUSH_FORCED = 1,
  OLDEST_API_VERSION = 13,     /* CUDA 11.1 */
  NEWEST_API_VERSION = 139999, /* CUDA 13.x */
};

typedef struct {
  uint32_t kind;
  uint16_t unused_a, registersPerThread;
  uint32_t unused_b[2];
  uint64_t start, end, completed;
  uint32_t deviceId, contextId, streamId;
  uint32_t grid[3], block[3];
  uint32_t staticSharedMemory, dynamicSharedMemory, unused_c[2];
  uint32_t correlationId;
  int64_t gridId;
  const char *name;
  uint64_t unused_d[4];
  uint64_t graphNodeId;
} KernelRecord;

typedef struct {
  uint32_t kind, flags;
  uint64_t globalMemoryBandwidth, globalMemorySize; /* kB/s, bytes */
  uint32_t constantMemorySize, l2CacheSize, numThreadsPerWarp, coreClockRate; /* kHz */
  uint32_t numMemcpyEngines, numMultiprocessors, maxIPC;
  uint32_t maxWarpsPerMultiprocessor, maxBlocksPerMultiprocessor;
  uint32_t maxSharedMemoryPerMultiprocessor, maxRegistersPerMultiprocessor;
  uint32_t unused[9];
  uint32_t computeCapabilityMajor, computeCapabilityMinor, id, eccEnabled;
  uint64_t uuid[2];
  const char *name;
} DeviceRecord;

typedef struct {
  uint32_t kind;
  uint8_t copyKind, unused[3];
  uint64_t bytes, start, end;
  uint32_t deviceId, contextId, streamId, correlationId;
} MemcpyRecord;

typedef struct {
  uint32_t kind;
  uint8_t copyKind, unused_a[3];
  uint64_t bytes, start, end;
  uint32_t deviceId, contextId, streamId;
  uint32_t unused_b[4];
  uint32_t correlationId;
} PeerMemcpyRecord;

typedef struct {
  uint32_t kind, value;
  uint64_t bytes, start, end;
  uint32_t deviceId, contextId, streamId, correlationId;
} MemsetRecord;

typedef struct {
  uint32_t kind, callbackId;
  uint64_t start, end;
  uint32_t processId, threadId, correlationId;
} CallRecord;
