/* What the collectors need of CUPTI: loading it, and receiving its activity records. */
#pragma once
#include <stddef.h>

#include "cupti_records.h"

#pragma GCC visibility push(hidden)

/* Each collector defines these. They are called with the lock held. */
void on_record(const void *record);
void on_buffer_end(void);

void lock_records(void);
void unlock_records(void);

/* Loads libcupti and enables the kinds of record, which end with 0. Gives NULL, or the problem. */
const char *client_start(const char *library, const int *kinds);
/* Enables them later, after a start with none. */
const char *client_enable(const int *kinds);
/* The libcupti for a program that we were injected into. */
const char *injected_library(void);
void *cupti_function(const char *name);
void *driver_function(const char *name);
const char *result_text(int status);

/* At a program's exit: find out whether another client has taken CUPTI from us. */
void probe_for_takeover(void);
void flush_records(void);
/* Both are 0 after a flush if nothing was lost. The first starts again from 0. */
size_t take_dropped_records(void);
long buffers_not_returned(void);

/* A name's slot. `fresh` says that the slot has changed hands, so the name must be logged. */
enum { NAME_SLOTS = 4096 };
unsigned name_slot(const char *name, int *fresh);
void forget_names(void);

#pragma GCC visibility pop
