#include <time.h>

#define APART __attribute__((noinline))

static inline double thread_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

/* Uses that much CPU time in the function that it is written in. */
#define SPIN(seconds) \
  for (double until = thread_seconds() + (seconds); thread_seconds() < until;) \
    for (volatile int turn = 0; turn < 100000; turn = turn + 1) {}
