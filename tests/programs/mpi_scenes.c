/* Scenes for two ranks, as a module for a host that loads it with RTLD_LOCAL, as Python does. */
#include <assert.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { PAUSE_US = 100000, FLOOD = 40000 };
static int rank;
static char data[256];

/* Rank 1 is late three times, and rank 0 waits in a loop of polls, in a send, and in a barrier. */
static void late(void) {
  MPI_Request request;
  int done = 0;
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) {
    MPI_Irecv(data, 1, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
    while (!done) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    MPI_Ssend(data, 1, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
  } else {
    usleep(PAUSE_US);
    MPI_Send(data, 1, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    usleep(PAUSE_US);
    MPI_Recv(data, 1, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    usleep(PAUSE_US);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

/* A microsecond of work before each of 40,000 polls. */
static void overlap(void) {
  for (int i = 0, found; i < FLOOD; i++) {
    for (double until = MPI_Wtime() + 1e-6; MPI_Wtime() < until;) {}
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  }
}

static void flood(void) {
  for (int i = 0; i < FLOOD; i++)
    MPI_Sendrecv_replace(data, 1, MPI_CHAR, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  MPI_Barrier(MPI_COMM_WORLD);
}

/* Of 20 messages of growing size, 10 are sent before the window opens, and all received after. */
static void window(void) {
  long long since = atoll(getenv("KERNSCOPE_TRACE_SINCE")) + 1000000;
  struct timespec opening = {since / 1000000000, since % 1000000000};
  for (int size = 1; size <= 20; size++) {
    if (size == (rank ? 1 : 11)) clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &opening, NULL);
    if (rank == 0) MPI_Send(data, size, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
    else MPI_Recv(data, 99, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
}

static void rally(void) {
  for (int i = 0; i < 20; i++)
    MPI_Sendrecv_replace(data, 1, MPI_CHAR, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
}

static void *talk_alone(void *tag) {
  MPI_Request two[2];
  char got;
  for (int i = 0; i < 2000; i++) {
    MPI_Irecv(&got, 1, MPI_CHAR, rank, (long)tag, MPI_COMM_WORLD, &two[0]);
    MPI_Isend(data, 1, MPI_CHAR, rank, (long)tag, MPI_COMM_WORLD, &two[1]);
    MPI_Waitall(2, two, MPI_STATUSES_IGNORE);
  }
  return NULL;
}

static void threads(void) {
  pthread_t all[4];
  for (long i = 0; i < 4; i++) pthread_create(&all[i], NULL, talk_alone, (void *)i);
  for (int i = 0; i < 4; i++) pthread_join(all[i], NULL);
}

static void killed(void) {
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) raise(SIGKILL);
  MPI_Recv(data, 1, MPI_CHAR, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* As mpi4py does, it calls MPI 4's function if there seems to be one. */
static void large(void) {
  extern int wide_gather(const void *, long, MPI_Datatype, void *, const long *, const long *,
                         MPI_Datatype, MPI_Comm) __asm__("MPI_Allgatherv_c") __attribute__((weak));
  const long counts[] = {2, 3}, places[] = {3, 0};
  assert(wide_gather);
  wide_gather(rank ? "abc" : "de", 2 + rank, MPI_CHAR, data, counts, places, MPI_CHAR,
              MPI_COMM_WORLD);
  assert(!strcmp(data, "abcde"));
}

int play(const char *scene) {
  int provided;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (!strcmp(scene, "late")) late();
  if (!strcmp(scene, "overlap")) overlap();
  if (!strcmp(scene, "flood")) flood();
  if (!strcmp(scene, "window")) window();
  if (!strcmp(scene, "rally")) rally();
  if (!strcmp(scene, "threads")) threads();
  if (!strcmp(scene, "killed")) killed();
  if (!strcmp(scene, "large")) large();
  return MPI_Finalize();
}
