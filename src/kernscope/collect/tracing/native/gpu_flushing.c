/* CUPTI holds records back, and only a process that ends by exit() asks for the last ones. */
#define _GNU_SOURCE
#include "gpu_flushing.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { PERIOD_NS = 100000000, PATIENCE_MS = 2000 };

static pid_t owner;
static sem_t dying;
static volatile sig_atomic_t flushed;
static void (*next_exit)(int);

static void *flush_regularly(void *unused) {
  pthread_setname_np(pthread_self(), "kernscope");
  for (;;) {
    struct timespec next;
    clock_gettime(CLOCK_REALTIME, &next);
    next.tv_sec += (next.tv_nsec + PERIOD_NS) / 1000000000;
    next.tv_nsec = (next.tv_nsec + PERIOD_NS) % 1000000000;
    if (sem_timedwait(&dying, &next) == 0) break;
    flush_finished_work();
  }
  flush_everything();
  flushed = 1;
  return unused;
}

/* By the other thread, and not waited for long: this one may hold one of CUPTI's locks. */
static void flush_at_last(void) {
  if (owner != getpid()) return;
  sem_post(&dying);
  for (int i = 0; i < PATIENCE_MS && !flushed; i++)
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

static void on_fatal_signal(int number) {
  struct sigaction current;
  /* A later handler may call the one that it replaced, and mean to go on. */
  if (sigaction(number, NULL, &current) || current.sa_handler != on_fatal_signal) return;
  flush_at_last();
  signal(number, SIG_DFL);
  raise(number);
}

__attribute__((constructor)) static void find_exit(void) {
  *(void **)&next_exit = dlsym(RTLD_NEXT, "_exit");
}

/* How Python's multiprocessing, and MPI_Abort, end a process. */
void _exit(int status) {
  flush_at_last();
  if (next_exit) next_exit(status);
  for (;;) syscall(SYS_exit_group, status);
}

void start_flushing(void) {
  static const int fatal[] = {SIGHUP, SIGINT, SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGTERM};
  sigset_t all, before;
  pthread_t thread;
  sem_init(&dying, 0, 0);
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int failed = pthread_create(&thread, NULL, flush_regularly, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (failed) return;
  pthread_detach(thread);
  owner = getpid();
  for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) {
    struct sigaction current;
    if (sigaction(fatal[i], NULL, &current) == 0 && current.sa_handler == SIG_DFL)
      signal(fatal[i], on_fatal_signal);
  }
}
