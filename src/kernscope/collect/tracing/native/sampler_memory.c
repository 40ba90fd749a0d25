/* Reading memory that may not be there. The kernel is asked whether a page can be read, or, which
 * takes several times as long, for a copy of a piece of it.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "sampler.h"

static int can_ask, can_copy;

/* This call reads its mask before it rejects the request. */
int is_readable(uintptr_t page) {
  return syscall(SYS_rt_sigprocmask, -1, page, NULL, 8L) && errno == EINVAL;
}

static int copy_piece(int thread, uintptr_t piece, void *into) {
  struct iovec to = {into, PIECE}, from = {(void *)piece, PIECE};
  return syscall(SYS_process_vm_readv, thread, &to, 1L, &from, 1L, 0L) == PIECE;
}

/* Some emulators give no answer, and some containers forbid the copy. */
int reader_start(void) {
  char into[PIECE];
  uintptr_t page = (uintptr_t)&can_ask / PAGE * PAGE;
  can_ask = is_readable(page) && !is_readable(-PAGE);
  can_copy = copy_piece(getpid(), page, into);
  return can_ask || can_copy;
}

void reader_next_sample(Reader *reader) {
  reader->sample++;
  reader->may_be_freed = 0;
  memset(reader->readable, 0, sizeof reader->readable);
  memset(reader->copied, 0, sizeof reader->copied);
}

/* Where the byte at an address, and the rest of its piece, can be read; or NULL. */
static const unsigned char *view(Reader *reader, uintptr_t address) {
  uintptr_t page = address / PAGE * PAGE, piece = address / PIECE * PIECE;
  if (!page) return NULL;
  if (can_ask && !(reader->may_be_freed && can_copy)) {
    uintptr_t *known = &reader->readable[page / PAGE % PAGES_KNOWN];
    if (*known != page && !is_readable(page)) return NULL;
    *known = page;
    return (const unsigned char *)address;
  }
  size_t slot = mixed(0, piece) % PIECES_COPIED;
  if (reader->copied[slot] != piece)
    reader->copied[slot] = copy_piece(reader->thread, piece, reader->copies[slot]) ? piece : 0;
  return reader->copied[slot] ? reader->copies[slot] + (address - piece) : NULL;
}

/* Not by memcpy, which a sanitizer replaces with one that objects. */
int read_memory(Reader *reader, uintptr_t address, void *into, size_t bytes) {
  const volatile unsigned char *from = NULL;
  for (unsigned char *to = into; bytes--; address++) {
    if ((!from || address % PIECE == 0) && !(from = view(reader, address))) return 0;
    *to++ = *from++;
  }
  return 1;
}

uint64_t take(Cursor *cursor, size_t bytes) {
  uintptr_t at = cursor->at;
  cursor->at += bytes;
  if (cursor->failed) return 0;
  uint64_t value = 0;
  const unsigned char *from = at % PIECE <= PIECE - 8 ? view(cursor->reader, at) : NULL;
  if (from) __builtin_memcpy(&value, from, 8);
  else cursor->failed = !read_memory(cursor->reader, at, &value, bytes);
  return cursor->failed ? 0 : value & ~0UL >> (64 - 8 * bytes);
}

uint64_t peek(Reader *reader, uintptr_t address, size_t bytes) {
  return take(&(Cursor){reader, address, 0}, bytes);
}

uint64_t page_fingerprint(Reader *reader, uintptr_t page) {
  uint64_t hash = 0;
  for (uintptr_t piece = page; piece < page + PAGE; piece += PIECE) {
    const uint64_t *words = (const uint64_t *)view(reader, piece);
    for (int i = 0; words && i < PIECE / 8; i++) hash = mixed(hash, words[i]);
  }
  return hash;
}
