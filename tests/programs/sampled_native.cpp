// Programs to sample, chosen by the first argument. Each returns 0 if nothing disturbed it.
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <thread>

#include "sampled_work.h"

static volatile int count;
static char **words;
// Something after a call keeps the caller on the stack.
#define STEP(name, body) \
  extern "C" APART void name() { body; count = count + 0; }

namespace solver {
APART void heavy(double seconds) { SPIN(seconds) }
}
STEP(light, SPIN(0.15))
STEP(solve, solver::heavy(0.45); light())
STEP(early, SPIN(0.06))
STEP(late, SPIN(0.06))
STEP(in_thread, SPIN(0.06))
STEP(in_child, SPIN(0.06))
extern "C" APART void descend(int depth) {
  char *volatile room = (char *)alloca(16 + depth % 7);
  if (depth) descend(depth - 1);
  else late();
  *room = 0;
}

static int shares() { return solve(), 0; }
static int deep() { return descend(20), descend(2000), 0; }
static int sleeps() {
  early();
  int interrupted = poll(nullptr, 0, 300);
  late();
  return interrupted;
}

static int family() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  early();
  std::thread([] {
    in_thread();
    if (!fork()) in_child(), _exit(0);
  }).join();
  int status;
  wait(&status);
  for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
  late();
  sigset_t pending;
  sigpending(&pending);
  return status || sigismember(&pending, SIGURG);
}

static int own_signals() {
  static volatile int urgent, profiled;
  struct sigaction before;
  sigaction(SIGURG, nullptr, &before);
  signal(SIGURG, [](int) { urgent = urgent + 1; });
  signal(SIGPROF, [](int) { profiled = 1; });
  signal(SIGUSR1, [](int) { late(); });
  itimerval often = {{0, 1000}, {0, 1000}};
  setitimer(ITIMER_PROF, &often, nullptr);
  early();
  raise(SIGURG);
  raise(SIGUSR1);
  return before.sa_handler != SIG_DFL || urgent != 1 || !profiled;
}

static void block_unseen() {
  unsigned long all = ~0ul;
  syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, nullptr, sizeof all);
}
static int blocked() { return early(), block_unseen(), light(), 0; }
static int execs() {
  block_unseen();
  early();
  char *none[] = {nullptr};
  return execle(words[0], words[0], "unblocks", nullptr, none);
}
static int unblocks() {
  sigset_t none;
  sigemptyset(&none);
  return sigprocmask(SIG_SETMASK, &none, nullptr);
}

static int plugins() {
  for (char **path = words + 2; *path; path++) {
    void *library = dlopen(*path, RTLD_NOW);
    ((int (*)(double))dlsym(library, "work"))(0.06);
    dlclose(library);
  }
  return 0;
}

// Counts down its argument, with nonsense in the frame pointer and on the stack.
static int generated() {
  const unsigned char code[] = {0x55, 0x48, 0x89, 0xfd, 0x57, 0x48, 0xff,
                                0xcf, 0x75, 0xfb, 0x5f, 0x5d, 0xc3};
  int any_use = PROT_READ | PROT_WRITE | PROT_EXEC;
  void *page = mmap(nullptr, 4096, any_use, MAP_PRIVATE | MAP_ANON, -1, 0);
  memcpy(page, code, sizeof code);
  while (thread_seconds() < 0.06) ((void (*)(long))page)(1000000);
  return 0;
}

// The same, with call frame information that points at that nonsense.
extern "C" void misleading(long);
asm(".text; .type misleading, @function; misleading: .cfi_startproc; .cfi_def_cfa %rdi, 8\n"
    "1: dec %rdi; jnz 1b; ret; .cfi_endproc; .size misleading, . - misleading");
static int misled() {
  while (thread_seconds() < 0.06) misleading(1000000);
  return 0;
}

// A coroutine's stack, and then one for signals, that are too small for a sample.
static int cramped() {
  static ucontext_t outer, inner;
  char *pages = (char *)mmap(nullptr, 8192, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  mprotect(pages + 4096, 4096, PROT_READ | PROT_WRITE);
  thread_seconds();
  getcontext(&inner);
  inner.uc_stack = {pages + 4096, 0, 512};
  inner.uc_link = &outer;
  makecontext(&inner, late, 0);
  swapcontext(&outer, &inner);
  stack_t small = {pages + 4096, 0, 2048};
  sigaltstack(&small, nullptr);
  return early(), 0;
}

static int locks() {
  auto churn = [] {
    for (int i = 0; thread_seconds() < 0.15; i++) {
      try {
        throw std::runtime_error(std::string(i % 5000 * 40, 'x'));
      } catch (const std::exception &) {
        dlclose(dlopen(words[2], RTLD_NOW));
      }
    }
  };
  std::thread other(churn);
  churn();
  other.join();
  return 0;
}

static int killed() { return early(), raise(SIGKILL); }

// A loop of 20 ms, of which each half has a function of its own.
#define HALF(name) \
  extern "C" APART void name(double until) { \
    while (thread_seconds() < until) \
      for (volatile int turn = 0; turn < 20000; turn = turn + 1) {} \
  }
HALF(first_half)
HALF(second_half)
static int periodic() {
  double start = thread_seconds() + 0.005;
  for (int step = 0; step < 50; step++) {
    first_half(start + 0.02 * step + 0.01);
    second_half(start + 0.02 * step + 0.02);
  }
  return 0;
}

int main(int, char **given) {
  words = given;
#define MODE(name) \
  if (!strcmp(words[1], #name)) return name() != 0;
  MODE(shares) MODE(deep) MODE(sleeps) MODE(family) MODE(own_signals) MODE(blocked) MODE(execs)
  MODE(unblocks) MODE(plugins) MODE(generated) MODE(misled) MODE(cramped) MODE(locks) MODE(killed)
  MODE(periodic)
  return 2;
}
