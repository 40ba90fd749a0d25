/* What patching a program (functions.c), its hooks (functions_calls.c) and their entries in
 * assembly (functions_hooks.S) share. */
#pragma once

/* One stub stands for each place that instrumented functions return to. */
#define STUB_BITS 17
#define STUBS (1 << STUB_BITS)
#define STUB_BYTES 8

#ifndef __ASSEMBLER__
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* As in formats/tracing/plan.py. */
typedef struct {
  uint64_t address;
  uint32_t code, name;
} Patch;

extern const char functions_entry[], functions_stubs[];

/* Before the first patch is made. Returns 0 if there is no memory for it. */
int functions_prepare(const Patch *patches, uint32_t count, const char *names);

#pragma GCC visibility pop
#endif
