/* Stands in for MPI's functions, under both their names.
 *
 * Fortran's bindings call one name or the other, and so does MPI itself. Only a thread's outermost
 * call is recorded, so each of the program's is seen once.
 */
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "mpi_tracer.h"

enum { FAILURE = 15, FEW_REQUESTS = 32, MOST_BYTES_A_REQUEST = 32 };
enum { PROFILING = 1, LARGE_COUNTS = 2, FORMS = 4 };

#define ROW(name, action, letters)                                                                 \
  {{"MPI_" #name, "PMPI_" #name, "MPI_" #name "_c", "PMPI_" #name "_c"}, letters, action},
static const struct {
  const char *symbols[FORMS], *letters;
  Action action;
} functions[] = {MPI_FUNCTIONS(ROW, ROW)};

static struct {
  const Route *routes[FORMS];
  uint32_t name;
  uint8_t at[128];
} learnt[FUNCTIONS];

/* Guards all the tracer's tables, and is never held during the program's call. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static enum { UNSTARTED, RECORDING, PASSING } state;
/* The frame of the call in progress. A flag would stay set if an error handler threw. */
static KERNSCOPE_THREAD_LOCAL uintptr_t outermost;
static KERNSCOPE_THREAD_LOCAL Path *path;

static int forward(const Route *route, const Word *a) {
  return route->entry(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11]);
}

static void stop_recording(void) { state = PASSING; }

static void prepare(const Route *route) {
  state = recognize(route) && kernscope_active() ? RECORDING : PASSING;
  for (int function = 0; function < FUNCTIONS; function++)
    for (const char *letters = functions[function].letters, *at = letters; *at; at++)
      learnt[function].at[(int)*at] = at - letters + 1;
  pthread_atfork(NULL, NULL, stop_recording);
}

static uint32_t name_of(int function) {
  uint32_t *kept = &learnt[function].name, name = __atomic_load_n(kept, __ATOMIC_RELAXED);
  if (!name) name = kernscope_name(functions[function].symbols[0]);
  __atomic_store_n(kept, name, __ATOMIC_RELAXED);
  return name;
}

static void timed(const Invocation *call) {
  if (!has(call, 't') || !call->time.end) return;
  int64_t bytes = has(call, 's') ? status_at(word(call, 's'), 0).bytes
                                 : bytes_of(count(call, 'n'), handle(call, 't'));
  describe(call->record, bytes, NO_RANK, -1);
  add_bytes(call->name, NO_RANK, bytes);
}

static void account(Invocation *call, Action action, Word requests, int result) {
  /* A receive whose buffer was too small has still taken its message. */
  int failed = result && !(has(call, 's') && (result & 0x7f) == abi.truncated);
  int outcome = has(call, 'f') ? 'f' : call->function == FUNCTION_Testsome ? 'k' : 0;
  int in_vain = outcome && !failed && !*(const int *)word(call, outcome);
  log_call(call, outcome, in_vain);
  if (in_vain || (failed && action != COMPLETE)) return;
  if (action == INIT || action == FINALIZE) log_milestone(call->name);
  switch (action) {
  case TIME: timed(call); break;
  case INIT: start_world(); break;
  case TRANSFER: transferred(call); break;
  case PERSIST: persisted(call); break;
  case START: started(call); break;
  case PROBE:
  case CLAIM: probed(call, action == CLAIM); break;
  case COMPLETE: completed(call, requests, failed); break;
  case FREE_REQUEST: forget_request(call, handle_at(requests, 0)); break;
  case ASSEMBLE: assembled(call); break;
  case FREE_COMMUNICATOR: break;
  default: took_part(call, action);
  }
}

static int record(const Route *route, int function, int large, Word *arguments) {
  Action action = functions[function].action;
  Invocation call = {.arguments = arguments, .at = learnt[function].at, .function = function,
                     .large = large, .name = name_of(function),
                     .requests_before = requests_so_far()};
  int ends_requests = action == COMPLETE || action == FREE_REQUEST;
  int given = ends_requests && has(&call, 'n') ? integer(&call, 'n') : 1;
  if (given < 0 || (ends_requests && given && !word(&call, 'r'))) return forward(route, arguments);

  /* Room for the statuses that the program ignores, and the handles that MPI will overwrite. */
  _Alignas(8) char few[FEW_REQUESTS * MOST_BYTES_A_REQUEST];
  char *room = given > FEW_REQUESTS ? malloc((size_t)given * MOST_BYTES_A_REQUEST) : few;
  if (!room) return forward(route, arguments);
  char *requests = room + (size_t)given * abi.status_bytes;
  if (has(&call, 's') && word(&call, 's') == abi.no_status) {
    if (given) memset(room, 0, (size_t)(has(&call, 'i') ? 1 : given) * abi.status_bytes);
    arguments[call.at['s'] - 1] = (Word)room;
  }
  if (ends_requests && given)
    memcpy(requests, (void *)word(&call, 'r'), (size_t)given * abi.handle_bytes);

  path = kernscope_enter(call.name, PATH_MPI);
  int result = forward(route, arguments), error = errno;
  call.time = kernscope_leave(path);
  pthread_mutex_lock(&lock);
  account(&call, action, (Word)requests, result);
  pthread_mutex_unlock(&lock);
  if (action == FINALIZE) stop_recording();
  if (room != few) free(room);
  errno = error;
  return result;
}

static int intercept(int function, int form, Word *arguments, void *caller);

/* mpi4py and others use a function with large counts if they find one, and they find this
 * library's. Where MPI is too old to have it, its twin with int counts does the work. */
static int narrowed(int function, int form, Word *arguments, void *caller) {
  const char *letters = functions[function].letters;
  int ranks = 0, is_inter = 0, result = 0, *lists[MOST_ARGUMENTS] = {0};
  int is_root = 1, in_place = *letters == 'b' && arguments[0] == abi.in_place;
  if (strpbrk(letters, "vV")) {
    if (!abi.identity) return FAILURE;
    Invocation call = {.arguments = arguments, .at = learnt[function].at};
    Word communicator = handle(&call, 'c');
    int rank = NO_RANK, is_local = functions[function].action == SHARE_OUT;
    abi.is_inter(communicator, &is_inter);
    abi.rank(communicator, &rank);
    (is_inter && !is_local ? abi.remote_size : abi.size)(communicator, &ranks);
    is_root = !has(&call, 'p') || integer(&call, 'p') == (is_inter ? abi.root : rank);
  }
  for (int at = 0; letters[at] && !result; at++) {
    if (strchr("nN", letters[at]) && arguments[at] > INT_MAX) result = FAILURE;
    if (!strchr(in_place ? "VD" : "vdVD", letters[at]) || !is_root) continue;
    if (!(lists[at] = calloc(ranks, sizeof(int)))) result = FAILURE;
    for (int rank = 0; rank < ranks && !result; rank++) {
      int64_t wide = ((const int64_t *)arguments[at])[rank];
      if ((lists[at][rank] = wide) != wide) result = FAILURE;
    }
    arguments[at] = (Word)lists[at];
  }
  if (!result) result = intercept(function, form & ~LARGE_COUNTS, arguments, caller);
  for (int at = 0; at < MOST_ARGUMENTS; at++) free(lists[at]);
  return result;
}

static __attribute__((noinline)) int intercept(int function, int form, Word *arguments,
                                               void *caller) {
  Action action = functions[function].action;
  const Route *route =
      route_of(functions[function].symbols[form], &learnt[function].routes[form], caller);
  if (!route) return form & LARGE_COUNTS ? narrowed(function, form, arguments, caller) : FAILURE;
  if (state == UNSTARTED && route->identity) {
    static int warned;
    if (action == INIT) prepare(route);
    else if (kernscope_active() && !__atomic_exchange_n(&warned, 1, __ATOMIC_RELAXED))
      kernscope_note("MPI calls made without MPI_Init, as in a session, were not recorded");
  }
  if (state != RECORDING || route->identity != abi.identity) return forward(route, arguments);

  /* Also from inside another call: libraries free their communicators in MPI's callbacks. */
  if (action == FREE_COMMUNICATOR && arguments[0]) {
    pthread_mutex_lock(&lock);
    forget_communicator(handle_at(arguments[0], 0));
    pthread_mutex_unlock(&lock);
  }
  uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
  if (frame < outermost) return forward(route, arguments);
  if (outermost) kernscope_leave(path);
  outermost = frame;
  int result = record(route, function, form & LARGE_COUNTS, arguments);
  outermost = 0;
  return result;
}

/* Each takes as many words as the longest. Those beyond its own are passed on, and never used.
 * There are hundreds, and to optimise them would double the time of the build. */
#ifndef __clang__
#pragma GCC optimize("O0")
#endif
#define PARAMETERS                                                                                 \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l
#define DEFINE(symbol, function, form)                                                             \
  __attribute__((visibility("default"))) int symbol(PARAMETERS) {                                  \
    Word arguments[] = {a, b, c, d, e, f, g, h, i, j, k, l};                                       \
    return intercept(function, form, arguments, __builtin_return_address(0));                      \
  }
#define PLAIN(name, action, letters)                                                               \
  DEFINE(MPI_##name, FUNCTION_##name, 0) DEFINE(PMPI_##name, FUNCTION_##name, PROFILING)
#define LARGE(name, action, letters)                                                               \
  PLAIN(name, action, letters)                                                                     \
  DEFINE(MPI_##name##_c, FUNCTION_##name, LARGE_COUNTS)                                            \
  DEFINE(PMPI_##name##_c, FUNCTION_##name, LARGE_COUNTS | PROFILING)
MPI_FUNCTIONS(PLAIN, LARGE)
