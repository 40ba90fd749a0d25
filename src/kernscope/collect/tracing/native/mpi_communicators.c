/* Gives each communicator an id that all its ranks work out alike, with no message between them. */
#include <stdlib.h>

#include "mpi_tracer.h"

/* `world_ranks` is filled as peers are used, since translating them all can take seconds. */
enum { UNASKED = 0, RANK_OFFSET = 2 };

int own_rank;
static Map by_handle;

static int translated(Word communicator, int remote, int rank) {
  Word group = 0, world = 0;
  int found = NO_RANK;
  (remote ? abi.remote_group : abi.group)(communicator, &group);
  abi.group(abi.world, &world);
  abi.translate(handle_at((Word)&group, 0), 1, &rank, handle_at((Word)&world, 0), &found);
  abi.free_group(&group);
  abi.free_group(&world);
  return found < 0 ? NO_RANK : found;
}

int world_rank(Communicator *communicator, int peer) {
  if (peer < 0 || peer >= communicator->peers) return NO_RANK;
  if (communicator->handle == abi.world) return peer;
  int *kept = &communicator->world_ranks[peer];
  if (*kept == UNASKED)
    *kept = translated(communicator->handle, communicator->is_inter, peer) + RANK_OFFSET;
  return *kept - RANK_OFFSET;
}

void release(Communicator *communicator) {
  if (--communicator->users) return;
  free(communicator->world_ranks);
  free(communicator->channels.slots);
  free(communicator);
}

/* Called while the handle is still good: a receive that is pending may need any rank later. */
void forget_communicator(Word handle) {
  uint64_t *kept = map_find(&by_handle, handle);
  if (!kept) return;
  Communicator *communicator = (Communicator *)*kept;
  for (int peer = 0; communicator->users > 1 && peer < communicator->peers; peer++)
    world_rank(communicator, peer);
  map_remove(&by_handle, handle);
  release(communicator);
}

/* It has the ranks of `like`, which is itself unless it cannot be used yet. */
static Communicator *add(Word handle, Word like) {
  Communicator *made = calloc(1, sizeof *made);
  if (!made) return NULL;
  made->handle = handle;
  made->users = 1;
  abi.rank(like, &made->rank);
  abi.size(like, &made->size);
  abi.is_inter(like, &made->is_inter);
  (made->is_inter ? abi.remote_size : abi.size)(like, &made->peers);
  made->world_ranks = calloc(made->peers, sizeof(int));
  uint64_t *kept = made->world_ranks ? map_add(&by_handle, handle) : NULL;
  if (!kept) return release(made), NULL;
  if (*kept) release((Communicator *)*kept);
  *kept = (uintptr_t)made;
  return made;
}

/* One that was not seen being made has no id, unless it is of this rank alone. */
Communicator *communicator_of(Word handle) {
  static uint64_t lone;
  uint64_t *kept = map_find(&by_handle, handle);
  if (kept) return (Communicator *)*kept;
  Communicator *found = add(handle, handle);
  if (found && found->size == 1 && !found->is_inter) found->id = mixed(own_rank, ++lone);
  return found;
}

void start_world(void) {
  Communicator *world = add(abi.world, abi.world);
  if (!world) return;
  world->id = mixed(0, 0);
  own_rank = world->rank;
  kernscope_set_rank(world->rank, world->size);
}

/* `key` names the call that made it. Those made by one call differ in their first rank. */
void derived(const Invocation *call, Communicator *parent, uint64_t key) {
  Word handle = handle_at(word(call, 'o'), 0), like = has(call, 'r') ? parent->handle : handle;
  Communicator *made = handle == abi.no_communicator ? NULL : add(handle, like);
  if (!made || !parent->id) return;
  int first = translated(like, 0, 0), other = made->is_inter ? translated(like, 1, 0) : first;
  made->id = mixed(key, first < other ? first : other);
}

/* 0 if any is of another launch. */
static uint64_t hash_of_ranks(Word handle, int remote, int size) {
  uint64_t hash = size;
  for (int rank = 0; rank < size; rank++) {
    int found = translated(handle, remote, rank);
    if (found == NO_RANK) return 0;
    hash = mixed(hash, found);
  }
  return hash;
}

/* Known by its ranks, and by how many were made of the same ranks before. */
void assembled(const Invocation *call) {
  static Map made_before;
  Word handle = handle_at(word(call, 'o'), 0);
  Communicator *made = handle == abi.no_communicator ? NULL : add(handle, handle);
  if (!made) return;
  uint64_t local = hash_of_ranks(handle, 0, made->size);
  uint64_t remote = made->is_inter ? hash_of_ranks(handle, 1, made->peers) : 1;
  uint64_t ranks = mixed(local + remote, has(call, 'g') ? integer(call, 'g') : 0);
  uint64_t *before = local && remote ? map_add(&made_before, ranks) : NULL;
  if (before) made->id = mixed(ranks, ++*before);
}
