#define _GNU_SOURCE
#include "cupti_client.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BUFFER_BYTES = 1 << 20 };

typedef void (*Requested)(uint8_t **, size_t *, size_t *);
typedef void (*Completed)(void *, uint32_t, uint8_t *, size_t, size_t);

static struct {
  int (*GetVersion)(uint32_t *);
  int (*GetResultString)(int, const char **);
  int (*ActivityRegisterCallbacks)(Requested, Completed);
  int (*ActivityEnable)(int);
  int (*ActivityFlushAll)(uint32_t);
  int (*ActivityGetNextRecord)(uint8_t *, size_t, void **);
  int (*ActivityGetNumDroppedRecords)(void *, uint32_t, size_t *);
} cupti;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *handle;
static size_t dropped;
static long buffers_out;
static int ever_asked;
static char *names[NAME_SLOTS];
static char problem[512];

void lock_records(void) { pthread_mutex_lock(&lock); }
void unlock_records(void) { pthread_mutex_unlock(&lock); }

/* Slots spare us from logging, or hashing, a mangled name of kilobytes at every launch. */
unsigned name_slot(const char *name, int *fresh) {
  unsigned slot = (unsigned)(((uintptr_t)name * 0x9E3779B97F4A7C15ull) >> 40) % NAME_SLOTS;
  *fresh = !names[slot] || strcmp(names[slot], name) != 0;
  if (*fresh) {
    free(names[slot]);
    names[slot] = strdup(name);
  }
  return slot;
}

void forget_names(void) {
  for (int i = 0; i < NAME_SLOTS; i++) {
    free(names[i]);
    names[i] = NULL;
  }
}

static void buffer_requested(uint8_t **buffer, size_t *size, size_t *max_records) {
  *buffer = malloc(BUFFER_BYTES);
  *size = *buffer ? BUFFER_BYTES : 0;
  *max_records = 0;
  ever_asked = 1;
  if (*buffer) __atomic_add_fetch(&buffers_out, 1, __ATOMIC_SEQ_CST);
}

static void buffer_completed(void *context, uint32_t stream, uint8_t *buffer, size_t size,
                             size_t valid) {
  (void)size;
  void *record = NULL;
  size_t lost = 0;
  cupti.ActivityGetNumDroppedRecords(context, stream, &lost);
  lock_records();
  dropped += lost;
  while (valid && cupti.ActivityGetNextRecord(buffer, valid, &record) == 0) on_record(record);
  on_buffer_end();
  unlock_records();
  __atomic_sub_fetch(&buffers_out, 1, __ATOMIC_SEQ_CST);
  free(buffer);
}

const char *result_text(int status) {
  const char *text = "unknown error";
  cupti.GetResultString(status, &text);
  return text;
}

static int failed(int status, const char *step) {
  if (status) snprintf(problem, sizeof problem, "%s: %s", step, result_text(status));
  return status;
}

void *cupti_function(const char *name) { return dlsym(handle, name); }

void *driver_function(const char *name) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return driver ? dlsym(driver, name) : NULL;
}

#define BIND(name)                                                       \
  if (!(*(void **)&cupti.name = cupti_function("cupti" #name))) {        \
    snprintf(problem, sizeof problem, "%s has no cupti" #name, library); \
    return problem;                                                      \
  }

const char *client_start(const char *library, const int *kinds) {
  uint32_t version = 0;
  if (!(handle = dlopen(library, RTLD_NOW))) {
    snprintf(problem, sizeof problem, "%s", dlerror());
    return problem;
  }
  BIND(GetVersion)
  BIND(GetResultString)
  BIND(ActivityRegisterCallbacks)
  BIND(ActivityEnable)
  BIND(ActivityFlushAll)
  BIND(ActivityGetNextRecord)
  BIND(ActivityGetNumDroppedRecords)
  if (failed(cupti.GetVersion(&version), "cuptiGetVersion")) return problem;
  if (version < OLDEST_API_VERSION || version > NEWEST_API_VERSION) {
    snprintf(problem, sizeof problem, "%s is not from CUDA 11.1 to 13", library);
    return problem;
  }
  return *kinds ? client_enable(kinds) : NULL;
}

const char *client_enable(const int *kinds) {
  if (failed(cupti.ActivityRegisterCallbacks(buffer_requested, buffer_completed),
             "cuptiActivityRegisterCallbacks"))
    return problem;
  for (; *kinds; kinds++)
    if (failed(cupti.ActivityEnable(*kinds), "cuptiActivityEnable")) return problem;
  /* The context record keeps a buffer out from the start, which shows a later takeover. */
  return failed(cupti.ActivityEnable(KIND_CONTEXT), "cuptiActivityEnable") ? problem : NULL;
}

/* CUPTI serves one client a process, so a copy that the program has loaded comes first. */
const char *injected_library(void) {
  static const char *const loaded[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8",
                                       "libcupti.so.11.7"};
  for (size_t i = 0; i < sizeof loaded / sizeof *loaded; i++)
    if (dlopen(loaded[i], RTLD_NOW | RTLD_NOLOAD)) return loaded[i];
  const char *chosen = getenv("KERNSCOPE_CUPTI_LIBRARY");
  return chosen ? chosen : "libcupti.so";
}

/* If CUPTI never asked us for a buffer, the program made no context, or another client took
 * over before it did. Tracing one driver call shows whose callbacks are in force. */
void probe_for_takeover(void) {
  int (*count_devices)(int *), count;
  *(void **)&count_devices = driver_function("cuDeviceGetCount");
  if (!ever_asked && count_devices && cupti.ActivityEnable(KIND_DRIVER) == 0 &&
      count_devices(&count) == 0 && !ever_asked)
    buffers_out++;
}

void flush_records(void) { cupti.ActivityFlushAll(FLUSH_FORCED); }

size_t take_dropped_records(void) {
  size_t count = dropped;
  dropped = 0;
  return count;
}

long buffers_not_returned(void) { return buffers_out; }
