/* A process's file of records, and its names. */
#define _GNU_SOURCE
#include "recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "recorder_core.h"

enum {
  PAGE = 4096,
  LARGEST_CHUNK = 256 << 10,
  LONGEST_NAME = 32 << 10,
  NAME_BYTES = 64 << 20,
  NAME_BUCKETS = 1 << 18,
  POPULATE_WRITE = 23, /* of madvise, since Linux 5.14 */
};

typedef struct {
  char magic[16];
  uint32_t version;
  int32_t pid, rank, world_size;
  int64_t wall;
  uint64_t start, end, since, until, used, dropped[STREAMS];
  char host[128], program[256];
} Header;

typedef struct {
  uint32_t stream, thread, size, used;
} Chunk;

typedef struct Name {
  struct Name *next;
  uint32_t number, length; /* from here on, as in the file */
  char text[];
} Name;

Choices kernscope_choices;

/* `header` is the draft until the first record is written: most of a script's commands have none. */
static Header draft = {.magic = "kernscope-trace\n", .version = 1, .rank = -1}, *header = &draft;
static char path[4096];
static size_t folder_length, capacity;
static int started, active, locked, unusable;
static unsigned generation;
static char full[STREAMS];
static Chunk *names_chunk, *threads_chunk;
static KERNSCOPE_THREAD_LOCAL struct {
  Chunk *chunks[STREAMS];
  uint32_t id;
} thread;
static struct {
  Name *buckets[NAME_BUCKETS];
  char *arena;
  size_t used, logged;
  uint32_t count;
} names;

static uint64_t read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t kernscope_now(void) { return read_clock(CLOCK_BOOTTIME); }

int kernscope_in_window(uint64_t start, uint64_t end) {
  return end >= kernscope_choices.since && start <= kernscope_choices.until;
}

unsigned kernscope_generation(void) { return generation; }

void kernscope_drop(int stream, uint64_t count) {
  __atomic_add_fetch(&header->dropped[stream], count, __ATOMIC_RELAXED);
}

void kernscope_set_rank(int rank, int world_size) {
  draft.rank = header->rank = rank;
  draft.world_size = header->world_size = world_size;
}

/* The C library's own functions for these use vector registers. */
static void copy(void *to, const void *from, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) ((volatile char *)to)[i] = ((const char *)from)[i];
}

static char *put_number(char *at, uint64_t number) {
  if (number > 9) at = put_number(at, number / 10);
  *at = (char)('0' + number % 10);
  return at + 1;
}

static void *map(void *at, size_t bytes, int flags, long fd) {
  long got = syscall(SYS_mmap, at, bytes, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, fd, 0L);
  return got == -1 ? NULL : (void *)got;
}

typedef struct {
  uint64_t signals;
  int error;
} Held;

/* With signals blocked, so that no handler waits for its own thread. */
static Held lock(void) {
  Held held = {.error = errno};
  uint64_t all = ~0ull;
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &held.signals, sizeof all);
  while (__atomic_exchange_n(&locked, 1, __ATOMIC_ACQUIRE)) syscall(SYS_sched_yield);
  return held;
}

static void unlock(Held held) {
  __atomic_store_n(&locked, 0, __ATOMIC_RELEASE);
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &held.signals, NULL, sizeof held.signals);
  errno = held.error;
}

/* Claims disk space before it is used: on a full disk a store to the mapping would be fatal. The
 * file is opened each time, since a program may close descriptors that it does not know. */
static int grow(uint64_t at, size_t bytes) {
  static const char zeros[PAGE];
  long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
  if (fd < 0) return 0;
  int grown = syscall(SYS_fallocate, fd, 0, at, bytes) == 0;
  if (!grown && errno != ENOSPC && errno != EDQUOT) {
    size_t done = 0;
    while (done < bytes && syscall(SYS_pwrite64, fd, zeros, PAGE, at + done) == PAGE) done += PAGE;
    grown = done == bytes;
  }
  syscall(SYS_close, fd);
  return grown;
}

static int open_file(void) {
  if (header != &draft || unusable) return !unusable;
  /* A process that calls exec keeps its id, and hosts share the folder. */
  char *at = put_number(path + folder_length, (uint64_t)draft.pid);
  *at++ = '-';
  copy(put_number(at, draft.start), ".records", sizeof ".records");
  long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  Header *mapped = NULL;
  if (fd >= 0) syscall(SYS_flock, fd, LOCK_EX | LOCK_NB); /* for collect/tracing/lives.py */
  if (fd >= 0 && grow(0, PAGE))
    while (!(mapped = map(NULL, capacity, MAP_SHARED, fd)) && capacity > LARGEST_CHUNK)
      capacity /= 2;
  if (fd >= 0) syscall(SYS_close, fd);
  if (fd >= 0 && !mapped) syscall(SYS_unlinkat, AT_FDCWD, path, 0);
  if ((unusable = !mapped)) return 0;
  draft.used = PAGE;
  copy(mapped, &draft, sizeof draft);
  header = mapped;
  return 1;
}

static size_t limit_of(int stream) {
  if (stream >= FIRST_BULK_STREAM) return capacity - capacity / 8;
  int plentiful = stream == STREAM_PATHS || stream == STREAM_LONG_CALLS;
  return plentiful ? capacity - capacity / 32 : capacity;
}

static inline void *room_in(Chunk *chunk, size_t bytes) {
  if (!chunk || sizeof *chunk + chunk->used + bytes > chunk->size) return NULL;
  chunk->used += (uint32_t)bytes;
  return (char *)(chunk + 1) + chunk->used - bytes;
}

/* With the lock held. Chunks start small, for the many threads that write little. */
static void *room_after(Chunk **last, int stream, size_t bytes) {
  void *room = room_in(*last, bytes);
  if (room) return room;
  size_t least = (sizeof(Chunk) + bytes + PAGE - 1) / PAGE * PAGE;
  size_t size = !*last ? PAGE : (*last)->size < LARGEST_CHUNK ? 2 * (*last)->size : LARGEST_CHUNK;
  if (size < least || header->used + size > limit_of(stream)) size = least;
  if (header->used + size > limit_of(stream) || !grow(header->used, size)) {
    full[stream] = 1;
    return NULL;
  }
  Chunk *chunk = (Chunk *)((char *)header + header->used);
  syscall(SYS_madvise, chunk, size, POPULATE_WRITE);
  chunk->stream = (uint32_t)stream, chunk->thread = thread.id, chunk->size = (uint32_t)size;
  header->used += size;
  return room_in(*last = chunk, bytes);
}

static size_t padded(size_t bytes) { return (bytes + 7) / 8 * 8; }

static void log_names(void) {
  while (names.logged < names.used) {
    Name *name = (Name *)(names.arena + names.logged);
    uint64_t *record = room_after(&names_chunk, STREAM_NAMES, 8 + padded(name->length));
    names.logged += sizeof *name + padded(name->length);
    if (!record) {
      kernscope_drop(STREAM_NAMES, 1);
      continue;
    }
    copy(record + 1, name->text, name->length);
    kernscope_commit(record, name->number | (uint64_t)name->length << 32);
  }
}

static void log_thread(void) {
  thread.id = (uint32_t)syscall(SYS_gettid);
  uint64_t *record = room_after(&threads_chunk, STREAM_THREADS, 24);
  if (!record) return;
  syscall(SYS_prctl, PR_GET_NAME, record + 1, 0L, 0L, 0L);
  kernscope_commit(record, thread.id);
}

void *kernscope_reserve(int stream, size_t bytes) {
  void *room = room_in(thread.chunks[stream], bytes);
  if (room) return room;
  if (!full[stream] && !unusable) {
    Held held = lock();
    if (open_file()) {
      if (!thread.id) log_thread();
      log_names();
      room = room_after(&thread.chunks[stream], stream, bytes);
    }
    unlock(held);
  }
  if (!room) kernscope_drop(stream, 1);
  return room;
}

static uint32_t number_of(Name **bucket, const char *text, uint32_t length) {
  for (Name *name = __atomic_load_n(bucket, __ATOMIC_ACQUIRE); name; name = name->next) {
    uint32_t same = 0;
    if (name->length != length) continue;
    while (same < length && name->text[same] == text[same]) same++;
    if (same == length) return name->number;
  }
  return 0;
}

static uint32_t add_name(Name **bucket, const char *text, uint32_t length) {
  if (!names.arena) names.arena = map(NULL, NAME_BYTES, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  if (!names.arena || names.used + sizeof(Name) + padded(length) > NAME_BYTES) {
    kernscope_drop(STREAM_NAMES, 1);
    return 0;
  }
  Name *name = (Name *)(names.arena + names.used);
  name->next = *bucket, name->number = ++names.count, name->length = length;
  copy(name->text, text, length);
  names.used += sizeof *name + padded(length);
  if (header != &draft) log_names();
  __atomic_store_n(bucket, name, __ATOMIC_RELEASE);
  return name->number;
}

uint32_t kernscope_name(const char *text) {
  uint32_t length = 0, hash = 0;
  while (length < LONGEST_NAME && text[length]) hash = hash * 33 + (unsigned char)text[length++];
  Name **bucket = &names.buckets[hash % NAME_BUCKETS];
  uint32_t number = number_of(bucket, text, length);
  if (number) return number;
  Held held = lock();
  if (!(number = number_of(bucket, text, length))) number = add_name(bucket, text, length);
  unlock(held);
  return number;
}

void kernscope_note(const char *text) {
  uint32_t name = kernscope_name(text);
  void *record = name ? kernscope_reserve(STREAM_NOTES, 8) : NULL;
  if (record) kernscope_commit(record, name);
}

/* The parent's file is swapped for blank memory, since records there may still be pointed at. */
static void in_forked_child(void) {
  int error = errno;
  if (header != &draft) map(header, capacity, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
  header = &draft;
  draft.pid = getpid(), draft.start = kernscope_now(), draft.end = 0;
  for (int stream = 0; stream < STREAMS; stream++)
    thread.chunks[stream] = NULL, full[stream] = 0, draft.dropped[stream] = 0;
  names_chunk = threads_chunk = NULL;
  thread.id = 0, names.logged = 0, locked = 0;
  generation++;
  kernscope_forget_paths();
  errno = error;
}

static uint64_t setting(const char *name) {
  const char *text = getenv(name);
  return text ? strtoull(text, NULL, 10) : 0;
}

static int is_launcher(void) {
  const char *launchers = getenv("KERNSCOPE_TRACE_LAUNCHERS");
  char word[sizeof draft.program + 2];
  snprintf(word, sizeof word, " %.*s ", (int)strcspn(draft.program, "."), draft.program);
  return launchers && strstr(launchers, word);
}

static void find_rank(void) {
  const char *pairs = getenv("KERNSCOPE_TRACE_RANKS");
  char rank[64], size[64];
  for (int length; pairs && sscanf(pairs, "%63s %63s%n", rank, size, &length) == 2; pairs += length)
    if (getenv(rank) && setting(rank) < setting(size) && setting(size) > 1)
      return kernscope_set_rank((int)setting(rank), (int)setting(size));
}

/* What to add to our clock for the wall's: of some readings, the one least held up. */
static int64_t wall_offset(void) {
  uint64_t closest = ~0ull, offset = 0;
  for (int i = 0; i < 3; i++) {
    uint64_t before = kernscope_now(), wall = read_clock(CLOCK_REALTIME), after = kernscope_now();
    if (after - before < closest) closest = after - before, offset = wall - before - closest / 2;
  }
  return (int64_t)offset;
}

static uint64_t on_our_clock(const char *name) {
  int64_t time = (int64_t)setting(name) - draft.wall;
  return time > 0 ? (uint64_t)time : 0;
}

/* Other libraries' constructors may ask before ours has run. */
__attribute__((constructor)) static void start(void) {
  const char *folder = getenv("KERNSCOPE_TRACE_FOLDER");
  if (__atomic_exchange_n(&started, 1, __ATOMIC_ACQ_REL)) return;
  if (!folder || strlen(folder) > sizeof path - 64) return;
  int error = errno;
  snprintf(draft.program, sizeof draft.program, "%s", program_invocation_short_name);
  if (is_launcher()) return;
  folder_length = (size_t)snprintf(path, sizeof path, "%s/", folder);
  gethostname(draft.host, sizeof draft.host - 1);
  draft.pid = getpid(), draft.start = kernscope_now(), draft.wall = wall_offset();
  draft.since = kernscope_choices.since = on_our_clock("KERNSCOPE_TRACE_SINCE");
  draft.until = kernscope_choices.until = on_our_clock("KERNSCOPE_TRACE_UNTIL");
  kernscope_choices.slices = setting("KERNSCOPE_TRACE_SLICES");
  capacity = setting("KERNSCOPE_TRACE_BYTES");
  struct rlimit largest; /* to pass it is fatal */
  if (getrlimit(RLIMIT_FSIZE, &largest) == 0 && largest.rlim_cur < capacity)
    capacity = largest.rlim_cur;
  find_rank();
  pthread_atfork(NULL, NULL, in_forked_child);
  active = capacity >= PAGE;
  errno = error;
}

int kernscope_active(void) {
  if (!started) start();
  return active;
}

__attribute__((destructor)) static void finish(void) {
  if (draft.pid == getpid()) draft.end = header->end = kernscope_now();
}

/* How shells and Python's multiprocessing end. It runs no destructor. */
void _exit(int status) {
  finish();
  for (;;) syscall(SYS_exit_group, status);
}
