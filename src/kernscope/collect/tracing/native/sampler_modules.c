/* Which file's code is at an address. The loader's own list is behind a lock, so a module is looked
 * up in /proc when a sample first meets it. Later samples check that it is still there.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "recorder.h"
#include "sampler.h"

enum { MOST_MODULES = 8192, SAMPLES_BEFORE_LOOKING_AGAIN = 200 };

typedef struct {
  uint32_t number, path;
  int64_t bytes, modified_ns; /* 0 if the file had gone */
} ModuleRecord;

/* `header` is where the start of the same file is mapped. */
typedef struct {
  uintptr_t low, high, offset, header;
  const char *path;
} Mapping;

static Module modules[MOST_MODULES];
static uint32_t claimed;

static uint32_t module_count(void) {
  uint32_t count = __atomic_load_n(&claimed, __ATOMIC_RELAXED);
  return count < MOST_MODULES ? count : MOST_MODULES;
}

void modules_forget(void) {
  memset(modules, 0, module_count() * sizeof *modules);
  claimed = 0;
}

/* The C library's open and read are points at which a thread can be cancelled. */
static int open_file(const char *path) {
  return syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

static uint64_t hexadecimal(char **text) {
  uint64_t value = 0;
  for (char c; (c = **text) && ((c >= '0' && c <= '9') || (c >= 'a' && c <= 'f')); ++*text)
    value = value * 16 + (c <= '9' ? c - '0' : c - 'a' + 10);
  return value;
}

static char *next_field(char *text) {
  while (*text && *text != ' ') text++;
  while (*text == ' ') text++;
  return text;
}

/* A line is `low-high permissions offset device inode path`. */
static void parse_mapping(char *line, Mapping *mapping, uint64_t *last_inode) {
  mapping->low = hexadecimal(&line);
  line += *line == '-';
  mapping->high = hexadecimal(&line);
  line = next_field(next_field(line));
  mapping->offset = hexadecimal(&line);
  line = next_field(next_field(line));
  uint64_t inode = hexadecimal(&line);
  mapping->path = next_field(line);
  if (!inode && strcmp(mapping->path, "[vdso]")) {
    mapping->path = NULL;
  } else if (!mapping->offset) {
    mapping->header = mapping->low, *last_inode = inode;
  } else if (inode != *last_inode) {
    mapping->path = NULL;
  }
}

static int find_mapping(Finder *finder, uintptr_t address, Mapping *mapping) {
  int file = open_file("/proc/thread-self/maps");
  if (file < 0) return 0;
  uint64_t inode = 0;
  char *text = finder->text, *line = text, *end = text;
  while (mapping->high <= address) {
    char *newline = memchr(line, '\n', end - line);
    if (newline) {
      *newline = 0;
      parse_mapping(line, mapping, &inode);
      line = newline + 1;
      continue;
    }
    memmove(text, line, end - line);
    end -= line - text, line = text;
    long got = syscall(SYS_read, file, end, text + sizeof finder->text - end);
    if (got <= 0) break;
    end += got;
  }
  syscall(SYS_close, file);
  return mapping->low <= address && address < mapping->high;
}

/* Tools that edit a file may move its program headers out of the first page. */
static int read_segment(Reader *reader, const Mapping *mapping, uint64_t at, Elf64_Phdr *segment) {
  if (at + sizeof *segment <= PAGE)
    return read_memory(reader, mapping->header + at, segment, sizeof *segment);
  int file = open_file(mapping->path);
  if (file < 0) return 0;
  long got = syscall(SYS_pread64, file, segment, sizeof *segment, at);
  syscall(SYS_close, file);
  return got == sizeof *segment;
}

static int describe(Reader *reader, const Mapping *mapping, uintptr_t address, Module *module) {
  Elf64_Ehdr elf;
  if (!mapping->path || !read_memory(reader, mapping->header, &elf, sizeof elf) ||
      memcmp(elf.e_ident, ELFMAG, SELFMAG) || elf.e_ident[EI_CLASS] != ELFCLASS64)
    return 0;
  uint64_t offset = address - mapping->low + mapping->offset, index = 0;
  for (int i = 0; i < elf.e_phnum; i++) {
    Elf64_Phdr segment;
    if (!read_segment(reader, mapping, elf.e_phoff + i * sizeof segment, &segment)) return 0;
    if (segment.p_type == PT_GNU_EH_FRAME) index = segment.p_vaddr;
    if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
        offset - segment.p_offset < segment.p_filesz) {
      module->low = address - (offset - segment.p_offset);
      module->high = module->low + segment.p_filesz;
      module->bias = module->low - segment.p_vaddr;
    }
  }
  module->index = index ? module->bias + index : 0;
  module->header = mapping->header;
  module->fingerprint = page_fingerprint(reader, mapping->header);
  return module->high != 0;
}

static void log_module(uint32_t number, uint32_t name, const char *path) {
  ModuleRecord *record = kernscope_reserve(STREAM_MODULES, sizeof *record);
  if (!record) return;
  struct stat status;
  if (*path == '/' && !syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0)) {
    record->bytes = status.st_size;
    record->modified_ns = status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
  }
  kernscope_commit(record, number | (uint64_t)name << 32);
}

static int is_open(const Module *module) {
  return __atomic_load_n(&module->number, __ATOMIC_ACQUIRE) && !module->closed;
}

/* The next library may be loaded in the same place, and have the same first page. */
EXPORTED int dlclose(void *library) {
  static void *real_dlclose;
  int result = REAL(dlclose)(library), error = errno;
  for (Module *module = modules + module_count(); module-- > modules;)
    if (is_open(module) && !is_readable(module->header)) module->closed = 1;
  errno = error;
  return result;
}

static const Module *known_module(Reader *reader, uintptr_t address) {
  for (uint32_t i = module_count(); i--;) {
    const Module *module = &modules[i];
    if (is_open(module) && module->low <= address && address < module->high &&
        page_fingerprint(reader, module->header) == module->fingerprint)
      return module;
  }
  return NULL;
}

static const Module *new_module(Reader *reader, const Mapping *mapping, uintptr_t address) {
  Module found = {0};
  if (!describe(reader, mapping, address, &found)) return NULL;
  found.path = kernscope_name(mapping->path);
  for (Module *old = modules + module_count(); old-- > modules;)
    if (old->closed && old->path == found.path && old->low == found.low &&
        old->fingerprint == found.fingerprint) {
      old->closed = 0;
      return old;
    }
  uint32_t slot = __atomic_fetch_add(&claimed, 1, __ATOMIC_RELAXED);
  if (slot >= MOST_MODULES) {
    kernscope_drop(STREAM_MODULES, 1);
    return NULL;
  }
  modules[slot] = found;
  log_module(slot + 1, found.path, mapping->path);
  __atomic_store_n(&modules[slot].number, slot + 1, __ATOMIC_RELEASE);
  return &modules[slot];
}

const Module *module_at(Finder *finder, Reader *reader, uintptr_t address) {
  typeof(&finder->recalled[0]) oldest = finder->recalled;
  for (typeof(oldest) one = oldest; one < finder->recalled + MODULES_RECALLED; one++) {
    if (one->until_sample >= reader->sample && one->low <= address && address < one->high)
      return one->module;
    if (one->until_sample < oldest->until_sample) oldest = one;
  }
  Mapping mapping = {0};
  const Module *module = known_module(reader, address);
  int mapped = module || find_mapping(finder, address, &mapping);
  if (!module && mapped) module = new_module(reader, &mapping, address);
  oldest->module = module;
  oldest->low = module ? module->low : mapped ? mapping.low : address;
  oldest->high = module ? module->high : mapped ? mapping.high : address + 1;
  /* Reading /proc for each sample in a JIT's code would be slow. */
  oldest->until_sample = reader->sample + (module ? 0 : SAMPLES_BEFORE_LOOKING_AGAIN);
  return module;
}
