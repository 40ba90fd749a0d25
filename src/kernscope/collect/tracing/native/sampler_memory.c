/* Reading memory that may not be there: the kernel copies it, and reports a bad address. */
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "sampler.h"

static int copy_page(int thread, uintptr_t page, void *into) {
  static int forbidden;
  if (!forbidden) {
    struct iovec to = {into, PAGE}, from = {(void *)page, PAGE};
    if (syscall(SYS_process_vm_readv, thread, &to, 1L, &from, 1L, 0L) == PAGE) return 1;
    if (errno == EFAULT || errno == ENOMEM) return 0;
    forbidden = 1;
  }
  /* Some containers forbid that call. This one reads its mask before it rejects the request. */
  if (syscall(SYS_rt_sigprocmask, -1, page, NULL, 8L) == 0 || errno != EINVAL) return 0;
  for (size_t i = 0; i < PAGE / 8; i++) ((uint64_t *)into)[i] = ((volatile uint64_t *)page)[i];
  return 1;
}

void reader_next_sample(Reader *reader) {
  reader->sample++;
  memset(reader->held, 0, sizeof reader->held);
}

int read_memory(Reader *reader, uintptr_t address, void *into, size_t bytes) {
  for (unsigned char *to = into; bytes;) {
    uintptr_t inside = address % PAGE, page = address - inside, slot = page / PAGE % PAGES_KEPT;
    if (!page) return 0;
    if (reader->held[slot] != page) {
      reader->held[slot] = copy_page(reader->thread, page, reader->pages[slot]) ? page : 0;
      if (!reader->held[slot]) return 0;
    }
    size_t part = bytes < PAGE - inside ? bytes : PAGE - inside;
    memcpy(to, reader->pages[slot] + inside, part);
    to += part, address += part, bytes -= part;
  }
  return 1;
}

uint64_t take(Cursor *cursor, size_t bytes) {
  uint64_t value = 0;
  cursor->failed = cursor->failed || !read_memory(cursor->reader, cursor->at, &value, bytes);
  cursor->at += bytes;
  return cursor->failed ? 0 : value;
}

uint64_t peek(Reader *reader, uintptr_t address, size_t bytes) {
  return take(&(Cursor){reader, address, 0}, bytes);
}
