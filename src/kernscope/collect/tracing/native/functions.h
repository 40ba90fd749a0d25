/* What the parts of the library that times functions share. */
#pragma once

/* One stub stands for each place that instrumented functions return to. */
#define STUB_BITS 17
#define STUBS (1 << STUB_BITS)
#define STUB_BYTES 8

#ifndef __ASSEMBLER__
#include <link.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* These two are as in formats/tracing/plan.py. */
typedef struct {
  uint64_t code_size, checksum;
  uint32_t patches, fixes, code_bytes, name;
} Module;

typedef struct {
  uint64_t address;
  uint32_t code, name;
} Patch;

/* Where one module's share of a plan begins. */
typedef struct {
  const Patch *patches;
  const uint32_t *fixes;
  const char *code;
} Parts;

/* An executable or a library in memory. */
typedef struct {
  uintptr_t base;
  const ElfW(Phdr) *segments;
  size_t count;
} Loaded;

#define FOR_EACH_SEGMENT(segment, file, flags)                                      \
  for (const ElfW(Phdr) *segment = (file)->segments;                                \
       segment < (file)->segments + (file)->count; segment++)                       \
    if (segment->p_type == PT_LOAD && (segment->p_flags & (flags)) == (flags))

/* functions_hooks.S */
extern const char functions_entry[], functions_stubs[];

/* functions_calls.c. Each stub's real return address, and then what is added to the stubs' CFA. */
extern uintptr_t functions_returns[STUBS + 1];
void functions_close_innermost(void);
/* Fresh memory at `address`, or anywhere if that is 0; or else NULL. */
void *functions_map(uintptr_t address, size_t bytes);
/* Before the first patch is made. Returns 0 if it fails. */
int functions_prepare(const Patch *patches, size_t count, const char *names);

/* functions_patch.c. Whether the plan keeps within the module and its own bounds. */
int functions_fit(const Loaded *file, const Module *module, Parts parts);
/* Returns why not, and then has left the module as it was. */
const char *functions_patch(const Loaded *file, const Module *module, Parts parts);

#pragma GCC visibility pop
#endif
