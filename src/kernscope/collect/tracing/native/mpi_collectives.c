/* A rank's part in a collective. Only the arguments that MPI itself reads on that rank are read. */
#include "mpi_tracer.h"

static int64_t count_at(const Invocation *call, int letter, int rank) {
  Word counts = word(call, letter);
  return call->large ? ((const int64_t *)counts)[rank] : ((const int *)counts)[rank];
}

/* The size of the rank's own data: what it gives, or from a root what it gets. */
static int64_t own_bytes(const Invocation *call, Action action, const Communicator *communicator) {
  int in_place = has(call, 'B') && word(call, 'b') == abi.in_place;
  int n = in_place ? 'N' : 'n', t = in_place ? 'T' : 't';
  int v = in_place ? 'V' : 'v', w = in_place ? 'W' : 'w';
  int blocks = action == EXCHANGE ? communicator->peers : communicator->size;
  if (action != EXCHANGE && action != SHARE_OUT) {
    int64_t items = has(call, n) ? count(call, n) : count_at(call, v, communicator->rank);
    return bytes_of(items, handle(call, t));
  }
  if (has(call, n)) return blocks * bytes_of(count(call, n), handle(call, t));
  int64_t items = 0, bytes = 0;
  for (int rank = 0; rank < blocks; rank++) {
    if (has(call, w)) bytes += bytes_of(count_at(call, v, rank), handle_at(word(call, w), rank));
    else items += count_at(call, v, rank);
  }
  return items ? bytes_of(items, handle(call, t)) : bytes;
}

/* Only what the data's flow makes certain, since clocks are set by it. */
static int role_of(const Invocation *call, Action action, int is_root, int64_t bytes) {
  if (!bytes || has(call, 'v')) return 0;
  if (action == FROM_ROOT) return is_root ? GIVES : NEEDS;
  if (action == TO_ROOT) return is_root ? NEEDS : GIVES;
  return action == ALL_TO_ALL || action == EXCHANGE || action == SHARE_OUT ? GIVES | NEEDS : 0;
}

void took_part(const Invocation *call, Action action) {
  Communicator *communicator = communicator_of(has(call, 'c') ? handle(call, 'c') : abi.world);
  if (!communicator) return;
  uint32_t number = communicator->collectives[call->function]++;
  uint64_t key = mixed(communicator->id, (uint64_t)call->function << 32 | number);
  if (action == DERIVE) derived(call, communicator, key);
  if (!call->time.end) return;

  int is_inter = communicator->is_inter, root = has(call, 'p') ? integer(call, 'p') : 0;
  int64_t bytes = -1;
  if (has(call, 't') || has(call, 'w')) {
    bytes = root < 0 ? 0 : own_bytes(call, action, communicator);
    add_bytes(call->name, NO_RANK, bytes);
  }
  int peer = root == abi.root ? own_rank : world_rank(communicator, has(call, 'p') ? root : -1);
  describe(call->record, bytes, peer, -1);
  Part *part = log_part(STREAM_MPI_COLLECTIVES, communicator->id ? key : UNKNOWN_KEY,
                        call->time.start, communicator->size + is_inter * communicator->peers,
                        is_inter ? 0 : role_of(call, action, root == communicator->rank, bytes));
  if (has(call, 'r')) await_part(call, part);
  else end_part(part, call);
}
