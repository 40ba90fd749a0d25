/* Each thread's tree of calls. It lives in the file, so it is up to date whenever a process dies.
 * formats/tracing/calls.py reads it. */
#include "recorder.h"
#include "recorder_core.h"

enum { BUCKET_BITS = 16, LONG_CALL_NS = 1000000 };

struct Path {
  uint32_t number, name, parent_number, kind;
  uint64_t calls, total, least, most, squares[2];
  uint64_t open_since; /* 0 unless the call is under way */
  Path *parent, *next;
  const void *owner;
};

typedef struct {
  uint64_t path, start, end;
} Slice;

static Path *buckets[1 << BUCKET_BITS];
static uint32_t paths;
static KERNSCOPE_THREAD_LOCAL struct {
  Path *current;
  uintptr_t serial; /* stands for the root of the thread's tree */
  volatile int busy; /* a signal handler may call an instrumented function */
} thread;

void kernscope_forget_paths(void) {
  for (size_t i = 0; paths && i < sizeof buckets / sizeof *buckets; i++)
    if (buckets[i]) buckets[i] = NULL;
  thread.current = NULL;
}

static Path *child(uint32_t name, int kind) {
  static uintptr_t threads;
  if (!thread.serial) thread.serial = __atomic_add_fetch(&threads, 1, __ATOMIC_RELAXED);
  Path *parent = thread.current;
  const void *owner = parent ? (void *)parent : (void *)thread.serial;
  uint64_t key = (uintptr_t)owner ^ (uint64_t)name << 40;
  Path **bucket = &buckets[key * 0x9E3779B97F4A7C15ull >> (64 - BUCKET_BITS)];
  Path *path = __atomic_load_n(bucket, __ATOMIC_ACQUIRE);
  for (; path; path = path->next)
    if (path->owner == owner && path->name == name && path->kind == (uint32_t)kind) return path;
  if (!(path = kernscope_reserve(STREAM_PATHS, sizeof *path))) return NULL;
  path->parent = parent, path->parent_number = parent ? parent->number : 0;
  path->owner = owner, path->kind = (uint32_t)kind, path->least = ~0ull;
  kernscope_commit(path, __atomic_add_fetch(&paths, 1, __ATOMIC_RELAXED) | (uint64_t)name << 32);
  __asm__ volatile("" ::: "memory"); /* that store was of another type than its two fields */
  while (!__atomic_compare_exchange_n(bucket, &path->next, path, 0, __ATOMIC_RELEASE,
                                      __ATOMIC_RELAXED)) {
  }
  return path;
}

static inline void set_busy(int busy) {
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  thread.busy = busy;
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

Path *kernscope_enter(uint32_t name, int kind) {
  if (thread.busy) {
    kernscope_drop(STREAM_PATHS, 1);
    return NULL;
  }
  set_busy(1);
  Path *path = child(name, kind);
  if (path) {
    thread.current = path;
    path->open_since = kernscope_now();
  }
  set_busy(0);
  return path;
}

static Call close_call(Path *path, uint64_t now) {
  Call call = {path->open_since, now, 0};
  const Choices *chosen = &kernscope_choices;
  path->open_since = 0;
  if (call.end < chosen->since || call.start > chosen->until) return (Call){0, 0, 0};
  if (call.start < chosen->since) call.start = chosen->since;
  if (call.end > chosen->until) call.end = chosen->until;
  uint64_t time = call.end - call.start;
  unsigned __int128 squares = (unsigned __int128)path->squares[1] << 64 | path->squares[0];
  squares += (unsigned __int128)time * time;
  path->squares[0] = (uint64_t)squares, path->squares[1] = (uint64_t)(squares >> 64);
  path->total += time;
  if (time < path->least) path->least = time;
  if (time > path->most) path->most = time;
  call.routine = ++path->calls > chosen->slices && time < LONG_CALL_NS;
  if (path->kind == PATH_FUNCTION && !call.routine) {
    int stream = time < LONG_CALL_NS ? STREAM_CALLS : STREAM_LONG_CALLS;
    Slice *slice = kernscope_reserve(stream, sizeof *slice);
    if (slice) {
      slice->start = call.start, slice->end = call.end;
      kernscope_commit(slice, path->number);
    }
  }
  return call;
}

Call kernscope_leave(Path *path) {
  Path *open = thread.current;
  while (open && open != path) open = open->parent;
  if (!open) return (Call){0, 0, 0};
  set_busy(1);
  uint64_t now = kernscope_now();
  for (open = thread.current; open != path; open = open->parent) close_call(open, now);
  Call call = close_call(path, now);
  thread.current = path->parent;
  set_busy(0);
  return call;
}
