// The arithmetic, in CUDA or HIP. Halos pass through the host, so any MPI will do.
#include <stdio.h>
#include <stdlib.h>

#include "jacobi.h"

#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#else
#define GPU(name) cuda##name
#endif

#if USE_ROCTX
#include <roctracer/roctx.h>
#define PUSH roctxRangePushA
#define POP roctxRangePop
#elif !defined(__HIPCC__) && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#define PUSH nvtxRangePushA
#define POP nvtxRangePop
#else
#define PUSH(name)
#define POP()
#endif

constexpr int THREADS = 256;
static double *now, *next;
// The bits of a double that is not negative have the same order as its value.
static unsigned long long *largest;

static void check(GPU(Error_t) error) {
    if (error == GPU(Success)) return;
    fprintf(stderr, "jacobi: the GPU says: %s\n", GPU(GetErrorString)(error));
    exit(1);
}

static void copy_row(const Strip *strip, double *to, double *from, int row) {
    check(GPU(Memcpy)(row_of(strip, to, row), row_of(strip, from, row),
                      strip->width * sizeof(double), GPU(MemcpyDefault)));
}

// In both kernels a block takes one row.
__global__ void relax_kernel(const double *now, double *next, int width) {
    size_t row = (size_t)(blockIdx.x + 1) * width;
    for (size_t at = row + 1 + threadIdx.x; at < row + width - 1; at += THREADS)
        next[at] = 0.25 * (now[at - 1] + now[at + 1] + now[at - width] + now[at + width]);
}

__global__ void change_kernel(const double *now, const double *next, int width,
                              unsigned long long *largest) {
    __shared__ double found[THREADS];
    size_t row = (size_t)(blockIdx.x + 1) * width;
    int own = threadIdx.x;
    found[own] = 0;
    for (size_t at = row + own; at < row + width; at += THREADS)
        found[own] = fmax(found[own], fabs(next[at] - now[at]));
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (own < half) found[own] = fmax(found[own], found[own + half]);
    }
    if (own == 0) atomicMax(largest, (unsigned long long)__double_as_longlong(found[0]));
}

void start_device(Strip *strip, int rank) {
    int devices;
    size_t bytes = strip_bytes(strip);
    check(GPU(GetDeviceCount)(&devices));
    check(GPU(SetDevice)(rank % devices));
    check(GPU(Malloc)(&now, bytes));
    check(GPU(Malloc)(&next, bytes));
    check(GPU(Malloc)(&largest, sizeof *largest));
    check(GPU(Memcpy)(now, strip->now, bytes, GPU(MemcpyHostToDevice)));
    check(GPU(Memset)(next, 0, bytes));
}

void stop_device(Strip *) {
    check(GPU(Free)(now));
    check(GPU(Free)(next));
    check(GPU(Free)(largest));
}

void relax(Strip *strip, int passes) {
    PUSH("relax");
    copy_row(strip, now, strip->now, 0);
    copy_row(strip, now, strip->now, strip->rows + 1);
    for (int pass = 0; pass < passes; pass++)
        relax_kernel<<<strip->rows, THREADS>>>(now, next, strip->width);
    check(GPU(GetLastError)());
    copy_row(strip, strip->next, next, 1);
    copy_row(strip, strip->next, next, strip->rows);
    POP();
}

// It ends the device's iteration, so the device's two arrays change places here.
double largest_change(Strip *strip) {
    PUSH("largest_change");
    double change;
    check(GPU(Memset)(largest, 0, sizeof *largest));
    change_kernel<<<strip->rows, THREADS>>>(now, next, strip->width, largest);
    check(GPU(GetLastError)());
    check(GPU(Memcpy)(&change, largest, sizeof change, GPU(MemcpyDeviceToHost)));
    double *old = now;
    now = next;
    next = old;
    POP();
    return change;
}
