/* Finds the plan for this program as it starts (formats/tracing/plan.py): the one in
 * KERNSCOPE_FUNCTION_PLAN, or else one at the end of the executable. */
#define _GNU_SOURCE
#include "functions.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "recorder.h"

#ifdef __x86_64__

enum { VERSION = 1 };

typedef struct {
  uint64_t bytes, code_size;
  uint32_t modules, version;
  char magic[16];
} Footer;

typedef struct {
  uint64_t code_size;
  const uint64_t *checksum; /* NULL where only the executable's size is in question */
  int is_executable;
  Loaded found;
} Search;

static const char damaged[] = "its plan is damaged; instrument it again";
static const char changed[] = "its code is not what the plan was made for; instrument it again";

static void give_up(const char *name, const char *why) {
  char text[512];
  snprintf(text, sizeof text, "the functions of %.256s were not instrumented: %s", name, why);
  kernscope_note(text);
}

static uint64_t checksum(const Loaded *file) {
  uint64_t sum = 0, word;
  FOR_EACH_SEGMENT(segment, file, PF_X) {
    for (uint64_t i = 0; i < segment->p_filesz / 8; i++) {
      __builtin_memcpy(&word, (char *)(file->base + segment->p_vaddr) + 8 * i, 8);
      sum += word * (2 * i + 1);
    }
  }
  return sum;
}

/* The loader lists the executable first. */
static int examine(struct dl_phdr_info *info, size_t size, void *data) {
  (void)size;
  Search *search = data;
  Loaded file = {info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum};
  uint64_t code_size = 0;
  FOR_EACH_SEGMENT(segment, &file, PF_X) code_size += segment->p_filesz;
  if (code_size == search->code_size && (!search->checksum || *search->checksum == checksum(&file)))
    search->found = file;
  return search->is_executable || search->found.segments;
}

static Loaded find(uint64_t code_size, const uint64_t *sum, int is_executable) {
  Search search = {code_size, sum, is_executable, {0}};
  dl_iterate_phdr(examine, &search);
  return search.found;
}

/* Where there are no shadow stacks, this instruction does nothing. */
static int has_shadow_stack(void) {
  uint64_t pointer = 0;
  __asm__ volatile(".byte 0xf3, 0x48, 0x0f, 0x1e, 0xc8" : "+a"(pointer)); /* rdsspq %rax */
  return pointer != 0;
}

/* Returns why nothing was patched, if that is so of every module. */
static const char *apply(const Footer *footer, const char *plan) {
  const Module *modules = (const Module *)plan;
  uint64_t patches = 0, fixes = 0, used = footer->modules * sizeof *modules;
  for (uint32_t i = 0; i < footer->modules && used < footer->bytes; i++) {
    patches += modules[i].patches, fixes += modules[i].fixes;
    used += modules[i].patches * sizeof(Patch) + modules[i].fixes * 4ul + modules[i].code_bytes;
  }
  if (used >= footer->bytes || plan[footer->bytes - 1]) return damaged;
  Parts parts = {.patches = (const Patch *)(modules + footer->modules)};
  parts.fixes = (const uint32_t *)(parts.patches + patches);
  parts.code = (const char *)(parts.fixes + fixes);
  for (uint64_t i = 0; i < patches; i++)
    if (parts.patches[i].name >= footer->bytes - used) return damaged;
  if (!patches) return NULL;
  if (has_shadow_stack())
    return "it runs with a shadow stack; set GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK";
  if (!functions_prepare(parts.patches, patches, plan + used)) return "there is no memory for that";

  for (const Module *module = modules; module < modules + footer->modules; module++) {
    Loaded file = find(module->code_size, &module->checksum, module == modules);
    if (module->name >= footer->bytes - used) return damaged;
    if (!file.segments && module == modules) return changed;
    const char *why = changed;
    if (file.segments)
      why = functions_fit(&file, module, parts) ? functions_patch(&file, module, parts) : damaged;
    if (why) give_up(plan + used + module->name, why);
    parts.patches += module->patches, parts.fixes += module->fixes;
    parts.code += module->code_bytes;
  }
  return NULL;
}

/* Whether the file ends in a plan for this program. One in its `own` file can be for no other. */
static int follow(int fd, int own) {
  Footer footer;
  off_t end = lseek(fd, -(off_t)sizeof footer, SEEK_END);
  if (end < 0 || read(fd, &footer, sizeof footer) != sizeof footer) return 0;
  if (memcmp(footer.magic, "kernscope-plan\n", sizeof footer.magic)) return 0;
  if (!kernscope_active() || !(own || find(footer.code_size, NULL, 1).segments)) return 0;
  const char *why = "another version of kernscope instrumented it; do that again with this one";
  if (footer.version == VERSION) {
    char *plan = footer.bytes <= (uint64_t)end ? functions_map(0, footer.bytes) : NULL;
    off_t start = end - (off_t)footer.bytes;
    int whole = plan && pread(fd, plan, footer.bytes, start) == (ssize_t)footer.bytes;
    why = whole ? apply(&footer, plan) : damaged;
  }
  if (why) give_up(program_invocation_short_name, why);
  return 1;
}

static int follow_file(const char *path, int own) {
  int fd = open(path, O_RDONLY | O_CLOEXEC), followed = fd >= 0 && follow(fd, own);
  if (fd >= 0) close(fd);
  else if (!own && kernscope_active())
    kernscope_note("a process could not read the plan of functions, and was not instrumented; "
                   "across hosts, use `kernscope instrument -o` and then `kernscope trace`");
  return followed;
}

__attribute__((constructor)) static void start(void) {
  int error = errno;
  const char *path = getenv("KERNSCOPE_FUNCTION_PLAN");
  if (!path || !follow_file(path, 0)) follow_file("/proc/self/exe", 1);
  errno = error;
}

#endif
