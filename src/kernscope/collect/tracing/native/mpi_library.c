/* Finds the program's own MPI, and learns its binary interface. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mpi_tracer.h"

Abi abi;

static int is_ours(void *address) {
  Dl_info own, other;
  return dladdr(&abi, &own) && dladdr(address, &other) && own.dli_fbase == other.dli_fbase;
}

static Route *route_in(void *scope, const char *symbol) {
  void *entry = dlsym(scope, symbol);
  Route *route = entry && !is_ours(entry) ? malloc(sizeof *route) : NULL;
  if (route) *route = (Route){(Entry *)entry, scope, dlsym(scope, "PMPI_Comm_group")};
  return route;
}

/* In a loaded file and those that it needs. They stay loaded if it is found. */
static Route *route_from(const char *file, const char *symbol) {
  void *scope = *file ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  Route *route = scope ? route_in(scope, symbol) : NULL;
  if (scope && !route) dlclose(scope);
  return route;
}

typedef struct {
  int skip;
  char name[4096];
} File;

static int name_file(struct dl_phdr_info *info, size_t size, void *wanted) {
  File *file = wanted;
  (void)size;
  if (file->skip--) return 0;
  snprintf(file->name, sizeof file->name, "%s", info->dlpi_name);
  return 1;
}

/* For what came by dlopen with RTLD_LOCAL. After a tail call, the caller is not the one to ask. */
static Route *local_route(const char *symbol, void *caller) {
  Dl_info info;
  Route *route = dladdr(caller, &info) ? route_from(info.dli_fname, symbol) : NULL;
  for (int place = 0; !route; place++) {
    File file = {.skip = place};
    if (!dl_iterate_phdr(name_file, &file)) break;
    route = route_from(file.name, symbol);
  }
  return route;
}

/* Local routes are kept by caller, since one module may have a serial stub and another real MPI.
 * The lock is not held while searching: the loader has its own, under which constructors run. */
const Route *route_of(const char *symbol, const Route **global, void *caller) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static Map local;
  const Route *route = __atomic_load_n(global, __ATOMIC_ACQUIRE);
  if (route) return route;
  uint64_t key = mixed((uintptr_t)symbol, (uintptr_t)caller);
  pthread_mutex_lock(&lock);
  uint64_t *kept = map_find(&local, key);
  int is_known = kept != NULL;
  if (kept) route = (Route *)*kept;
  pthread_mutex_unlock(&lock);
  if (is_known) return route;

  int error = errno;
  if ((route = route_in(RTLD_NEXT, symbol))) {
    __atomic_store_n(global, route, __ATOMIC_RELEASE);
  } else {
    route = local_route(symbol, caller);
    pthread_mutex_lock(&lock);
    if ((kept = map_add(&local, key))) *kept = (uintptr_t)route;
    pthread_mutex_unlock(&lock);
  }
  dlerror();
  errno = error;
  return route;
}

/* The program's copy comes first: the linker may have moved the variable there. */
static Word variable(const Route *route, const char *name) {
  void *found = dlsym(RTLD_DEFAULT, name);
  return (Word)(found ? found : dlsym(route->scope, name));
}

static int begins(const char *text, const char *start) {
  return !strncmp(text, start, strlen(start));
}

/* MPI 5's standard interface has other constants, whoever implements it. */
static int is_standard_abi(const Route *route) {
  int (*version)(int *, int *) = dlsym(route->scope, "PMPI_Abi_get_version"), major = -1, minor;
  return version && !version(&major, &minor) && major > 0;
}

static int choose_constants(const Route *route, const char *version) {
  if (begins(version, "MPICH") || begins(version, "MVAPICH") || begins(version, "Intel(R) MPI") ||
      (begins(version, "MPI VERSION") && strstr(version, "CRAY MPICH"))) {
    abi = (Abi){.handle_bytes = 4, .status_bytes = 20, .any_source = -2, .any_tag = -1,
                .proc_null = -1, .root = -3, .truncated = 14, .world = 0x44000000,
                .no_communicator = 0x04000000, .in_place = -1, .no_status = 1};
    return 1;
  }
  abi = (Abi){.handle_bytes = 8, .status_bytes = 24, .any_source = -1, .any_tag = -1,
              .proc_null = -2, .root = -4, .truncated = 15, .in_place = 1, .no_status = 0,
              .world = variable(route, "ompi_mpi_comm_world"),
              .no_communicator = variable(route, "ompi_mpi_comm_null")};
  return begins(version, "Open MPI") && abi.world && abi.no_communicator;
}

int recognize(const Route *route) {
  static char version[16384];
  int (*get_version)(char *, int *) = dlsym(route->scope, "PMPI_Get_library_version"), length;
  if (get_version) get_version(version, &length);
#define FIND(field, name) (abi.field = dlsym(route->scope, "PMPI_" name))
  int is_standard = is_standard_abi(route);
  int known = !is_standard && choose_constants(route, version) && FIND(rank, "Comm_rank") &&
              FIND(size, "Comm_size") && FIND(remote_size, "Comm_remote_size") &&
              FIND(is_inter, "Comm_test_inter") && FIND(group, "Comm_group") &&
              FIND(remote_group, "Comm_remote_group") && FIND(free_group, "Group_free") &&
              FIND(translate, "Group_translate_ranks") && FIND(type_size, "Type_size_x");
  dlerror();
  abi.identity = known ? route->identity : NULL;
  if (!known && kernscope_active()) {
    char note[320];
    version[strcspn(version, "\n")] = 0;
    snprintf(note, sizeof note,
             "MPI calls were not recorded: the binary interface of this MPI (%.80s) is not known; "
             "link the program with libmpi of Open MPI or the MPICH family",
             is_standard ? "MPI 5's libmpi_abi" : *version ? version : "unnamed");
    kernscope_note(note);
  }
  return known;
}

Status status_at(Word statuses, int place) {
  const int *field = (const int *)(statuses + (Word)place * abi.status_bytes);
  if (abi.handle_bytes == 8)
    return (Status){field[0], field[1], field[3], *(const int64_t *)(field + 4)};
  int64_t high = (unsigned)field[1] >> 1;
  return (Status){field[2], field[3], field[1] & 1, high << 32 | (unsigned)field[0]};
}

Word handle_at(Word handles, int place) {
  return abi.handle_bytes == 4 ? ((const int *)handles)[place] : ((const Word *)handles)[place];
}

/* With a count of 0 the type may be a null one, and asking its size would end the program. */
int64_t bytes_of(int64_t count, Word type) {
  int64_t size = 0;
  if (count > 0) abi.type_size(type, &size);
  return size > 0 ? count * size : 0;
}
