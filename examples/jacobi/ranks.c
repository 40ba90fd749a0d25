// What the ranks say to each other. Without MPI there is one rank, and nothing to say.
#include <string.h>

#include "jacobi.h"

#if USE_MPI
#include <mpi.h>

static int above, below;

void start_ranks(int *rank, int *ranks) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, ranks);
    above = *rank > 0 ? *rank - 1 : MPI_PROC_NULL;
    below = *rank < *ranks - 1 ? *rank + 1 : MPI_PROC_NULL;
}

void stop_ranks(void) { MPI_Finalize(); }

void exchange_halos(Strip *strip) {
    int width = strip->width;
    double *first = row_of(strip, strip->now, 1), *last = row_of(strip, strip->now, strip->rows);
    MPI_Sendrecv(first, width, MPI_DOUBLE, above, 0, last + width, width, MPI_DOUBLE, below, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(last, width, MPI_DOUBLE, below, 1, first - width, width, MPI_DOUBLE, above, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

// A maximum, unlike a sum, is the same to the last bit however the rows are divided.
double reduce_residual(double own) {
    double largest;
    MPI_Allreduce(&own, &largest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return largest;
}

void gather_doubles(const double *own, int count, double *all) {
    MPI_Gather(own, count, MPI_DOUBLE, all, count, MPI_DOUBLE, 0, MPI_COMM_WORLD);
}

#else

void start_ranks(int *rank, int *ranks) { *rank = 0, *ranks = 1; }

void stop_ranks(void) {}

void exchange_halos(Strip *strip) { (void)strip; }

double reduce_residual(double own) { return own; }

void gather_doubles(const double *own, int count, double *all) {
    memcpy(all, own, count * sizeof *own);
}

#endif
