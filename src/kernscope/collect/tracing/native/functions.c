/* Patches the program's functions as it starts, by a plan (formats/tracing/plan.py): the one in
 * KERNSCOPE_FUNCTION_PLAN, or else one at the end of the executable. */
#define _GNU_SOURCE
#include "functions.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "recorder.h"

#if defined(__x86_64__)

enum { VERSION = 1, PAGE = 4096, JUMP = 0xe9, JUMP_BYTES = 5, STEP = 1 << 20, GIB = 1 << 30 };

typedef struct {
  uint64_t bytes, code_size, checksum;
  uint32_t patches, fixes, code_bytes, version;
  char magic[16];
} Footer;

typedef struct dl_phdr_info Program;

#define FOR_EACH_SEGMENT(segment, program, flags)                   \
  for (const ElfW(Phdr) *segment = (program)->dlpi_phdr;            \
       segment < (program)->dlpi_phdr + (program)->dlpi_phnum; segment++) \
    if (segment->p_type == PT_LOAD && (segment->p_flags & (flags)) == (flags))

static void give_up(const char *why) {
  char text[512];
  snprintf(text, sizeof text, "the functions of %s were not instrumented: %s",
           program_invocation_short_name, why);
  kernscope_note(text);
}

static int take_first(Program *found, size_t size, void *program) {
  (void)size;
  Program *kept = program;
  kept->dlpi_addr = found->dlpi_addr;
  kept->dlpi_phdr = found->dlpi_phdr, kept->dlpi_phnum = found->dlpi_phnum;
  return 1;
}

static uint64_t code_size(const Program *program) {
  uint64_t size = 0;
  FOR_EACH_SEGMENT(segment, program, PF_X) size += segment->p_filesz;
  return size;
}

static uint64_t checksum(const Program *program) {
  uint64_t sum = 0, word;
  FOR_EACH_SEGMENT(segment, program, PF_X)
    for (uint64_t i = 0; i < segment->p_filesz / 8; i++) {
      __builtin_memcpy(&word, (char *)(program->dlpi_addr + segment->p_vaddr) + 8 * i, 8);
      sum += word * (2 * i + 1);
    }
  return sum;
}

static char *map(uintptr_t near, size_t bytes) {
  char *got = mmap((void *)near, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return got == MAP_FAILED ? NULL : got;
}

static char *map_at(uintptr_t address, size_t bytes) {
  char *got = map(address, bytes);
  if (got && (uintptr_t)got != address) munmap(got, bytes);
  return (uintptr_t)got == address ? got : NULL;
}

/* Below the program, or else well above it, where the heap has room to grow. */
static char *map_near(const Program *program, size_t bytes) {
  uintptr_t low = UINTPTR_MAX;
  FOR_EACH_SEGMENT(segment, program, 0)
    if (program->dlpi_addr + segment->p_vaddr < low) low = program->dlpi_addr + segment->p_vaddr;
  char *room = NULL;
  for (uintptr_t gap = bytes; !room && gap < GIB && gap + PAGE < low; gap += STEP)
    room = map_at((low - gap) & -(uintptr_t)PAGE, bytes);
  for (uintptr_t gap = GIB; !room && gap < 2u * GIB; gap += STEP)
    room = map_at((low + gap) & -(uintptr_t)PAGE, bytes);
  return room;
}

static int put_distance(char *at, int64_t distance) {
  int32_t narrow = (int32_t)distance;
  __builtin_memcpy(at, &narrow, sizeof narrow);
  return narrow == distance;
}

static int protect(const Program *program, int extra) {
  int failed = 0;
  FOR_EACH_SEGMENT(segment, program, PF_X) {
    uintptr_t start = program->dlpi_addr + segment->p_vaddr, page = start & -(uintptr_t)PAGE;
    int own = PROT_READ | PROT_EXEC | (segment->p_flags & PF_W ? PROT_WRITE : 0);
    failed |= mprotect((void *)page, start + segment->p_memsz - page, own | extra);
  }
  return !failed;
}

/* Where there are no shadow stacks, this instruction does nothing. */
static int has_shadow_stack(void) {
  uint64_t pointer = 0;
  __asm__ volatile(".byte 0xf3, 0x48, 0x0f, 0x1e, 0xc8" : "+a"(pointer)); /* rdsspq %rax */
  return pointer != 0;
}

static int is_code(const Program *program, uint64_t address) {
  FOR_EACH_SEGMENT(segment, program, PF_X)
    if (address >= segment->p_vaddr && address + JUMP_BYTES <= segment->p_vaddr + segment->p_filesz)
      return 1;
  return 0;
}

/* Returns why not, and then has changed nothing. */
static const char *apply(const Program *program, const Footer *footer, const char *plan) {
  static const char damaged[] = "its plan is damaged; instrument it again";
  static const char too_far[] = "it is too large for a jump to reach free memory; try --sample";
  const Patch *patches = (const Patch *)plan;
  const uint32_t *fixes = (const uint32_t *)(patches + footer->patches);
  const char *planned = (const char *)(fixes + footer->fixes), *names = planned + footer->code_bytes;
  const char *end = plan + footer->bytes, *hook = functions_entry;
  if (names >= end || end[-1] || footer->code_bytes < sizeof hook) return damaged;
  for (const Patch *patch = patches; patch < patches + footer->patches; patch++)
    if (!is_code(program, patch->address) || patch->code >= footer->code_bytes ||
        names + patch->name >= end)
      return damaged;
  if (has_shadow_stack())
    return "it runs with a shadow stack; set GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK";

  char *code = map_near(program, footer->code_bytes);
  if (!code) return too_far;
  memcpy(code, planned, footer->code_bytes);
  memcpy(code, &hook, sizeof hook);
  for (const uint32_t *fix = fixes; fix < fixes + footer->fixes; fix++) {
    int32_t distance;
    if (*fix > footer->code_bytes - sizeof distance) return damaged;
    memcpy(&distance, code + *fix, sizeof distance);
    if (!put_distance(code + *fix, (int64_t)(program->dlpi_addr - (uintptr_t)code) + distance))
      return too_far;
  }
  if (!functions_prepare(patches, footer->patches, names)) return "there is no memory for it";
  if (mprotect(code, footer->code_bytes, PROT_READ | PROT_EXEC) || !protect(program, PROT_WRITE))
    return "this system forbids changing code in memory (SELinux's execmem, say); try --sample";
  /* Each trampoline reaches its function, so each function reaches its trampoline. */
  for (const Patch *patch = patches; patch < patches + footer->patches; patch++) {
    char *at = (char *)(program->dlpi_addr + patch->address);
    put_distance(at + 1, code + patch->code - (at + JUMP_BYTES));
    *at = (char)JUMP;
  }
  protect(program, 0);
  return NULL;
}

/* Whether the file ends in a plan for this program. One in its `own` file can be for no other. */
static int follow(int fd, int own) {
  Footer footer;
  off_t end = lseek(fd, -(off_t)sizeof footer, SEEK_END);
  if (end < 0 || read(fd, &footer, sizeof footer) != sizeof footer) return 0;
  if (memcmp(footer.magic, "kernscope-plan\n", sizeof footer.magic) || !kernscope_active()) return 0;
  Program program;
  dl_iterate_phdr(take_first, &program);
  const char *why = NULL;
  if (footer.version != VERSION) {
    why = "another version of kernscope instrumented it; do that again with this one";
  } else if (footer.code_size != code_size(&program) || footer.checksum != checksum(&program)) {
    if (!own && footer.code_size != code_size(&program)) return 0;
    why = "its code is not what the plan was made for; instrument it again";
  } else if (footer.patches) {
    char *plan = footer.bytes <= (uint64_t)end ? map(0, footer.bytes) : NULL;
    ssize_t got = plan ? pread(fd, plan, footer.bytes, end - (off_t)footer.bytes) : -1;
    why = got == (ssize_t)footer.bytes ? apply(&program, &footer, plan)
                                       : "its plan cannot be read; instrument it again";
  }
  if (why) give_up(why);
  return 1;
}

static int follow_file(const char *path, int own) {
  int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
  if (fd < 0) return 0;
  int followed = follow(fd, own);
  close(fd);
  return followed;
}

__attribute__((constructor)) static void start(void) {
  int error = errno;
  if (!follow_file(getenv("KERNSCOPE_FUNCTION_PLAN"), 0)) follow_file("/proc/self/exe", 1);
  errno = error;
}

#endif
