/* Two ranks use much of MPI. Each message has a tag of its own, and as many ints as its tag. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>

enum { MANY = 40 };
static int rank, peer, out[4096], in[4096];

static void blocking(void) {
  MPI_Status status;
  MPI_Message message;
  if (rank == 0) {
    MPI_Send(out, 1, MPI_INT, 1, 1, MPI_COMM_WORLD);
    MPI_Ssend(out, 2, MPI_INT, 1, 2, MPI_COMM_WORLD);
    MPI_Send(out, 3, MPI_INT, 1, 3, MPI_COMM_WORLD);
    MPI_Send(out, 4, MPI_INT, 1, 4, MPI_COMM_WORLD);
  } else {
    MPI_Recv(in, 99, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(in, 99, MPI_INT, 0, 2, MPI_COMM_WORLD, &status);
    assert(status.MPI_SOURCE == 0 && status.MPI_TAG == 2 && in[1] == out[1]);
    MPI_Probe(MPI_ANY_SOURCE, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(in, 3, MPI_INT, 0, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Mprobe(0, MPI_ANY_TAG, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, 99, MPI_INT, &message, MPI_STATUS_IGNORE);
  }
  MPI_Sendrecv(out, 5, MPI_INT, rank ? MPI_PROC_NULL : 1, 5, in, 99, MPI_INT,
               rank ? 0 : MPI_PROC_NULL, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Sendrecv_replace(in, 6, MPI_INT, peer, 6, peer, 6, MPI_COMM_WORLD, &status);
}

static void exchange(int tag, MPI_Comm communicator, int other, MPI_Request requests[2]) {
  MPI_Irecv(in, 99, MPI_INT, MPI_ANY_SOURCE, tag, communicator, &requests[0]);
  MPI_Isend(out, tag, MPI_INT, other, tag, communicator, &requests[1]);
}

static void requests(void) {
  MPI_Request two[2], many[2 * MANY];
  MPI_Status status;
  int flag, which[2], count;
  MPI_Irecv(in, 99, MPI_INT, peer, 7, MPI_COMM_WORLD, &two[0]);
  MPI_Irecv(in + 99, 99, MPI_INT, peer, 7, MPI_COMM_WORLD, &two[1]);
  MPI_Cancel(&two[0]);
  MPI_Wait(&two[0], &status);
  MPI_Test_cancelled(&status, &flag);
  assert(flag);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Send(out, 7, MPI_INT, peer, 7, MPI_COMM_WORLD);
  MPI_Wait(&two[1], MPI_STATUS_IGNORE);

  exchange(8, MPI_COMM_WORLD, peer, two);
  for (int i = 0; i < 3; i++) MPI_Waitany(2, two, which, MPI_STATUS_IGNORE);
  exchange(9, MPI_COMM_WORLD, peer, two);
  do MPI_Waitsome(2, two, &count, which, MPI_STATUSES_IGNORE);
  while (count != MPI_UNDEFINED);
  exchange(10, MPI_COMM_WORLD, peer, two);
  do MPI_Testall(2, two, &flag, MPI_STATUSES_IGNORE);
  while (!flag);
  exchange(11, MPI_COMM_WORLD, peer, two);
  do MPI_Testsome(2, two, &count, which, MPI_STATUSES_IGNORE);
  while (count != MPI_UNDEFINED);
  exchange(12, MPI_COMM_WORLD, peer, two);
  do MPI_Testany(2, two, which, &flag, MPI_STATUS_IGNORE);
  while (!flag || which[0] != MPI_UNDEFINED);

  MPI_Recv_init(in, 99, MPI_INT, peer, 13, MPI_COMM_WORLD, &two[0]);
  MPI_Send_init(out, 13, MPI_INT, peer, 13, MPI_COMM_WORLD, &two[1]);
  for (int i = 0; i < 3; i++) {
    MPI_Start(&two[0]);
    MPI_Startall(1, &two[1]);
    MPI_Waitall(2, two, MPI_STATUSES_IGNORE);
  }
  MPI_Waitall(2, two, MPI_STATUSES_IGNORE);
  MPI_Request_free(&two[0]);
  MPI_Request_free(&two[1]);

  for (int i = 0; i < MANY; i++) {
    MPI_Irecv(in + 14 * i, 14, MPI_INT, peer, 14, MPI_COMM_WORLD, &many[i]);
    MPI_Isend(out, 14, MPI_INT, peer, 14, MPI_COMM_WORLD, &many[MANY + i]);
  }
  MPI_Waitall(2 * MANY, many, MPI_STATUSES_IGNORE);
}

static void communicators(void) {
  MPI_Comm reversed, copy, alone, inter, merged, chosen;
  MPI_Group group;
  MPI_Request two[2];
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
  MPI_Bcast(in, 25, MPI_INT, 0, reversed);
  MPI_Comm_idup(reversed, &copy, two);
  MPI_Wait(two, MPI_STATUS_IGNORE);
  exchange(15, copy, rank, two);
  MPI_Comm_free(&copy);
  MPI_Waitall(2, two, MPI_STATUSES_IGNORE);
  MPI_Comm_split(MPI_COMM_WORLD, rank, 0, &alone);
  MPI_Intercomm_create(alone, 0, MPI_COMM_WORLD, peer, 99, &inter);
  exchange(16, inter, 0, two);
  MPI_Waitall(2, two, MPI_STATUSES_IGNORE);
  MPI_Reduce(out, in, 3, MPI_INT, MPI_SUM, rank ? MPI_ROOT : 0, inter);
  MPI_Intercomm_merge(inter, !rank, &merged);
  MPI_Comm_group(merged, &group);
  MPI_Comm_create_group(MPI_COMM_WORLD, group, 0, &chosen);
  exchange(17, chosen, rank, two);
  MPI_Waitall(2, two, MPI_STATUSES_IGNORE);
  MPI_Barrier(merged);
}

static void collectives(void) {
  const int counts[] = {2, 3}, same[] = {4, 4}, places[] = {0, 10}, far[] = {0, 40};
  const MPI_Datatype none = MPI_DATATYPE_NULL, types[] = {MPI_INT, MPI_INT};
  MPI_Request request;
  MPI_Allreduce(MPI_IN_PLACE, in, 10, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  MPI_Iallreduce(out, in, 11, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  assert(in[10] == 2 * out[10]);
  if (rank == 0) {
    MPI_Gatherv(MPI_IN_PLACE, -1, none, in, counts, places, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Scatter(out, 6, MPI_INT, MPI_IN_PLACE, -1, none, 0, MPI_COMM_WORLD);
  } else {
    MPI_Gatherv(out, 3, MPI_INT, NULL, NULL, NULL, none, 0, MPI_COMM_WORLD);
    MPI_Scatter(NULL, -1, none, in, 6, MPI_INT, 0, MPI_COMM_WORLD);
  }
  MPI_Allgather(MPI_IN_PLACE, 0, none, in, 7, MPI_INT, MPI_COMM_WORLD);
  MPI_Alltoall(out, 8, MPI_INT, in, 8, MPI_INT, MPI_COMM_WORLD);
  MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, none, in, same, places, MPI_INT, MPI_COMM_WORLD);
  MPI_Alltoallw(out, same, far, types, in, same, far, types, MPI_COMM_WORLD);
  MPI_Reduce_scatter(out, in, counts, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

static void windows_and_files(const char *path) {
  MPI_Win window;
  MPI_File file;
  int *memory;
  MPI_Win_allocate(400, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
  MPI_Win_fence(0, window);
  MPI_Put(out, 20, MPI_INT, peer, 0, 20, MPI_INT, window);
  MPI_Win_fence(0, window);
  assert(memory[19] == out[19]);
  MPI_Win_free(&window);
  MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
  MPI_File_write_at_all(file, 120 * rank, out, 30, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_close(&file);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  peer = 1 - rank;
  for (int i = 0; i < 4096; i++) out[i] = i;
  blocking();
  requests();
  communicators();
  collectives();
  windows_and_files(argv[1]);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  assert(MPI_Bsend(out, 1, MPI_INT, 99, 0, MPI_COMM_WORLD) != MPI_SUCCESS);
  MPI_Finalize();
  puts("done");
}
