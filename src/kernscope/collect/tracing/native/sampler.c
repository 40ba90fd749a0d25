/* Samples call stacks. Each thread has a timer that counts its own CPU time, so a thread that
 * sleeps or waits is not woken. formats/tracing/samples.py reads what this writes.
 */
#define _GNU_SOURCE
#include "sampler.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "recorder.h"

enum { NODES_KEPT = 4096, SECOND = 1000000000 };
enum { SIGNAL_STACK = 256 << 10, LEAST_SIGNAL_STACK = 16 << 10 };

/* A frame and its callers. A stack is written as the nodes that no earlier one had. */
typedef struct {
  uint32_t number, parent;
  Frame frame;
} Node;

/* Since the sample before, the thread used `cpu_ns`. Taking this one then used `cost_ns`. */
typedef struct {
  uint64_t time, since, cpu_ns;
  uint32_t node, cost_ns;
} Sample;

typedef struct {
  int timer, node_count;
  uint64_t time, cpu_ns, cost_ns; /* as of the last sample */
  uint64_t due_ns;                /* the CPU time of the next */
  Reader reader;
  Stack native, python;
  Unwinder unwinder;
  Interpreter interpreter;
  Node nodes[NODES_KEPT];
} Thread;

/* A thread's mapping: a guard page, the stack for signals, and its Thread. */
enum { THREAD_AT = PAGE + SIGNAL_STACK, MAPPED = THREAD_AT + sizeof(Thread) };

static KERNSCOPE_THREAD_LOCAL Thread *self;
static pthread_key_t at_thread_exit;
static uint64_t period_ns, first_time, cpu_at_start, cpu_seen;
static uint32_t nodes_numbered;

static uint64_t cpu_time(clockid_t clock) {
  struct timespec now = {0};
  syscall(SYS_clock_gettime, clock, &now);
  return now.tv_sec * (uint64_t)SECOND + now.tv_nsec;
}

/* 0 if the file is full. */
static uint32_t node_for(Thread *thread, uint32_t parent, const Frame *frame) {
  if (thread->node_count > NODES_KEPT * 3 / 4) {
    memset(thread->nodes, 0, sizeof thread->nodes);
    thread->node_count = 0;
  }
  uint64_t slot = mixed(mixed(parent, frame->name), frame->place);
  Node *node;
  while ((node = &thread->nodes[slot++ % NODES_KEPT])->number)
    if (node->parent == parent && !memcmp(&node->frame, frame, sizeof *frame)) return node->number;
  Node *record = kernscope_reserve(STREAM_FRAMES, sizeof *record);
  if (!record) return 0;
  *node = (Node){__atomic_add_fetch(&nodes_numbered, 1, __ATOMIC_RELAXED), parent, *frame};
  thread->node_count++;
  record->frame = *frame;
  kernscope_commit(record, node->number | (uint64_t)parent << 32);
  return node->number;
}

/* From the outside in, each Python frame goes after the native frame that evaluates it. */
static uint32_t log_stack(Thread *thread) {
  static const Frame unknown = {.kind = FRAME_UNKNOWN_CALLERS};
  const Stack *native = &thread->native, *python = &thread->python;
  uint32_t node = 0;
  int p = python->depth - 1;
#define ADD(frame) \
  if (!(node = node_for(thread, node, frame))) return 0
  if (!python->whole) ADD(&unknown);
  for (int n = native->depth - 1; n >= 0; n--) {
    int is_outermost = n == native->depth - 1;
    /* A frame whose extent is not known goes by that of the one which it called. */
    uintptr_t limit = native->at[n] ?: n ? native->at[n - 1] : 0;
    while (p >= 0 && python->at[p] >= limit && !(is_outermost && native->whole))
      ADD(&python->frames[p--]);
    if (is_outermost && !native->whole) ADD(&unknown);
    ADD(&native->frames[n]);
  }
  while (p >= 0) ADD(&python->frames[p--]);
#undef ADD
  return node;
}

static struct timespec as_timespec(uint64_t ns) {
  return (struct timespec){ns / SECOND, ns % SECOND};
}

/* Even steps could keep time with a loop of the program's, and find it in one place every time. */
static int set_timer(Thread *thread, uint64_t least_step) {
  uint64_t due = thread->due_ns + least_step + mixed(thread->time, thread->due_ns) % period_ns;
  thread->due_ns = due > thread->cpu_ns ? due : thread->cpu_ns + 1;
  struct itimerspec times = {as_timespec(period_ns), as_timespec(thread->due_ns - thread->cpu_ns)};
  return syscall(SYS_timer_settime, thread->timer, 0, &times, NULL);
}

static void on_timer(const void *context) {
  Thread *thread = self;
  if (!thread) return;
  uint64_t cpu_ns = cpu_time(CLOCK_THREAD_CPUTIME_ID), used = cpu_ns - thread->cpu_ns;
  if (used < thread->cost_ns) return; /* at any rate, the program has to get on */
  uint64_t now = kernscope_now(), since = thread->time > first_time ? thread->time : first_time;
  thread->cost_ns = 0;
  if (now > since && kernscope_in_window(now, now)) {
    reader_next_sample(&thread->reader);
    unwind(&thread->unwinder, &thread->reader, context, &thread->native);
    python_frames(&thread->interpreter, &thread->reader, &thread->python);
    uint32_t node = log_stack(thread);
    if (!node) kernscope_drop(STREAM_SAMPLES, 1);
    Sample *record = node ? kernscope_reserve(STREAM_SAMPLES, sizeof *record) : NULL;
    thread->cost_ns = cpu_time(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    if (record) {
      *record = (Sample){0, since, used, node, thread->cost_ns};
      kernscope_commit(record, now);
    }
  }
  thread->time = now, thread->cpu_ns = cpu_ns + thread->cost_ns;
  __atomic_add_fetch(&cpu_seen, used + thread->cost_ns, __ATOMIC_RELAXED);
  set_timer(thread, period_ns / 2);
}

static void start_timer(Thread *thread) {
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TIMER_SIGNAL};
  event.sigev_value.sival_int = TIMER_MARK;
  event._sigev_un._tid = thread->reader.thread = syscall(SYS_gettid);
  thread->time = kernscope_now(), thread->cpu_ns = cpu_time(CLOCK_THREAD_CPUTIME_ID);
  thread->due_ns = thread->cpu_ns, thread->timer = -1;
  if (syscall(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &thread->timer) ||
      set_timer(thread, 0))
    kernscope_note("a thread's call stacks were not sampled, since the system refused it a "
                   "CPU-time timer; raise `ulimit -i`");
}

static void stop_thread(void *mapping) {
  Thread *thread = self;
  self = NULL;
  syscall(SYS_timer_delete, thread->timer);
  stack_t stack, none = {.ss_flags = SS_DISABLE};
  if (sigaltstack(NULL, &stack)) return;
  if (stack.ss_sp != (char *)mapping + PAGE || !sigaltstack(&none, NULL)) munmap(mapping, MAPPED);
}

/* Signals get a stack of their own, since the thread's may be nearly full, or a coroutine's. */
static void start_thread(void) {
  int error = errno, flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char *mapping = mmap(NULL, MAPPED, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (mapping != MAP_FAILED) {
    mprotect(mapping, PAGE, PROT_NONE);
    stack_t before, ours = {.ss_sp = mapping + PAGE, .ss_size = SIGNAL_STACK};
    if (!sigaltstack(NULL, &before) && before.ss_flags & SS_DISABLE) sigaltstack(&ours, NULL);
    self = (Thread *)(mapping + THREAD_AT);
    pthread_setspecific(at_thread_exit, mapping);
    signal_unblock();
    start_timer(self);
  }
  errno = error;
}

/* A program's stack for signals may be too small for a sample. Then ours serves both. */
EXPORTED int sigaltstack(const stack_t *stack, stack_t *old) {
  if (!self || !stack || stack->ss_flags & SS_DISABLE || stack->ss_size >= LEAST_SIGNAL_STACK)
    return syscall(SYS_sigaltstack, stack, old);
  stack_t ours = {(char *)self - SIGNAL_STACK, stack->ss_flags, SIGNAL_STACK};
  return syscall(SYS_sigaltstack, &ours, old);
}

/* The child has no timer, and a file of its own, which lacks the parent's modules and nodes. */
static void after_fork(void) {
  int error = errno;
  signal_forked();
  modules_forget();
  cpu_at_start = cpu_seen = 0;
  if (self) {
    if (self->reader.sample && madvise(self, sizeof *self, MADV_DONTNEED))
      memset(self, 0, sizeof *self);
    start_timer(self);
  }
  errno = error;
}

static void start_process(void) {
  const char *period = getenv("KERNSCOPE_SAMPLE_PERIOD"), *delay = getenv("KERNSCOPE_SAMPLE_DELAY");
  if (!period || !delay || !kernscope_active()) return;
  if (!reader_start() || pthread_key_create(&at_thread_exit, stop_thread)) {
    kernscope_note("call stacks were not sampled: this system has no safe way to read them; allow "
                   "the system call process_vm_readv");
    return;
  }
  first_time = kernscope_now() + strtoull(delay, NULL, 10);
  cpu_at_start = cpu_time(CLOCK_PROCESS_CPUTIME_ID);
  python_start();
  signal_start(on_timer);
  pthread_atfork(NULL, NULL, after_fork);
  period_ns = strtoull(period, NULL, 10);
}

/* Another library's constructor may start threads before ours has run. */
static int is_sampling(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_process);
  return period_ns != 0;
}

__attribute__((constructor)) static void start_main_thread(void) {
  if (is_sampling() && !self) start_thread();
}

__attribute__((destructor)) static void say_what_was_missed(void) {
  if (!period_ns) return;
  uint64_t all = cpu_time(CLOCK_PROCESS_CPUTIME_ID) - cpu_at_start;
  uint64_t missed = all > cpu_seen ? all - cpu_seen : 0;
  if (missed < all / 10 || missed < SECOND / 10 || missed < 3 * period_ns) return;
  char text[256];
  snprintf(text, sizeof text,
           "%d %% of a process's CPU time is in no sample: its threads were too short for this "
           "rate, blocked SIGURG, or were not started by pthread_create",
           (int)(100 * missed / all));
  kernscope_note(text);
}

typedef struct {
  void *(*function)(void *), *argument;
} Start;

static void *run_thread(void *given) {
  Start start = *(Start *)given;
  free(given);
  start_thread();
  return start.function(start.argument);
}

EXPORTED int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                            void *(*function)(void *), void *argument) {
  static void *real_pthread_create;
  Start *start = is_sampling() ? malloc(sizeof *start) : NULL;
  if (!start) return REAL(pthread_create)(thread, attributes, function, argument);
  *start = (Start){function, argument};
  int error = REAL(pthread_create)(thread, attributes, run_thread, start);
  if (error) free(start);
  return error;
}
