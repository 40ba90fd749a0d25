/* What the libraries that `trace` loads into a program share: one clock, and one file a process.
 *
 * The file is mapped, so a record is kept from the moment that it is written, however the process
 * ends. formats/tracing/records.py reads it. None of these functions allocates, changes errno or
 * touches a vector register, and all may be called in a signal handler.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define KERNSCOPE_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

/* A stream holds records of one layout. Its number is part of the format. Those below
 * FIRST_BULK_STREAM say what the others mean, and the end of the file is saved for them. */
enum {
  STREAM_NAMES = 1,
  STREAM_NOTES = 2,
  STREAM_THREADS = 3,
  STREAM_PATHS = 4,
  STREAM_LONG_CALLS = 5,
  STREAM_DEVICES = 6,
  STREAM_MODULES = 7,
  STREAM_MPI_TOTALS = 8,
  FIRST_BULK_STREAM = 16,
  STREAM_CALLS = 16,
  STREAM_RANGES = 17,
  STREAM_GPU_CALLS = 18,
  STREAM_GPU_WORK = 19,
  STREAM_SAMPLES = 20,
  STREAM_FRAMES = 21,
  STREAM_MPI_CALLS = 22,
  STREAM_MPI_MESSAGES = 23,
  STREAM_MPI_COLLECTIVES = 24,
  STREAMS = 32,
};

/* Whether this process is to be recorded. A library asks before it calls anything else here. */
int kernscope_active(void);

/* Nanoseconds of CLOCK_BOOTTIME. */
uint64_t kernscope_now(void);
/* Whether any of that time is in the window that the user chose. */
int kernscope_in_window(uint64_t start, uint64_t end);

/* Zeroed room in this thread's part of a stream, or NULL, counted as dropped, if the file is full.
 * `bytes` is a multiple of 8. The room stays valid for good, and is dead memory after a fork.
 * A record counts once its first 8 bytes are not 0, so those are written last, by kernscope_commit.
 * A stream must not be written both by a thread and by a signal handler that can interrupt it. */
void *kernscope_reserve(int stream, size_t bytes);
static inline void kernscope_commit(void *record, uint64_t first) {
  __atomic_store_n((uint64_t *)record, first, __ATOMIC_RELEASE);
}
void kernscope_drop(int stream, uint64_t count);

/* The number of a text, the same each time and after a fork; 0 if there is no room for more. */
uint32_t kernscope_name(const char *text);
/* A warning for the user: what is missing, and the remedy. */
void kernscope_note(const char *text);
/* In place of the rank that the launcher's variables gave. */
void kernscope_set_rank(int rank, int world_size);
/* Changes in a forked child, which starts a new file: whatever else was logged is not in it. */
unsigned kernscope_generation(void);

/* Each thread has a tree of call paths, whose counts and times are exact whatever is dropped. */
typedef struct Path Path;
enum { PATH_FUNCTION = 1, PATH_MPI = 2 };
/* `start` and `end` are clipped to the window, and both 0 outside it. A call is `routine` if it
 * was short and its path has had its share of the timeline. */
typedef struct {
  uint64_t start, end;
  int routine;
} Call;

/* NULL if the call cannot be recorded, which is counted. */
Path *kernscope_enter(uint32_t name, int kind);
/* Ends the call, and any inside it that never returned. NULL, or one that has ended, is ignored.
 * A function's call goes on the timeline unless it is routine. MPI's are the caller's to log. */
Call kernscope_leave(Path *path);
