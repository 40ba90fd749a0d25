// CUPTI's PM sampling, and the driver's cuInit. It is linked to the real CUPTI, which plans the
// passes. The GPU is idle until the time in the file $STAND_IN_BUSY_FROM, in ns since 1970, and
// busy from then on. $STAND_IN_FAULT is `denied`, `crash`, `overflow` or `clock`.
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_target.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

#define REQUIRE(condition) \
  if (!(condition)) return CUPTI_ERROR_INVALID_PARAMETER
#define DEFINE(function, Params) \
  static CUptiResult function##_checked(Params *p); \
  CUptiResult function(Params *p) { \
    REQUIRE(p->structSize == Params##_STRUCT_SIZE && !p->pPriv); \
    return function##_checked(p); \
  } \
  static CUptiResult function##_checked(Params *p)

namespace {
// Room for few samples, so that one reading fills it several times.
constexpr size_t ROOM = 16;
struct Image {
  size_t count;
  uint64_t ends[ROOM];
};
auto *const OBJECT = reinterpret_cast<CUpti_PmSampling_Object *>(0x7a7a7a7a7a7a);
uint64_t interval, started, stopped, decoded;

uint64_t now() { return std::chrono::system_clock::now().time_since_epoch().count(); }
bool fault(const char *name) {
  return getenv("STAND_IN_FAULT") && !strcmp(getenv("STAND_IN_FAULT"), name);
}
const Image &image(const uint8_t *bytes) { return *reinterpret_cast<const Image *>(bytes); }

double value(const std::string &name, bool busy) {
  if (!busy) return 0;
  if (name.find("warps_launched") != name.npos) return 2 * interval;
  if (name.find("gr__cycles") != name.npos) return 100;
  if (name.find("inst_executed") != name.npos) return 60;
  if (name.find("hit_rate") != name.npos) return 75;
  return name.find("lsu_wavefronts") != name.npos ? 30 : 4096;
}
}  // namespace

CUresult cuInit(unsigned) {
  return strcmp(getenv("CUDA_VISIBLE_DEVICES"), "GPU-1") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}
DEFINE(cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params) { return CUPTI_SUCCESS; }
DEFINE(cuptiDeviceGetChipName, CUpti_Device_GetChipName_Params) {
  p->pChipName = "GH100";
  return CUPTI_SUCCESS;
}
// Only a GPU can make the image, and an empty one stands for all counters.
DEFINE(cuptiPmSamplingGetCounterAvailability, CUpti_PmSampling_GetCounterAvailability_Params) {
  if (fault("crash")) abort();
  return fault("denied") ? CUPTI_ERROR_INSUFFICIENT_PRIVILEGES : CUPTI_SUCCESS;
}
DEFINE(cuptiPmSamplingEnable, CUpti_PmSampling_Enable_Params) {
  p->pPmSamplingObject = OBJECT;
  return CUPTI_SUCCESS;
}
DEFINE(cuptiPmSamplingSetConfig, CUpti_PmSampling_SetConfig_Params) {
  CUpti_Profiler_Host_GetNumOfPasses_Params passes{
      CUpti_Profiler_Host_GetNumOfPasses_Params_STRUCT_SIZE, nullptr, p->configSize,
      const_cast<uint8_t *>(p->pConfig)};
  REQUIRE(!cuptiProfilerHostGetNumOfPasses(&passes) && passes.numOfPasses == 1);
  REQUIRE(p->pPmSamplingObject == OBJECT && p->hardwareBufferSize >= 1 << 20);
  REQUIRE(p->triggerMode == CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL);
  interval = p->samplingInterval;
  return CUPTI_SUCCESS;
}
DEFINE(cuptiPmSamplingGetCounterDataSize, CUpti_PmSampling_GetCounterDataSize_Params) {
  REQUIRE(p->pPmSamplingObject == OBJECT && p->maxSamples && *p->pMetricNames[p->numMetrics - 1]);
  p->counterDataSize = sizeof(Image);
  return CUPTI_SUCCESS;
}
DEFINE(cuptiPmSamplingCounterDataImageInitialize,
       CUpti_PmSampling_CounterDataImage_Initialize_Params) {
  REQUIRE(p->pPmSamplingObject == OBJECT && p->counterDataSize == sizeof(Image));
  memset(p->pCounterData, 0, sizeof(Image));
  return CUPTI_SUCCESS;
}
DEFINE(cuptiPmSamplingStart, CUpti_PmSampling_Start_Params) {
  REQUIRE(p->pPmSamplingObject == OBJECT && interval && !started);
  decoded = started = now();
  return CUPTI_SUCCESS;
}
DEFINE(cuptiPmSamplingStop, CUpti_PmSampling_Stop_Params) {
  REQUIRE(p->pPmSamplingObject == OBJECT && started && !stopped);
  stopped = now();
  return CUPTI_SUCCESS;
}
DEFINE(cuptiPmSamplingDisable, CUpti_PmSampling_Disable_Params) {
  REQUIRE(p->pPmSamplingObject == OBJECT);
  return CUPTI_SUCCESS;
}
DEFINE(cuptiPmSamplingDecodeData, CUpti_PmSampling_DecodeData_Params) {
  REQUIRE(p->pPmSamplingObject == OBJECT && p->counterDataImageSize == sizeof(Image));
  if ((p->overflow = fault("overflow"))) return CUPTI_ERROR_OUT_OF_MEMORY;
  Image &own = *reinterpret_cast<Image *>(p->pCounterDataImage);
  while (own.count < ROOM && decoded + interval <= (stopped ? stopped : now()))
    own.ends[own.count++] = decoded += interval;
  p->decodeStopReason = own.count == ROOM ? CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL
                                          : CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS;
  return CUPTI_SUCCESS;
}
DEFINE(cuptiPmSamplingGetCounterDataInfo, CUpti_PmSampling_GetCounterDataInfo_Params) {
  REQUIRE(p->counterDataImageSize == sizeof(Image));
  p->numTotalSamples = p->numPopulatedSamples = ROOM;
  p->numCompletedSamples = image(p->pCounterDataImage).count;
  return CUPTI_SUCCESS;
}
DEFINE(cuptiPmSamplingCounterDataGetSampleInfo, CUpti_PmSampling_CounterData_GetSampleInfo_Params) {
  REQUIRE(p->pPmSamplingObject == OBJECT && p->sampleIndex < image(p->pCounterDataImage).count);
  uint64_t end = image(p->pCounterDataImage).ends[p->sampleIndex];
  p->endTimestamp = end - (fault("clock") ? started - 1000 : 0);
  p->startTimestamp = end == started + interval ? 0 : p->endTimestamp - interval;
  return CUPTI_SUCCESS;
}
DEFINE(cuptiProfilerHostEvaluateToGpuValues, CUpti_Profiler_Host_EvaluateToGpuValues_Params) {
  REQUIRE(p->pHostObject && p->rangeIndex < image(p->pCounterDataImage).count);
  uint64_t from = 0;
  std::ifstream(getenv("STAND_IN_BUSY_FROM")) >> from;
  bool busy = from && image(p->pCounterDataImage).ends[p->rangeIndex] > from;
  for (size_t at = 0; at < p->numMetrics; at++)
    p->pMetricValues[at] = value(p->ppMetricNames[at], busy);
  return CUPTI_SUCCESS;
}
