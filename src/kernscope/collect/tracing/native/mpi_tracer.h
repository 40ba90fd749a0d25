/* What the parts of the MPI tracer share.
 *
 * It is built without mpi.h. Every argument of an MPI function is an integer or a pointer, so each
 * is passed on as a word. formats/tracing/mpi.py reads the records.
 */
#pragma once
#include "mpi_functions.h"
#include "recorder.h"

typedef intptr_t Word;
enum { MOST_ARGUMENTS = 12, NO_RANK = -1 };
#define TWELVE_WORDS Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word
typedef int Entry(TWELVE_WORDS);

#define NUMBER(name, action, letters) FUNCTION_##name,
enum { MPI_FUNCTIONS(NUMBER, NUMBER) FUNCTIONS };

typedef enum {
  TIME,
  INIT,
  FINALIZE,
  TRANSFER,
  PERSIST,
  START,
  PROBE,
  CLAIM, /* a probe that takes the message out of the queue */
  COMPLETE,
  FREE_REQUEST,
  ALL_TO_ALL,
  FROM_ROOT,
  TO_ROOT,
  EXCHANGE,  /* all to all, with a block for each rank */
  SHARE_OUT, /* the same, within the local group */
  SCAN,
  DERIVE,   /* makes communicators, and all the ranks of the old one call it */
  ASSEMBLE, /* makes one, and only its own ranks call it */
  FREE_COMMUNICATOR,
} Action;

/* mpi_map.c: from keys other than 0 to values, which start as 0. */
typedef struct {
  struct Slot {
    uint64_t key, value;
  } *slots;
  size_t size, used;
} Map;
uint64_t mixed(uint64_t a, uint64_t b); /* never 0 or 1 */
uint64_t *map_find(const Map *map, uint64_t key);
uint64_t *map_add(Map *map, uint64_t key); /* NULL if the map is full */
void map_remove(Map *map, uint64_t key);

/* mpi_library.c: the program's own MPI. */
typedef struct {
  Entry *entry;
  void *scope;    /* for dlsym */
  void *identity; /* the same for all of one MPI's functions, and NULL for a serial stub's */
} Route;
/* Where `caller` would have gone without this library. NULL if nowhere. */
const Route *route_of(const char *symbol, const Route **global, void *caller);

typedef struct {
  void *identity;
  int handle_bytes, status_bytes, any_source, any_tag, proc_null, root, truncated;
  Word world, no_communicator, in_place, no_status;
  int (*rank)(Word, int *), (*size)(Word, int *), (*remote_size)(Word, int *);
  int (*is_inter)(Word, int *), (*group)(Word, void *), (*remote_group)(Word, void *);
  int (*translate)(Word, int, const int *, Word, int *), (*free_group)(void *);
  int (*type_size)(Word, int64_t *);
} Abi;
extern Abi abi;
/* Fills in `abi`, and says whether it is a known one. MPI need not have started. */
int recognize(const Route *route);

typedef struct {
  int source, tag, cancelled;
  int64_t bytes;
} Status;
Status status_at(Word statuses, int place);
Word handle_at(Word handles, int place);
int64_t bytes_of(int64_t count, Word type);

/* mpi_log.c: the records. A number that does not apply is -1. */
typedef struct {
  uint64_t start, end;
  int64_t bytes;
  uint32_t name;
  int32_t peer, tag, unused;
} CallRecord;

/* One rank's part in a message or a collective. The parts of one have the same `key`, and of a
 * message the same `number` too. A collective's `number` is how many ranks take part.
 * `worked` is the thread's time outside MPI so far. */
typedef struct {
  uint64_t key, posted, wait_start, wait_end, worked;
  uint32_t number, role;
} Part;
enum { UNKNOWN_KEY = 1 };
/* No part that NEEDS can end before every part that GIVES is posted. A probe only PEEKS. */
enum { GIVES = 1, NEEDS = 2, PEEKS = 4 };

/* A call of the program's that has returned. `at` has each letter's place, counted from 1. */
typedef struct {
  Word *arguments;
  const uint8_t *at;
  int function, large;
  uint32_t name;
  Call time;
  uint64_t wait_start; /* before `time.start`, if polls led up to this call */
  uint64_t requests_before;
  CallRecord *record;
} Invocation;

static inline int has(const Invocation *call, int letter) { return call->at[letter]; }
static inline Word word(const Invocation *call, int letter) {
  return call->arguments[call->at[letter] - 1];
}
static inline int integer(const Invocation *call, int letter) { return (int)word(call, letter); }
static inline int64_t count(const Invocation *call, int letter) {
  return call->large ? word(call, letter) : integer(call, letter);
}
static inline Word handle(const Invocation *call, int letter) {
  return abi.handle_bytes == 4 ? integer(call, letter) : word(call, letter);
}

/* Puts the call on the timeline, and sets its `record` and `wait_start`. */
void log_call(Invocation *call, int is_poll, int in_vain);
void describe(CallRecord *record, int64_t bytes, int peer, int tag);
/* Exact whatever is dropped. `destination` is NO_RANK except for a message that was sent. */
void add_bytes(uint32_t name, int destination, int64_t bytes);
/* After MPI_Init and MPI_Finalize, even outside the window. */
void log_milestone(uint32_t name);
Part *log_part(int stream, uint64_t key, uint64_t posted, uint32_t number, int role);
void end_part(Part *part, const Invocation *call);

/* mpi_communicators.c. `id` is the same on all its ranks, or 0. `peers` counts those that a message
 * can go to, which in an intercommunicator are the other group. */
typedef struct {
  Word handle;
  uint64_t id;
  int rank, size, peers, is_inter, users;
  int *world_ranks;
  Map channels;
  uint32_t collectives[FUNCTIONS];
} Communicator;
extern int own_rank;
void start_world(void);
/* Of a handle that MPI has accepted. NULL without memory. */
Communicator *communicator_of(Word handle);
int world_rank(Communicator *communicator, int peer);
void release(Communicator *communicator);
void derived(const Invocation *call, Communicator *parent, uint64_t key);
void assembled(const Invocation *call);
void forget_communicator(Word handle);

/* mpi_messages.c. `requests` are the handles as they were before the call. */
void transferred(const Invocation *call);
void persisted(const Invocation *call);
void started(const Invocation *call);
void probed(const Invocation *call, int claims);
void completed(const Invocation *call, Word requests, int failed);
void forget_request(const Invocation *call, Word request);
uint64_t requests_so_far(void);
void await_part(const Invocation *call, Part *part);

/* mpi_collectives.c */
void took_part(const Invocation *call, Action action);
