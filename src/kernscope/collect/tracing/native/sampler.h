/* The parts of the stack sampler. Those that take a sample run in a signal handler, which may have
 * interrupted anything: they take none of the program's locks, allocate nothing, keep their buffers
 * off the stack, and read the program's memory only through a Reader.
 */
#pragma once
#include <dlfcn.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))
enum { PAGE = 4096, DEEPEST = 512 };

/* The C library's function behind one of ours, kept in `real_NAME`. Other libraries may call ours
 * before any constructor has run. */
#define REAL(name) ((typeof(name) *)next_function(&real_##name, #name))
static inline void *next_function(void **found, const char *name) {
  return *found ? *found : (*found = dlsym(RTLD_NEXT, name));
}

static inline uint64_t mixed(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

/* A frame as formats/tracing/samples.py reads it. For native code, `name` is the module's number,
 * or 0 for none, and `place` the address in its file. For Python, `place` is the line. */
enum { FRAME_NATIVE, FRAME_PYTHON, FRAME_UNKNOWN_CALLERS };
typedef struct {
  uint64_t place;
  uint32_t kind, name, file, first_line;
} Frame;

/* Innermost first. A native frame's locals lie below its entry in `at`. A Python frame's entry is
 * the address of a local of the C function that evaluates it. */
typedef struct {
  int depth, whole;
  Frame frames[DEEPEST];
  uintptr_t at[DEEPEST];
} Stack;

/* sampler_memory.c: the pages that one sample has read. A bad address is no fault. While
 * `may_be_freed` is set, neither is one that another thread unmaps meanwhile. */
enum { PAGES_KNOWN = 64, PIECES_COPIED = 16, PIECE = 1024 };
typedef struct {
  int thread, may_be_freed;
  uint32_t sample;
  uintptr_t readable[PAGES_KNOWN], copied[PIECES_COPIED];
  unsigned char copies[PIECES_COPIED][PIECE];
} Reader;
/* `failed` stays set, and all that is read from then on is 0. */
typedef struct {
  Reader *reader;
  uintptr_t at;
  int failed;
} Cursor;

int reader_start(void);
int is_readable(uintptr_t page);
void reader_next_sample(Reader *reader);
int read_memory(Reader *reader, uintptr_t address, void *into, size_t bytes);
/* An unsigned number of up to 8 bytes, or 0 if it cannot be read. */
uint64_t peek(Reader *reader, uintptr_t address, size_t bytes);
uint64_t take(Cursor *cursor, size_t bytes);
uint64_t page_fingerprint(Reader *reader, uintptr_t page);

/* sampler_modules.c: the program and its libraries. `index` is the address of .eh_frame_hdr.
 * `fingerprint` is of the first page, `header`, which has the segments and any build id. */
typedef struct {
  uintptr_t low, high, bias, header, index;
  uint64_t fingerprint;
  uint32_t number, path, closed;
} Module;
enum { MODULES_RECALLED = 16 };
typedef struct {
  struct {
    const Module *module; /* NULL for code that no file holds */
    uintptr_t low, high;
    uint32_t until_sample;
  } recalled[MODULES_RECALLED];
  char text[2 * PAGE];
} Finder;

const Module *module_at(Finder *finder, Reader *reader, uintptr_t address);
void modules_forget(void);

/* unwind_rules.c: how to find the caller's registers, in DWARF's numbering for x86-64. */
enum { STACK_POINTER = 7, RETURN_ADDRESS = 16, REGISTERS = 17 };
enum { SAME, UNDEFINED, AT_OFFSET, IS_OFFSET, IN_REGISTER, AT_EXPRESSION, IS_EXPRESSION };
/* An expression is given by its distance from the module's `index`. */
typedef struct {
  int32_t cfa_value, value[REGISTERS];
  uint8_t cfa_register, cfa_is_expression, is_signal, how[REGISTERS];
} Rules;

int rules_at(Reader *reader, const Module *module, uintptr_t address, Rules *rules);
uint64_t take_unsigned(Cursor *cursor);
int64_t take_signed(Cursor *cursor);

/* unwind.c */
enum { RULES_KEPT = 1024 };
typedef struct {
  Finder finder;
  struct {
    uintptr_t address;
    uint32_t module;
    Rules rules;
  } kept[RULES_KEPT];
} Unwinder;

void unwind(Unwinder *unwinder, Reader *reader, const void *context, Stack *stack);

/* python_frames.c */
enum { CODES_KEPT = 512, LONGEST_TEXT = 512 };
typedef struct {
  struct Code {
    uintptr_t address, instruction;
    uint64_t fingerprint;
    uint32_t sample;
    Frame frame;
  } kept[CODES_KEPT];
  char text[LONGEST_TEXT + 8];
} Interpreter;

void python_start(void);
void python_frames(Interpreter *interpreter, Reader *reader, Stack *stack);

/* sampler_signal.c. The default action of this signal is to ignore it, so one that is pending at
 * an exec, or that finds the handler gone, harms nothing. */
enum { TIMER_SIGNAL = SIGURG, TIMER_MARK = 0x6b736370 };
void signal_start(void (*on_timer)(const void *context));
void signal_unblock(void);
void signal_forked(void);
