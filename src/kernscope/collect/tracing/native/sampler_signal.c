/* Shares the timers' signal with the program. What the program asks for that signal is remembered,
 * reported back to it, and done for each such signal that is not from a timer of ours.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <unistd.h>

#include "sampler.h"

static void *real_sigaction, *real_signal, *real_sigprocmask, *real_pthread_sigmask;

static void (*take_sample)(const void *context);
static struct sigaction theirs;
static pid_t sampled_process;

__attribute__((constructor)) static void find_before_any_handler_needs_them(void) {
  (void)REAL(sigaction), (void)REAL(signal), (void)REAL(sigprocmask), (void)REAL(pthread_sigmask);
}

static void handle(int number, siginfo_t *info, void *context) {
  if (info->si_code == SI_TIMER && info->si_value.sival_int == TIMER_MARK) {
    int error = errno;
    take_sample(context);
    errno = error;
    return;
  }
  struct sigaction action = theirs;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return;
  if (action.sa_flags & SA_RESETHAND) theirs.sa_handler = SIG_DFL;
  sigset_t mask = action.sa_mask;
  for (int other = 1; other < NSIG; other++)
    if (sigismember(&((ucontext_t *)context)->uc_sigmask, other) > 0) sigaddset(&mask, other);
  sigaddset(&mask, number);
  REAL(pthread_sigmask)(SIG_SETMASK, &mask, NULL);
  if (action.sa_flags & SA_SIGINFO) action.sa_sigaction(number, info, context);
  else action.sa_handler(number);
}

void signal_start(void (*on_timer)(const void *context)) {
  struct sigaction ours = {.sa_sigaction = handle};
  ours.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigfillset(&ours.sa_mask);
  take_sample = on_timer;
  REAL(sigaction)(TIMER_SIGNAL, &ours, &theirs);
  sampled_process = getpid();
}

void signal_forked(void) { sampled_process = getpid(); }

/* A child of vfork shares our memory, but has handlers of its own and no timer. */
static int is_shared(int number) { return number == TIMER_SIGNAL && sampled_process == getpid(); }

EXPORTED int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
  if (!is_shared(number)) return REAL(sigaction)(number, action, old);
  struct sigaction before = theirs;
  if (action) theirs = *action;
  if (old) *old = before;
  return 0;
}

EXPORTED sighandler_t signal(int number, sighandler_t handler) {
  if (!is_shared(number)) return REAL(signal)(number, handler);
  sighandler_t before = theirs.sa_handler;
  theirs = (struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART};
  return before;
}

/* Linux never sends SIGSTKFLT, so a set that has it is meant as "all". Ours is left out of those.
 * A program that blocks our signal by name has a use for it, and is obeyed. */
static int blocks_all(const sigset_t *set) { return sigismember(set, SIGSTKFLT) > 0; }

static const sigset_t *without_ours(int how, const sigset_t *set, sigset_t *copy) {
  if (!sampled_process || !set || how == SIG_UNBLOCK || !blocks_all(set)) return set;
  *copy = *set;
  sigdelset(copy, TIMER_SIGNAL);
  return copy;
}

EXPORTED int sigprocmask(int how, const sigset_t *set, sigset_t *old) {
  sigset_t copy;
  return REAL(sigprocmask)(how, without_ours(how, set, &copy), old);
}

EXPORTED int pthread_sigmask(int how, const sigset_t *set, sigset_t *old) {
  sigset_t copy;
  return REAL(pthread_sigmask)(how, without_ours(how, set, &copy), old);
}

void signal_unblock(void) {
  sigset_t mask;
  if (!pthread_sigmask(SIG_BLOCK, NULL, &mask) && blocks_all(&mask))
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
}
