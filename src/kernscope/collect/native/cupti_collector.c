/* Logs the device timestamps of every kernel, copy and fill of one process.
 *
 * The CUDA driver loads it into an unmodified program (InitializeInjection), or Python loads it
 * and calls the kernscope_* functions. formats/cupti_log.py describes and reads the log.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cupti_records.h"

enum { BUFFER_BYTES = 1 << 20, NAME_SLOTS = 4096 };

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
static FILE *log_file;
static pid_t owner;
static size_t dropped;
static long buffers_out;
static int ever_asked;
static char *names[NAME_SLOTS];
static char problem[512];

/* A name is logged only when its slot changes hands: mangled names run to kilobytes. */
static unsigned name_slot(const char *name) {
  if (!name) name = "unnamed";
  unsigned slot = (unsigned)(((uintptr_t)name * 0x9E3779B97F4A7C15ull) >> 40) % NAME_SLOTS;
  if (!names[slot] || strcmp(names[slot], name) != 0) {
    free(names[slot]);
    names[slot] = strdup(name);
    fprintf(log_file, "name %u %.*s\n", slot, (int)strcspn(name, "\n"), name);
  }
  return slot;
}

#define LOG_SPAN(word, r, detail)                                                            \
  fprintf(log_file, word " %" PRIu64 " %" PRIu64 " %u %u %u %u\n", (r)->start, (r)->end,     \
          (r)->deviceId, (r)->streamId, (r)->correlationId, (unsigned)(detail))

static void log_record(const void *record) {
  const KernelRecord *kernel = record;
  const MemcpyRecord *copy = record;
  const PeerMemcpyRecord *peer = record;
  const MemsetRecord *fill = record;
  switch (kernel->kind) {
    case KIND_CONCURRENT_KERNEL: LOG_SPAN("kernel", kernel, name_slot(kernel->name)); break;
    case KIND_MEMCPY: LOG_SPAN("copy", copy, copy->copyKind); break;
    case KIND_PEER_MEMCPY: LOG_SPAN("copy", peer, peer->copyKind); break;
    case KIND_MEMSET: LOG_SPAN("fill", fill, fill->value); break;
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
  pthread_mutex_lock(&lock);
  dropped += lost;
  if (log_file) {
    while (valid && cupti.ActivityGetNextRecord(buffer, valid, &record) == 0) log_record(record);
    fflush(log_file); /* or a forked child would write the buffered lines again */
  }
  pthread_mutex_unlock(&lock);
  __atomic_sub_fetch(&buffers_out, 1, __ATOMIC_SEQ_CST);
  free(buffer);
}

static int failed(int status, const char *step) {
  const char *text = "unknown error";
  if (status == 0) return 0;
  cupti.GetResultString(status, &text);
  snprintf(problem, sizeof problem, "%s: %s", step, text);
  return 1;
}

#define BIND(name)                                                            \
  if (!(*(void **)&cupti.name = dlsym(handle, "cupti" #name))) {              \
    snprintf(problem, sizeof problem, "%s has no cupti" #name, library);      \
    return problem;                                                           \
  }

/* Starts recording with the given libcupti. Returns NULL, or what went wrong. */
const char *kernscope_start(const char *library) {
  /* The context record keeps a buffer out from the start, which shows a later takeover. */
  static const int kinds[] = {KIND_CONCURRENT_KERNEL, KIND_MEMCPY, KIND_PEER_MEMCPY, KIND_MEMSET,
                              KIND_CONTEXT};
  uint32_t version = 0;
  void *handle = dlopen(library, RTLD_NOW);
  if (!handle) {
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
  if (failed(cupti.ActivityRegisterCallbacks(buffer_requested, buffer_completed),
             "cuptiActivityRegisterCallbacks"))
    return problem;
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
    if (failed(cupti.ActivityEnable(kinds[i]), "cuptiActivityEnable")) return problem;
  return NULL;
}

/* Sends records to a new log at path. Returns 0 on success. */
int kernscope_open(const char *path) {
  FILE *file = fopen(path, "we");
  if (!file) return -1;
  fputs("kernscope-cupti 1\n", file);
  fflush(file);
  pthread_mutex_lock(&lock);
  for (int i = 0; i < NAME_SLOTS; i++) {
    free(names[i]);
    names[i] = NULL;
  }
  log_file = file;
  owner = getpid();
  dropped = 0;
  pthread_mutex_unlock(&lock);
  return 0;
}

/* Collects what CUPTI still holds, and ends the log. */
void kernscope_close(void) {
  if (owner != getpid()) return;
  cupti.ActivityFlushAll(FLUSH_FORCED);
  pthread_mutex_lock(&lock);
  if (log_file) {
    if (!ferror(log_file)) fprintf(log_file, "end %zu %ld\n", dropped, buffers_out);
    fclose(log_file);
    log_file = NULL;
  }
  pthread_mutex_unlock(&lock);
}

/* CUPTI serves one client a process, so a copy that the program has loaded comes first. */
static const char *injected_library(void) {
  static const char *const loaded[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8",
                                       "libcupti.so.11.7"};
  for (size_t i = 0; i < sizeof loaded / sizeof *loaded; i++)
    if (dlopen(loaded[i], RTLD_NOW | RTLD_NOLOAD)) return loaded[i];
  const char *chosen = getenv("KERNSCOPE_CUPTI_LIBRARY");
  return chosen ? chosen : "libcupti.so";
}

/* If CUPTI never asked us for a buffer, the program made no context, or another client took
 * over before it did. Tracing one driver call shows whose callbacks are in force. */
static void close_at_exit(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  int (*count_devices)(int *) = NULL, count;
  if (driver) *(void **)&count_devices = dlsym(driver, "cuDeviceGetCount");
  if (owner == getpid() && !ever_asked && count_devices &&
      cupti.ActivityEnable(KIND_DRIVER) == 0 && count_devices(&count) == 0 && !ever_asked)
    buffers_out++;
  kernscope_close();
}

int InitializeInjection(void) {
  const char *folder = getenv("KERNSCOPE_CUPTI_FOLDER");
  char path[4096];
  if (!folder || log_file) return 1;
  /* A process that calls exec keeps its id, so the id alone does not make a name unique. */
  snprintf(path, sizeof path, "%s/%d-XXXXXX.cupti", folder, (int)getpid());
  int fd = mkostemps(path, (int)strlen(".cupti"), O_CLOEXEC);
  if (fd < 0) return 1;
  close(fd);
  if (kernscope_open(path) != 0) return 1;
  const char *error = kernscope_start(injected_library());
  if (error) {
    fprintf(log_file, "error %s\n", error);
    fflush(log_file);
  } else {
    atexit(close_at_exit);
  }
  return 1;
}
