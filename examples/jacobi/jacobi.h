// Laplace's equation on a square with zero edges, cut into a strip of rows for each rank.
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// Rows 1 to `rows` are this rank's. Rows 0 and `rows + 1` are a neighbour's (the halos), or edges.
typedef struct {
    int rows, width;  // `width` includes the two edges.
    double *now, *next;
} Strip;

static inline size_t strip_bytes(const Strip *strip) {
    return (size_t)(strip->rows + 2) * strip->width * sizeof(double);
}

static inline double *row_of(const Strip *strip, double *values, int row) {
    return values + (size_t)row * strip->width;
}

// ranks.c
void start_ranks(int *rank, int *ranks);
void stop_ranks(void);
void exchange_halos(Strip *strip);
double reduce_residual(double own);
void gather_doubles(const double *own, int count, double *all);

// cpu.c or gpu.cu
void start_device(Strip *strip, int rank);
void stop_device(Strip *strip);
void relax(Strip *strip, int passes);  // Fills `next`; every pass writes the same values.
double largest_change(Strip *strip);

#ifdef __cplusplus
}
#endif
