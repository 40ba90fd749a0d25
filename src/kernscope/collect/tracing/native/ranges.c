/* NVTX's ranges and marks. A program's first NVTX call asks this library for its functions, so
 * they need neither CUPTI nor a GPU. formats/tracing/gpu.py reads them. */
#include <wchar.h>

#include "recorder.h"

enum { DEEPEST = 64, OPEN_AT_ONCE = 1 << 14 };
enum { MODULE_CORE = 1, MODULE_DOMAINS = 5, TABLE_OF_CALLBACKS = 1 };
enum { MESSAGE_ASCII = 1, MESSAGE_WIDE = 2, MESSAGE_REGISTERED = 3 };

typedef struct {
  uint16_t version, size;
  uint32_t unused[5];
  uint64_t payload;
  int32_t message_type;
  const void *message;
} Attributes;

typedef struct {
  uint64_t start, name, end; /* `end` is 0 while the range is open */
} Row;

typedef struct {
  uint64_t start, name;
  Row *row;
} Range;

/* Each domain has a stack of its own. */
static __thread struct {
  int depth, too_deep;
  struct {
    const void *domain;
    Range range;
  } open[DEEPEST];
} pushed;
static struct {
  uint64_t id;
  Range range;
} started[OPEN_AT_ONCE];

static uint32_t ascii(const char *text) { return text ? kernscope_name(text) : 0; }

static uint32_t wide(const wchar_t *text) {
  char bytes[1024] = "", *at = bytes;
  for (; text && *text && at < bytes + sizeof bytes - 5; text++) {
    uint32_t c = (uint32_t)*text;
    int more = (c > 0x7F) + (c > 0x7FF) + (c > 0xFFFF);
    *at++ = (char)((more ? 0xFF80 >> more : 0) | c >> 6 * more);
    while (more--) *at++ = (char)(0x80 | (c >> 6 * more & 0x3F));
  }
  return kernscope_name(bytes);
}

static uint32_t named(const Attributes *a) {
  if (!a || a->size < sizeof *a) return 0;
  if (a->message_type == MESSAGE_REGISTERED) return (uint32_t)(uintptr_t)a->message;
  if (a->message_type == MESSAGE_WIDE) return wide(a->message);
  return a->message_type == MESSAGE_ASCII ? ascii(a->message) : 0;
}

static void log_range(Range *range) {
  if (!(range->row = kernscope_reserve(STREAM_RANGES, sizeof(Row)))) return;
  range->row->name = range->name;
  kernscope_commit(range->row, range->start);
}

/* It is logged at once, so that it is there if the process dies inside it. */
static Range begin(uint32_t name) {
  Range range = {kernscope_now(), name, NULL};
  if (kernscope_in_window(range.start, range.start)) log_range(&range);
  return range;
}

static void end(Range range, uint64_t now) {
  if (!kernscope_in_window(range.start, range.start) && kernscope_in_window(range.start, now))
    log_range(&range);
  if (range.row) range.row->end = now;
}

static void mark(uint32_t name) {
  Range range = begin(name);
  end(range, range.start);
}

static int level_in(const void *domain) {
  int level = pushed.too_deep;
  for (int i = 0; i < pushed.depth; i++) level += pushed.open[i].domain == domain;
  return level;
}

static int push(const void *domain, uint32_t name) {
  int level = level_in(domain);
  if (pushed.depth == DEEPEST) {
    pushed.too_deep++;
    kernscope_drop(STREAM_RANGES, 1);
    return level;
  }
  pushed.open[pushed.depth].domain = domain;
  pushed.open[pushed.depth++].range = begin(name);
  return level;
}

static int pop_in(const void *domain) {
  if (pushed.too_deep) return pushed.too_deep--, level_in(domain);
  int i = pushed.depth - 1;
  while (i >= 0 && pushed.open[i].domain != domain) i--;
  if (i < 0) return -1;
  end(pushed.open[i].range, kernscope_now());
  for (pushed.depth--; i < pushed.depth; i++) pushed.open[i] = pushed.open[i + 1];
  return level_in(domain);
}

static uint64_t start(uint32_t name) {
  static uint64_t ids;
  for (int tries = 0; tries < 64; tries++) {
    uint64_t id = __atomic_add_fetch(&ids, 1, __ATOMIC_RELAXED);
    if (!__sync_bool_compare_and_swap(&started[id % OPEN_AT_ONCE].id, 0, id)) continue;
    started[id % OPEN_AT_ONCE].range = begin(name);
    return id;
  }
  kernscope_drop(STREAM_RANGES, 1);
  return 0;
}

static void stop(uint64_t id) {
  Range range = started[id % OPEN_AT_ONCE].range;
  if (id && __sync_bool_compare_and_swap(&started[id % OPEN_AT_ONCE].id, id, 0))
    end(range, kernscope_now());
}

static void mark_with(const Attributes *a) { mark(named(a)); }
static void mark_ascii(const char *text) { mark(ascii(text)); }
static void mark_wide(const wchar_t *text) { mark(wide(text)); }
static uint64_t start_with(const Attributes *a) { return start(named(a)); }
static uint64_t start_ascii(const char *text) { return start(ascii(text)); }
static uint64_t start_wide(const wchar_t *text) { return start(wide(text)); }
static int push_with(const Attributes *a) { return push(NULL, named(a)); }
static int push_ascii(const char *text) { return push(NULL, ascii(text)); }
static int push_wide(const wchar_t *text) { return push(NULL, wide(text)); }
static int pop(void) { return pop_in(NULL); }
static void mark_in(const void *domain, const Attributes *a) { mark(named(a)); }
static uint64_t start_in(const void *domain, const Attributes *a) { return start(named(a)); }
static void stop_in(const void *domain, uint64_t id) { stop(id); }
static int push_in(const void *domain, const Attributes *a) { return push(domain, named(a)); }
static uintptr_t keep_ascii(const void *domain, const char *text) { return ascii(text); }
static uintptr_t keep_wide(const void *domain, const wchar_t *text) { return wide(text); }
static uintptr_t domain_ascii(const char *text) { return ascii(text); }
static uintptr_t domain_wide(const wchar_t *text) { return wide(text); }

/* By NVTX's numbers for them. */
static void *const CORE[] = {
    [1] = mark_with, mark_ascii, mark_wide,  start_with, start_ascii, start_wide,
    stop,            push_with,  push_ascii, push_wide,  pop};
static void *const DOMAINS[] = {
    [1] = mark_in, start_in, stop_in, push_in, pop_in, [10] = keep_ascii, keep_wide, domain_ascii,
    domain_wide};

typedef struct {
  size_t size;
  int (*table_of)(int module, void ****table, unsigned *length);
} Callbacks;

static void fill(const Callbacks *callbacks, int module, void *const *ours, unsigned count) {
  void ***table;
  unsigned length;
  if (!callbacks->table_of(module, &table, &length)) return;
  for (unsigned i = 0; i < count && i < length; i++)
    if (ours[i] && table[i]) *table[i] = ours[i];
}

int InitializeInjectionNvtx2(const void *(*export_table)(uint32_t)) {
  const Callbacks *callbacks = export_table(TABLE_OF_CALLBACKS);
  if (!callbacks || !kernscope_active()) return 0;
  fill(callbacks, MODULE_CORE, CORE, sizeof CORE / sizeof *CORE);
  fill(callbacks, MODULE_DOMAINS, DOMAINS, sizeof DOMAINS / sizeof *DOMAINS);
  return 1;
}
