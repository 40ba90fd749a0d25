/* Exceptions that pass through the stubs (functions_hooks.S), which are fitted to the unwinder that
 * searches for a handler before it steps past the first of them.
 *
 * libgcc mistakes a stub for the handler's frame unless its CFA is a little off. libunwind needs
 * the true CFA, and writes to the place of a return address, so it is stopped at each stub and
 * started again above it. One that is linked in may be LLVM's, which takes either CFA, but lets no
 * personality routine pass: its calls then end like those that longjmp has left.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <unwind.h>

#include "functions.h"

#pragma GCC visibility push(hidden)

typedef _Unwind_Reason_Code Personality(int version, _Unwind_Action actions, uint64_t language,
                                        void *exception, void *context);
static Personality passing;
Personality *functions_personality = passing;
void *functions_resume;
extern const char functions_landing[];

static uintptr_t (*get_ip)(void *context);
static void (*set_ip)(void *context, uintptr_t value);
static void (*set_register)(void *context, int number, uintptr_t value);

typedef struct {
  uintptr_t address;
  const char *file;
} Place;

static int locate(struct dl_phdr_info *info, size_t size, void *data) {
  (void)size;
  Place *place = data;
  Loaded file = {info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum};
  FOR_EACH_SEGMENT(segment, &file, PF_X) {
    if (place->address - file.base - segment->p_vaddr < segment->p_memsz)
      place->file = info->dlpi_name;
  }
  return *place->file;
}

static int find_libunwind(const char *file) {
  void *library = strstr(file, "/libunwind") ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  return library && (functions_resume = dlsym(library, "_Unwind_Resume")) &&
         (get_ip = dlsym(library, "_Unwind_GetIP")) && (set_ip = dlsym(library, "_Unwind_SetIP")) &&
         (set_register = dlsym(library, "_Unwind_SetGR"));
}

static void fit_to(uintptr_t unwinder) {
  Place place = {unwinder, ""};
  dl_iterate_phdr(locate, &place);
  int is_libunwind = find_libunwind(place.file);
  functions_returns[STUBS] = is_libunwind ? 0 : 4;
  if (!is_libunwind && !strstr(place.file, "/libgcc_s")) functions_personality = NULL;
}

static _Unwind_Reason_Code passing(int version, _Unwind_Action actions, uint64_t language,
                                   void *exception, void *context) {
  (void)version, (void)language;
  static uintptr_t known;
  uintptr_t unwinder = (uintptr_t)__builtin_return_address(0);
  if (actions & _UA_SEARCH_PHASE) {
    if (unwinder != __atomic_load_n(&known, __ATOMIC_ACQUIRE)) fit_to(unwinder);
    __atomic_store_n(&known, unwinder, __ATOMIC_RELEASE);
    return _URC_CONTINUE_UNWIND;
  }
  functions_close_innermost();
  if (actions & _UA_FORCE_UNWIND || functions_returns[STUBS]) return _URC_CONTINUE_UNWIND;
  uintptr_t stub = (get_ip(context) - (uintptr_t)functions_stubs) / STUB_BYTES;
  set_register(context, 0, (uintptr_t)exception);
  set_register(context, 1, functions_returns[stub]);
  set_ip(context, (uintptr_t)functions_landing);
  return _URC_INSTALL_CONTEXT;
}
