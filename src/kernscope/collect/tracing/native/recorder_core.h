/* Between recorder.c and call_paths.c. */
#pragma once
#include <stdint.h>

#pragma GCC visibility push(hidden)

typedef struct {
  uint64_t since, until, slices;
} Choices;
extern Choices kernscope_choices;

void kernscope_forget_paths(void);

#pragma GCC visibility pop
