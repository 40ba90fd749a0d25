/* A hash table with linear probing. */
#include <stdlib.h>

#include "mpi_tracer.h"

enum { FEWEST_SLOTS = 16, MOST_SLOTS = 1 << 21 };

static uint64_t scrambled(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

uint64_t mixed(uint64_t a, uint64_t b) {
  return scrambled(scrambled(a + 0x9e3779b97f4a7c15) + b) | 2;
}

static size_t home(const Map *map, uint64_t key) { return scrambled(key) & (map->size - 1); }

static struct Slot *slot_for(const Map *map, uint64_t key) {
  size_t at = home(map, key);
  while (map->slots[at].key && map->slots[at].key != key) at = (at + 1) & (map->size - 1);
  return &map->slots[at];
}

uint64_t *map_find(const Map *map, uint64_t key) {
  struct Slot *slot = map->used ? slot_for(map, key) : NULL;
  return slot && slot->key ? &slot->value : NULL;
}

static int grow(Map *map) {
  Map larger = {NULL, map->size ? 2 * map->size : FEWEST_SLOTS, map->used};
  if (larger.size > MOST_SLOTS || !(larger.slots = calloc(larger.size, sizeof(struct Slot))))
    return 0;
  for (size_t at = 0; at < map->size; at++)
    if (map->slots[at].key) *slot_for(&larger, map->slots[at].key) = map->slots[at];
  free(map->slots);
  *map = larger;
  return 1;
}

uint64_t *map_add(Map *map, uint64_t key) {
  uint64_t *found = map_find(map, key);
  if (found || (2 * map->used >= map->size && !grow(map))) return found;
  struct Slot *slot = slot_for(map, key);
  *slot = (struct Slot){key, 0};
  map->used++;
  return &slot->value;
}

void map_remove(Map *map, uint64_t key) {
  if (!map_find(map, key)) return;
  size_t mask = map->size - 1, hole = slot_for(map, key) - map->slots;
  for (size_t at = (hole + 1) & mask; map->slots[at].key; at = (at + 1) & mask)
    if (((at - home(map, map->slots[at].key)) & mask) >= ((at - hole) & mask)) {
      map->slots[hole] = map->slots[at];
      hole = at;
    }
  map->slots[hole].key = 0;
  map->used--;
}
