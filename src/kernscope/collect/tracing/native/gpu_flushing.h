#pragma once
#pragma GCC visibility push(hidden)

/* Calls the first of these ten times a second, and the second before the process dies. */
void start_flushing(void);
void flush_finished_work(void);
void flush_everything(void);

#pragma GCC visibility pop
