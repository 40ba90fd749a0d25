/* The Python frames of the interrupted thread, whether or not it holds the GIL. The interpreter may
 * be halfway through changing them, so each object's type is checked before it is believed.
 */
#define _GNU_SOURCE
#include <stdio.h>

#include "recorder.h"
#include "sampler.h"

/* Offsets in CPython's structures, from the headers of each version. Until 3.12 the thread's state
 * points to a `cframe`, a local of the C function that evaluates frames. From 3.12 that function
 * has a local frame of its own in the chain, told by its `owner`. */
typedef struct {
  int state_frame, state_cframe, cframe_frame, cframe_previous;
  int previous, code, instruction, is_entry, owner;
  int name, file, first_line, lines, bytecode;
  int ascii_text, other_text;
} Layout;

enum { OLDEST = 10, NEWEST = 14 };
static const Layout layouts[] = {
    {24, 48, 0, 8, /**/ 24, 32, 96, 0, 0, /**/ 112, 104, 40, 120, 0, /**/ 48, 72},
    {0, 56, 8, 16, /**/ 48, 32, 56, 68, 0, /**/ 128, 112, 72, 136, 184, /**/ 48, 72},
    {0, 56, 0, 0, /**/ 8, 0, 56, 0, 70, /**/ 128, 112, 68, 136, 192, /**/ 40, 56},
    {72, 0, 0, 0, /**/ 8, 0, 56, 0, 70, /**/ 128, 112, 68, 136, 200, /**/ 40, 56},
    {72, 0, 0, 0, /**/ 8, 0, 56, 0, 74, /**/ 128, 112, 68, 136, 208, /**/ 40, 56},
};
enum { TYPE = 8, LENGTH = 16, BYTES = 32, TEXT_STATE = 32, OWNED_BY_C = 3, POINTER_TAGS = 3 };
enum { LONGEST_LINES = 1 << 18 };

static const Layout *layout;
static uintptr_t (*thread_state)(void), (*state_with_gil)(void);
static uintptr_t code_type;
static char refusal[256];

void python_start(void) {
  const char *(*version)(void) = dlsym(RTLD_DEFAULT, "Py_GetVersion");
  int major = 0, minor = 0;
  if (version && sscanf(version(), "%d.%d", &major, &minor) == 2) {
    thread_state = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    state_with_gil = dlsym(RTLD_DEFAULT, "PyThreadState_GetUnchecked")
                         ?: dlsym(RTLD_DEFAULT, "_PyThreadState_UncheckedGet");
    code_type = (uintptr_t)dlsym(RTLD_DEFAULT, "PyCode_Type");
    int without_gil = dlsym(RTLD_DEFAULT, "_Py_MergeZeroLocalRefcount") != NULL;
    if (major == 3 && minor >= OLDEST && minor <= NEWEST && !without_gil && thread_state)
      layout = &layouts[minor - OLDEST];
    else
      snprintf(refusal, sizeof refusal,
               "the call stacks of %sPython %d.%d have only native frames; for Python's, use "
               "CPython 3.%d to 3.%d with the GIL",
               without_gil ? "free-threaded " : "", major, minor, OLDEST, NEWEST);
  }
  dlerror(); /* or the program would find our failure there */
}

/* The number of a str, as UTF-8. Of one that is too long, the end says the most. */
static uint32_t name_of(Interpreter *interpreter, Reader *reader, uintptr_t text) {
  unsigned state = peek(reader, text + TEXT_STATE, 1), width = state >> 2 & 7;
  int compact = state >> 5 & 1, ascii = state >> 6 & 1;
  if (!compact || (width != 1 && width != 2 && width != 4)) return 0;
  uint64_t length = peek(reader, text + LENGTH, 8), most = LONGEST_TEXT / (ascii ? 1 : 4);
  Cursor cursor = {reader, text + (ascii ? layout->ascii_text : layout->other_text), 0};
  if (length > most) cursor.at += (length - most) * width, length = most;
  char *to = interpreter->text;
  while (length-- && to < interpreter->text + LONGEST_TEXT) {
    uint32_t point = take(&cursor, width);
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *to++ = more ? 0xff80 >> more | point >> 6 * more : point;
    while (more--) *to++ = 0x80 | (point >> 6 * more & 0x3f);
  }
  *to = 0;
  return cursor.failed ? 0 : kernscope_name(interpreter->text);
}

/* Python 3.10: pairs of a count of bytes and a change of line, -128 being none. */
static int64_t line_from_pairs(Cursor table, uintptr_t end, int64_t unit) {
  int64_t line = 0;
  for (int64_t reached = 0; table.at < end && reached <= 2 * unit;) {
    reached += take(&table, 1);
    int8_t change = take(&table, 1);
    if (change != -128) line += change;
  }
  return line;
}

/* Later versions: an entry's first byte has the top bit set, then a form and a count of units. */
static int64_t line_from_entries(Cursor table, uintptr_t end, int64_t unit) {
  int64_t line = 0;
  for (int64_t reached = 0; table.at < end && reached <= unit;) {
    unsigned byte = take(&table, 1), form = byte >> 3 & 15;
    if (!(byte & 0x80)) continue;
    reached += (byte & 7) + 1;
    if (form == 11 || form == 12) line += form - 10;
    if (form == 13 || form == 14) {
      int64_t value = 0;
      for (int shift = 0, more = 1; more && shift < 36; shift += 6, more = byte & 0x40)
        value |= (int64_t)((byte = take(&table, 1)) & 0x3f) << shift;
      line += value & 1 ? -(value >> 1) : value >> 1;
    }
  }
  return line;
}

static uint32_t line_of(Reader *reader, uintptr_t code, uintptr_t instruction, uint32_t first) {
  uintptr_t lines = peek(reader, code + layout->lines, 8);
  uint64_t length = peek(reader, lines + LENGTH, 8);
  if (length > LONGEST_LINES) return first;
  Cursor table = {reader, lines + BYTES, 0};
  if (!layout->bytecode)
    return first + line_from_pairs(table, table.at + length, (int32_t)instruction);
  int64_t unit = (int64_t)(instruction - code - layout->bytecode) >> 1;
  return first + line_from_entries(table, table.at + length, unit);
}

/* Each page that is read costs a system call, so a frame that was at the same instruction in the
 * sample before is not read again. */
static const Frame *describe(Interpreter *interpreter, Reader *reader, uintptr_t frame) {
  uintptr_t code = peek(reader, frame + layout->code, 8) & ~(uintptr_t)POINTER_TAGS;
  uintptr_t instruction = peek(reader, frame + layout->instruction, layout->bytecode ? 8 : 4);
  if (!code) return NULL;
  struct Code *kept = &interpreter->kept[mixed(code, instruction) % CODES_KEPT];
  int same = kept->address == code && kept->instruction == instruction;
  if (!same || reader->sample - kept->sample > 1) {
    if (peek(reader, code + TYPE, 8) != code_type) return NULL;
    uintptr_t name = peek(reader, code + layout->name, 8);
    uintptr_t file = peek(reader, code + layout->file, 8);
    uint32_t first = peek(reader, code + layout->first_line, 4);
    uint64_t fingerprint = mixed(mixed(mixed(first, name), file), peek(reader, code + LENGTH, 8));
    fingerprint = mixed(fingerprint, peek(reader, code + layout->lines, 8));
    if (!same || fingerprint != kept->fingerprint) {
      Frame found = {line_of(reader, code, instruction, first), FRAME_PYTHON,
                     name_of(interpreter, reader, name), name_of(interpreter, reader, file), first};
      *kept = (struct Code){code, instruction, fingerprint, 0, found};
    }
  }
  kept->sample = reader->sample;
  return &kept->frame;
}

void python_frames(Interpreter *interpreter, Reader *reader, Stack *stack) {
  static unsigned noted_generation = -1;
  if (*refusal && noted_generation != kernscope_generation()) {
    noted_generation = kernscope_generation();
    kernscope_note(refusal);
  }
  stack->depth = 0, stack->whole = 1;
  uintptr_t state = layout ? thread_state() : 0;
  if (!state) return;
  /* An interpreter that ends frees the frames of threads that are still running. */
  reader->may_be_freed = !state_with_gil || state_with_gil() != state;
  uintptr_t cframe = layout->state_cframe ? peek(reader, state + layout->state_cframe, 8) : 0;
  uintptr_t frame = layout->state_frame ? peek(reader, state + layout->state_frame, 8)
                                        : peek(reader, cframe + layout->cframe_frame, 8);
  int placed = 0;
  for (int count = 0; frame && count < DEEPEST; count++) {
    uintptr_t local = 0;
    if (layout->owner && peek(reader, frame + layout->owner, 1) >= OWNED_BY_C) {
      local = frame;
    } else {
      const Frame *found = describe(interpreter, reader, frame);
      if (!found) break;
      /* The frame that checks what `__init__` returned is the interpreter's, and has no file. */
      if (found->name != found->file || !found->name) stack->frames[stack->depth++] = *found;
      if (!layout->owner && (!layout->is_entry || peek(reader, frame + layout->is_entry, 1))) {
        local = cframe;
        cframe = peek(reader, cframe + layout->cframe_previous, 8);
      }
    }
    while (local && placed < stack->depth) stack->at[placed++] = local;
    frame = peek(reader, frame + layout->previous, 8);
  }
  /* Those whose evaluator was not reached are placed by the end of the stack. */
  while (placed < stack->depth) stack->at[placed++] = UINTPTR_MAX;
  stack->whole = !frame;
}
