/* What happens when an instrumented function is entered and left.
 *
 * A call is known by its slot, the place of its return address on the stack. Each thread's list of
 * open calls serves only to time them: the program runs on rightly whatever becomes of it.
 */
#define _GNU_SOURCE
#include <cpuid.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "functions.h"
#include "recorder.h"

#pragma GCC visibility push(hidden)

enum {
  DEEPEST = 1 << 19,
  MOST_PROBES = 256,
  MOST_TAIL_CALLS = 16, /* in a row that are shown one inside another */
  SMALLEST_STACK = 2048,
  X87_TO_AVX512 = 0xe7, /* the parts of XSAVE's state, which end before 4,096 bytes */
};

typedef struct {
  uintptr_t *slot;
  Path *path;
} Open;

typedef struct {
  char vector_registers[4096];
  Open calls[DEEPEST];
} Room;

uintptr_t functions_returns[STUBS + 1];
static const Patch *patches;
static const char *names;
static uint32_t *name_numbers;
static pthread_key_t at_thread_exit;
static int has_xsave;
static KERNSCOPE_THREAD_LOCAL struct {
  Open *calls;
  size_t depth;
  uintptr_t *volatile busy; /* the slot of the call in hand, which a signal may interrupt */
} thread;

/* Not by the C library, which may use vector registers and errno. */
void *functions_map(uintptr_t address, size_t bytes) {
  register long flags __asm__("r10") = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  register long fd __asm__("r8") = -1, offset __asm__("r9") = 0;
  long got = SYS_mmap;
  __asm__ volatile("syscall"
                   : "+a"(got)
                   : "D"(address), "S"(bytes), "d"((long)(PROT_READ | PROT_WRITE)), "r"(flags),
                     "r"(fd), "r"(offset)
                   : "rcx", "r11", "memory");
  if (got < 0) return NULL;
  if (!address || (uintptr_t)got == address) return (void *)got;
  munmap((void *)got, bytes);
  return NULL;
}

static inline void set_busy(uintptr_t *slot) {
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  thread.busy = slot;
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

static inline void close_from(size_t depth) {
  thread.depth = depth;
  kernscope_leave(thread.calls[depth].path);
}

static void end_thread(void *room) {
  set_busy(__builtin_frame_address(0));
  if (thread.depth) close_from(0);
  munmap(room, sizeof(Room));
  thread.calls = NULL;
  set_busy(NULL);
}

static int start_thread(void) {
  Room *room = functions_map(0, sizeof *room);
  if (!room) return 0;
  if (has_xsave) __asm__ volatile("xsave (%0)" ::"r"(room), "a"(X87_TO_AVX512), "d"(0) : "memory");
  else __asm__ volatile("fxsave (%0)" ::"r"(room) : "memory");
  pthread_setspecific(at_thread_exit, room);
  if (has_xsave) __asm__ volatile("xrstor (%0)" ::"r"(room), "a"(X87_TO_AVX512), "d"(0) : "memory");
  else __asm__ volatile("fxrstor (%0)" ::"r"(room) : "memory");
  thread.calls = room->calls;
  return 1;
}

int functions_prepare(const Patch *planned, size_t count, const char *their_names) {
  unsigned a, b, features = 0, d;
  __get_cpuid(1, &a, &b, &features, &d);
  has_xsave = (features & bit_OSXSAVE) != 0;
  patches = planned, names = their_names;
  name_numbers = functions_map(0, count * sizeof *name_numbers);
  return name_numbers && pthread_key_create(&at_thread_exit, end_thread) == 0;
}

static inline int is_stub(uintptr_t address) {
  return address - (uintptr_t)functions_stubs < STUBS * STUB_BYTES;
}

/* 0 if there is none to spare. */
static inline uintptr_t stub_for(uintptr_t address) {
  size_t at = address * 0x9E3779B97F4A7C15ull >> (64 - STUB_BITS);
  for (int probes = 0; address && probes < MOST_PROBES; probes++, at = (at + 1) % STUBS) {
    uintptr_t held = __atomic_load_n(&functions_returns[at], __ATOMIC_RELAXED);
    if (!held) held = __sync_val_compare_and_swap(&functions_returns[at], 0, address);
    if (!held || held == address) return (uintptr_t)functions_stubs + at * STUB_BYTES;
  }
  return 0;
}

/* Whether a call at `slot` shows that one at `earlier` is over: it is as high on the stack, or
 * higher, but not so far that it could be on another stack, a signal's or a coroutine's. */
static inline int outlives(uintptr_t *slot, uintptr_t *earlier) {
  return (uintptr_t)slot - (uintptr_t)earlier < SMALLEST_STACK;
}

/* Ends the calls that longjmp has left. A tail call shares its caller's slot, and nests in it. */
static inline void close_abandoned(uintptr_t *slot) {
  size_t keep = thread.depth, sharing = 0;
  for (size_t at = keep; at-- && thread.calls[at].slot <= slot;)
    if (thread.calls[at].slot == slot && is_stub(*slot)) sharing++;
    else if (outlives(slot, thread.calls[at].slot)) keep = at;
  if (sharing >= MOST_TAIL_CALLS) keep--;
  if (keep < thread.depth) close_from(keep);
}

static inline int open_call(uint32_t function, uintptr_t *slot) {
  if (!thread.calls && !start_thread()) return 0;
  close_abandoned(slot);
  uint32_t *name = &name_numbers[function];
  if (!*name) *name = kernscope_name(names + patches[function].name);
  uintptr_t stub = is_stub(*slot) ? *slot : stub_for(*slot);
  if (!stub || thread.depth == DEEPEST) return 0;
  Path *path = kernscope_enter(*name, PATH_FUNCTION);
  if (!path) return 1; /* the recorder has counted it */
  thread.calls[thread.depth] = (Open){slot, path};
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  thread.depth++;
  *slot = stub;
  return 1;
}

void functions_enter(uint32_t function, uintptr_t *slot) {
  if (thread.busy && !outlives(slot, thread.busy)) return kernscope_drop(STREAM_PATHS, 1);
  set_busy(slot);
  if (!open_call(function, slot)) kernscope_drop(STREAM_PATHS, 1);
  set_busy(NULL);
}

/* Ends the call at `depth`, with those that led to it by tail calls. */
static inline void close_chain(size_t depth) {
  while (depth && thread.calls[depth - 1].slot == thread.calls[depth].slot) depth--;
  close_from(depth);
}

void functions_leave(uintptr_t *slot) {
  set_busy(slot);
  *slot = functions_returns[(*slot - (uintptr_t)functions_stubs) / STUB_BYTES];
  size_t depth = thread.depth;
  while (depth && thread.calls[depth - 1].slot != slot) depth--;
  if (depth) close_chain(depth - 1);
  set_busy(NULL);
}

void functions_close_innermost(void) {
  set_busy(__builtin_frame_address(0));
  if (thread.depth) close_chain(thread.depth - 1);
  set_busy(NULL);
}
