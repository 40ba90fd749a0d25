/* Every way of leaving a function that C has. The argument chooses one. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
static volatile long sink;

KEPT long leaf(long n) {
  sink = n;
  for (int i = 0; i < 3; i++) n += sink;
  return n;
}

KEPT double many(int a, int b, int c, int d, int e, int f, int g, long double h, ...) {
  va_list rest;
  va_start(rest, h);
  double sum = a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + (double)h;
  for (int i = 0; i < 10; i++) sum += i * va_arg(rest, double);
  va_end(rest);
  return sum + leaf(0);
}

KEPT long deep(long n) { return n ? (sink = deep(n - 1)) + 1 : 0; }
KEPT long odd(long n);
KEPT long even(long n) { return sink = n, n ? odd(n - 1) : 1; }
KEPT long odd(long n) { return sink = n, n ? even(n - 1) : 0; }
KEPT long tail(long n) { return sink = n, leaf(n); }

static void calls(void) {
  errno = 42;
  double sum = many(1, 2, 3, 4, 5, 6, 7, 8.5L, 1., 2., 3., 4., 5., 6., 7., 8., 9., 10.);
  int error = errno;
  printf("%f %d %ld\n", sum, error, tail(5));
}

static void recursion(void) { printf("%ld %ld\n", deep(20000), even(100000)); }

static jmp_buf back;
KEPT void jumper(int depth) { depth ? jumper(depth - 1) : longjmp(back, 1), sink++; }

static void jumps(void) {
  for (volatile int i = 0; i < 100; i++)
    if (!setjmp(back)) jumper(2);
    else leaf(i);
}

static void say(void *text) { puts(text); }
KEPT void quit(void *how) { how ? pthread_exit(how) : (void)pause(), sink++; }

KEPT void *worker(void *how) {
  for (int i = 0; i < 1000; i++) leaf(i);
  pthread_cleanup_push(say, "cleaned up");
  quit(how);
  pthread_cleanup_pop(0);
  return NULL;
}

static void threads(void) {
  for (long i = 0; i < 4; i++) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, worker, (void *)(i % 2));
    if (i % 2 == 0) pthread_cancel(thread);
    pthread_join(thread, &result);
    printf("%ld\n", (long)result);
  }
  usleep(1000), leaf(0);
}

static volatile int handled;
KEPT void handler(int number) { leaf(number), handled++; }
KEPT void interrupted(void) { raise(SIGALRM), leaf(0), sink++; }

static void signals(void) {
  char stack[1 << 16];
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
  interrupted();
  sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
}

static void storm(void) {
  signal(SIGALRM, handler);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
  long turns = 0;
  while (handled < 200 && turns < 100000000) tail(turns++);
  signal(SIGALRM, SIG_IGN);
  fprintf(stderr, "%ld %d\n", turns, handled);
}

KEPT pid_t split(void) { return sink = fork(); }

static void forks(void) {
  int status = 0;
  pid_t child = split();
  for (int i = 0; i < (child ? 3 : 7); i++) leaf(i);
  if (child) waitpid(child, &status, 0), printf("%d\n", status);
}

static ucontext_t outside, inside;
KEPT void yield(void) { swapcontext(&inside, &outside), sink++; }
KEPT void resume(void) { swapcontext(&outside, &inside), sink++; }
KEPT void *resume_elsewhere(void *unused) { return resume(), unused; }

KEPT void coroutine(void) {
  for (int i = 0; i < 3; i++) printf("%ld\n", leaf(i)), yield();
}

static void contexts(void) {
  static char stack[1 << 16];
  pthread_t thread;
  getcontext(&inside);
  inside.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, inside.uc_link = &outside;
  makecontext(&inside, coroutine, 0);
  resume();
  pthread_create(&thread, NULL, resume_elsewhere, NULL), pthread_join(thread, NULL);
  resume(), resume();
}

KEPT void print_stack(void) {
  void *frames[32];
  Dl_info found;
  for (int i = 0, count = backtrace(frames, 32); i < count; i++)
    if (dladdr(frames[i], &found) && found.dli_sname) puts(found.dli_sname);
}

KEPT void above(void) { print_stack(), sink++; }
KEPT void *next_symbol(const char *name) { return sink++, dlsym(RTLD_NEXT, name); }
KEPT void *next_puts(void) { return sink++, next_symbol("puts"); }
static void loader(void) { printf("%d\n", next_puts() != NULL); }

KEPT void spin(void) {
  for (long i = 0; i < 1000000; i++) tail(i);
}

int main(int count, char **words) {
  static const struct {
    const char *name;
    void (*run)(void);
  } cases[] = {{"calls", calls},     {"recursion", recursion}, {"jumps", jumps},
               {"threads", threads}, {"signals", signals},     {"storm", storm},
               {"forks", forks},     {"contexts", contexts},   {"backtrace", above},
               {"loader", loader},   {"spin", spin}};
  for (size_t i = 0; count > 1 && i < sizeof cases / sizeof *cases; i++)
    if (!strcmp(words[1], cases[i].name)) cases[i].run();
  return 3;
}
