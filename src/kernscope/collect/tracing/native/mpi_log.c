/* Writes the records of MPI calls. */
#include <stdio.h>

#include "mpi_tracer.h"

enum { SPIN_GAP_NS = 300, LONGEST_SPIN_GAP_NS = 2000, LONG_POLL_NS = 100000 };
enum { NOTABLE_NS = 20000000 };

/* A milestone has its time, and how long its thread had waited for a core by then. */
typedef struct {
  uint64_t name_and_destination, messages, bytes, spin_ns, time, queued_ns;
} Total;

static KERNSCOPE_THREAD_LOCAL uint64_t last_end, polled_ns, worked_ns, between_polls_ns;
static KERNSCOPE_THREAD_LOCAL int last_was_in_vain;

static Total *total_of(uint32_t name, int destination) {
  static Map totals;
  uint64_t key = (uint64_t)(uint32_t)destination << 32 | name, *kept = map_add(&totals, key);
  if (!kept) return NULL;
  if (!*kept && (*kept = (uintptr_t)kernscope_reserve(STREAM_MPI_TOTALS, sizeof(Total))))
    kernscope_commit((void *)*kept, key);
  return (Total *)*kept;
}

void add_bytes(uint32_t name, int destination, int64_t bytes) {
  Total *total = total_of(name, destination);
  if (total) total->messages++, total->bytes += bytes;
}

void log_milestone(uint32_t name) {
  if (between_polls_ns > NOTABLE_NS && between_polls_ns > worked_ns / 5)
    kernscope_note("over a fifth of a rank's time outside MPI lay between polls that found "
                   "nothing; if it had no work to do there, it waited for longer than is shown");
  Total *total = total_of(name, NO_RANK);
  FILE *file = total ? fopen("/proc/thread-self/schedstat", "re") : NULL;
  unsigned long long queued;
  if (!file) return;
  if (fscanf(file, "%*u %llu", &queued) == 1)
    total->time = kernscope_now(), total->queued_ns = queued;
  fclose(file);
}

/* Polls this close are a loop that does nothing else, so the time between them is MPI's too. */
static int is_spin(uint64_t gap, uint64_t poll) {
  return gap < SPIN_GAP_NS || (gap < poll && gap < LONGEST_SPIN_GAP_NS);
}

/* Of a row of polls in vain only the first goes on the timeline, and any that took long. */
void log_call(Invocation *call, int is_poll, int in_vain) {
  Call time = call->time;
  int follows = is_poll && last_was_in_vain && last_end && time.end;
  uint64_t gap = last_end && time.end ? time.start - last_end : 0;
  uint64_t waited = time.end - time.start + (follows ? polled_ns : 0);
  if (follows && is_spin(gap, time.end - time.start)) {
    Total *total = total_of(call->name, NO_RANK);
    if (total) total->spin_ns += gap;
    waited += gap;
  } else {
    worked_ns += gap;
    if (follows) between_polls_ns += gap;
  }
  call->wait_start = time.end - waited;
  last_end = time.end;
  last_was_in_vain = in_vain;
  polled_ns = waited;
  if (!time.end || time.routine || (in_vain && follows && time.end - time.start < LONG_POLL_NS))
    return;
  if ((call->record = kernscope_reserve(STREAM_MPI_CALLS, sizeof(CallRecord)))) {
    *call->record = (CallRecord){0, time.end, -1, call->name, NO_RANK, -1, 0};
    kernscope_commit(call->record, time.start);
  }
}

void describe(CallRecord *record, int64_t bytes, int peer, int tag) {
  if (record) record->bytes = bytes, record->peer = peer, record->tag = tag;
}

Part *log_part(int stream, uint64_t key, uint64_t posted, uint32_t number, int role) {
  Part *part = kernscope_reserve(stream, sizeof *part);
  if (part) {
    *part = (Part){0, posted, 0, 0, worked_ns, number, role};
    kernscope_commit(part, key);
  }
  return part;
}

void end_part(Part *part, const Invocation *call) {
  if (part) part->wait_start = call->wait_start, part->wait_end = call->time.end;
}
