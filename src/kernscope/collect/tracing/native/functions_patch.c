/* Puts one module's trampolines in memory near it, and the jumps to them in its code. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>

#include "functions.h"

enum { PAGE = 4096, JUMP = 0xe9, JUMP_BYTES = 5, STEP = 1 << 20, GIB = 1 << 30 };

/* Below the module, or else well above it, where a program's heap has room to grow. */
static char *map_near(const Loaded *file, size_t bytes) {
  uintptr_t low = UINTPTR_MAX;
  FOR_EACH_SEGMENT(segment, file, 0) {
    if (file->base + segment->p_vaddr < low) low = file->base + segment->p_vaddr;
  }
  char *room = NULL;
  for (uintptr_t gap = bytes; !room && gap < GIB && gap + PAGE < low; gap += STEP)
    room = functions_map((low - gap) & -(uintptr_t)PAGE, bytes);
  for (uintptr_t gap = GIB; !room && gap < 2u * GIB; gap += STEP)
    room = functions_map((low + gap) & -(uintptr_t)PAGE, bytes);
  return room;
}

static int put_distance(char *at, int64_t distance) {
  int32_t narrow = (int32_t)distance;
  __builtin_memcpy(at, &narrow, sizeof narrow);
  return narrow == distance;
}

static int protect(const Loaded *file, int extra) {
  int failed = 0;
  FOR_EACH_SEGMENT(segment, file, PF_X) {
    uintptr_t start = file->base + segment->p_vaddr, page = start & -(uintptr_t)PAGE;
    int own = PROT_READ | PROT_EXEC | (segment->p_flags & PF_W ? PROT_WRITE : 0);
    failed |= mprotect((void *)page, start + segment->p_memsz - page, own | extra);
  }
  return !failed;
}

static int is_code(const Loaded *file, uint64_t address) {
  FOR_EACH_SEGMENT(segment, file, PF_X) {
    uint64_t inside = address - segment->p_vaddr;
    if (inside < segment->p_filesz && inside + JUMP_BYTES <= segment->p_filesz) return 1;
  }
  return 0;
}

int functions_fit(const Loaded *file, const Module *module, Parts parts) {
  for (const Patch *patch = parts.patches; patch < parts.patches + module->patches; patch++)
    if (!is_code(file, patch->address) || patch->code >= module->code_bytes) return 0;
  for (uint32_t i = 0; i < module->fixes; i++)
    if (parts.fixes[i] + sizeof(int32_t) > module->code_bytes) return 0;
  return module->code_bytes >= sizeof(void *);
}

const char *functions_patch(const Loaded *file, const Module *module, Parts parts) {
  static const char too_far[] = "no free memory is within a jump's reach of it; try --sample";
  const char *hook = functions_entry;
  char *code = map_near(file, module->code_bytes);
  if (!code) return too_far;
  memcpy(code, parts.code, module->code_bytes);
  memcpy(code, &hook, sizeof hook);
  for (uint32_t i = 0; i < module->fixes; i++) {
    int32_t planned;
    __builtin_memcpy(&planned, code + parts.fixes[i], sizeof planned);
    if (!put_distance(code + parts.fixes[i], (int64_t)(file->base - (uintptr_t)code) + planned))
      return too_far;
  }
  if (mprotect(code, module->code_bytes, PROT_READ | PROT_EXEC) || !protect(file, PROT_WRITE))
    return "this system forbids changing code in memory (SELinux's execmem, say); try --sample";
  /* Each trampoline reaches its function, so each function reaches its trampoline. */
  for (const Patch *patch = parts.patches; patch < parts.patches + module->patches; patch++) {
    char *at = (char *)(file->base + patch->address);
    put_distance(at + 1, code + patch->code - (at + JUMP_BYTES));
    *at = (char)JUMP;
  }
  protect(file, 0);
  return NULL;
}
