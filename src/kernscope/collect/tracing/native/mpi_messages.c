/* Messages between two ranks, and the requests that stand for unfinished work.
 *
 * Messages with one communicator, sender, receiver and tag arrive in order. Both ends count them,
 * recorded or not, so the nth send is the nth receive whatever is missing from the files.
 */
#include <stdlib.h>

#include "mpi_tracer.h"

/* One end of a message; or, with no communicator, a collective. MPI may give one handle to all the
 * requests that finish at once, so each handle has a list, the newest first. */
typedef struct End {
  Communicator *communicator;
  int role, peer, tag, is_persistent, is_active, is_numbered;
  uint32_t name, number;
  int64_t bytes;
  uint64_t posted, serial;
  Part *part;
  CallRecord *record;
  struct End *next;
} End;

static Map pending;
static uint64_t kept;

uint64_t requests_so_far(void) { return __atomic_load_n(&kept, __ATOMIC_RELAXED); }

static uint64_t *counter_of(const End *end) {
  uint64_t channel = (uint64_t)end->peer << 33 | (uint64_t)end->tag << 2 | end->role;
  return map_add(&end->communicator->channels, channel);
}

static void take_number(End *end, int step) {
  uint64_t *counter = counter_of(end);
  if (!(end->is_numbered = counter != NULL)) return;
  end->number = *counter;
  *counter += step;
}

static Part *log_end(const End *end, int peer, int role) {
  uint64_t from = end->role == GIVES ? own_rank : peer, to = end->role == GIVES ? peer : own_rank;
  uint64_t id = end->is_numbered && peer != NO_RANK ? end->communicator->id : 0;
  uint64_t key = id ? mixed(mixed(id, from << 32 | to), end->tag) : UNKNOWN_KEY;
  return log_part(STREAM_MPI_MESSAGES, key, end->posted, end->number, role);
}

/* It has no communicator if the call has no such end, or its peer is MPI_PROC_NULL. */
static End end_of(const Invocation *call, int role) {
  int peer = role == GIVES ? 'p' : 'P';
  if (!has(call, peer) || integer(call, peer) == abi.proc_null) return (End){0};
  return (End){.communicator = communicator_of(handle(call, 'c')),
               .role = role,
               .peer = integer(call, peer),
               .tag = integer(call, role == GIVES ? 'g' : 'G'),
               .bytes = role == GIVES ? bytes_of(count(call, 'n'), handle(call, 't')) : 0};
}

/* A receive from any source or of any tag is numbered only once it is known what it got. */
static void post(End *end, const Invocation *call, CallRecord *record) {
  end->name = call->name;
  end->posted = call->time.start;
  end->record = record;
  end->part = NULL;
  end->is_active = 1;
  end->is_numbered = 0;
  if (end->peer != abi.any_source && end->tag != abi.any_tag) take_number(end, 1);
  if (end->role != GIVES || !end->posted) return;
  int peer = world_rank(end->communicator, end->peer);
  describe(record, end->bytes, peer, end->tag);
  add_bytes(end->name, peer, end->bytes);
  end->part = log_end(end, peer, GIVES);
}

/* What was cancelled gives its number to those that were posted after it. */
static void renumber_after(const End *gone) {
  if (!gone->is_numbered) return;
  --*counter_of(gone);
  for (size_t at = 0; at < pending.size; at++) {
    End *end = pending.slots[at].key ? (End *)pending.slots[at].value : NULL;
    if (end && end->is_active && end->is_numbered && end->communicator == gone->communicator &&
        end->role == gone->role && end->peer == gone->peer && end->tag == gone->tag &&
        end->number > gone->number) {
      end->number--;
      if (end->part) end->part->number--;
    }
  }
}

static void received(End end, const Invocation *call, Status status, int has_data) {
  end.peer = status.source;
  end.tag = status.tag;
  if (!end.is_numbered) take_number(&end, 1);
  if (!call->time.end) return;
  int peer = world_rank(end.communicator, end.peer);
  describe(end.record, status.bytes, peer, end.tag);
  if (has_data) add_bytes(end.name, NO_RANK, status.bytes);
  end_part(log_end(&end, peer, NEEDS), call);
}

static void keep(const End *end, const Invocation *call) {
  End *copy = malloc(sizeof *copy);
  uint64_t *list = copy ? map_add(&pending, handle_at(word(call, 'r'), 0)) : NULL;
  if (!list) {
    free(copy);
    return;
  }
  *copy = *end;
  copy->serial = kept;
  __atomic_store_n(&kept, kept + 1, __ATOMIC_RELAXED);
  if (end->communicator) end->communicator->users++;
  copy->next = (End *)*list;
  *list = (uintptr_t)copy;
}

/* Once the call has freed a handle, another thread may get it. Such a request is passed over. */
static End *pending_for(const Invocation *call, Word request) {
  uint64_t *list = map_find(&pending, request);
  End *end = list ? (End *)*list : NULL;
  while (end && end->serial >= call->requests_before) end = end->next;
  return end;
}

void forget_request(const Invocation *call, Word request) {
  End *end = pending_for(call, request);
  if (!end) return;
  uint64_t *list = map_find(&pending, request);
  End *newer = (End *)*list;
  while (newer != end && newer->next != end) newer = newer->next;
  if (newer != end) newer->next = end->next;
  else if (!(*list = (uintptr_t)end->next)) map_remove(&pending, request);
  if (end->communicator) release(end->communicator);
  free(end);
}

void await_part(const Invocation *call, Part *part) {
  keep(&(End){.part = part, .is_active = 1}, call);
}

/* A call that both sends and receives shows its send on the timeline. */
void transferred(const Invocation *call) {
  End out = end_of(call, GIVES), in = end_of(call, NEEDS);
  if (out.communicator) {
    post(&out, call, call->record);
    if (has(call, 'r')) keep(&out, call);
    else end_part(out.part, call);
  }
  if (in.communicator) {
    post(&in, call, out.communicator ? NULL : call->record);
    if (has(call, 'r')) keep(&in, call);
    else received(in, call, status_at(word(call, 's'), 0), 1);
  }
}

void persisted(const Invocation *call) {
  End end = end_of(call, has(call, 'p') ? GIVES : NEEDS);
  end.is_persistent = 1;
  if (end.communicator) keep(&end, call);
}

void started(const Invocation *call) {
  int requests = has(call, 'n') ? integer(call, 'n') : 1;
  for (int place = 0; place < requests; place++) {
    End *end = pending_for(call, handle_at(word(call, 'r'), place));
    if (end && end->is_persistent) post(end, call, requests == 1 ? call->record : NULL);
  }
}

void probed(const Invocation *call, int claims) {
  End end = end_of(call, NEEDS);
  if (!end.communicator) return;
  Status status = status_at(word(call, 's'), 0);
  if (claims) {
    post(&end, call, call->record);
    received(end, call, status, 0);
  } else if (call->time.end) {
    end.peer = status.source;
    end.tag = status.tag;
    take_number(&end, 0);
    int peer = world_rank(end.communicator, end.peer);
    describe(call->record, status.bytes, peer, end.tag);
    /* A loop may find the same message any number of times. */
    if (!call->time.routine || call->wait_start < call->time.start)
      end_part(log_end(&end, peer, PEEKS), call);
  }
}

static void finish(const Invocation *call, Word request, int place) {
  End *end = pending_for(call, request);
  if (!end || !end->is_active) return;
  Status status = status_at(word(call, 's'), place);
  end->is_active = 0;
  if (end->role == NEEDS && status.cancelled) renumber_after(end);
  else if (end->role == NEEDS) received(*end, call, status, 1);
  else end_part(end->part, call);
  if (!end->is_persistent) forget_request(call, request);
}

/* After an error, all that is sure is that a request whose handle has changed is gone. */
void completed(const Invocation *call, Word requests, int failed) {
  int given = has(call, 'n') ? integer(call, 'n') : 1;
  if (failed) {
    for (int place = 0; place < given; place++)
      if (handle_at(requests, place) != handle_at(word(call, 'r'), place))
        forget_request(call, handle_at(requests, place));
  } else if (has(call, 'k')) {
    const int *which = (const int *)word(call, 'K');
    for (int place = 0; place < *(const int *)word(call, 'k'); place++)
      finish(call, handle_at(requests, which[place]), place);
  } else if (has(call, 'i')) {
    int which = *(const int *)word(call, 'i');
    if (which >= 0) finish(call, handle_at(requests, which), 0);
  } else {
    for (int place = 0; place < given; place++) finish(call, handle_at(requests, place), place);
  }
}
