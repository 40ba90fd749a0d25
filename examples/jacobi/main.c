// The command line, the iteration, and the solver's own measure of where its time went.
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "jacobi.h"

typedef struct {
    int size, iterations, slow_rank, slow_factor;
} Options;

typedef struct {
    double calls, wall, cpu;
} Spent;

enum { SOLVE, EXCHANGE_HALOS, RELAX, LARGEST_CHANGE, REDUCE_RESIDUAL, FUNCTIONS };
static const char *const NAMES[] = {"solve", "exchange_halos", "relax", "largest_change",
                                    "reduce_residual"};
static Spent spent[FUNCTIONS];
static int rank, ranks;

__attribute__((always_inline)) static inline double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

#define TIMED(function, statement)                                \
    do {                                                          \
        spent[function].cpu -= seconds(CLOCK_THREAD_CPUTIME_ID);  \
        double began = seconds(CLOCK_MONOTONIC);                  \
        statement;                                                \
        spent[function].wall += seconds(CLOCK_MONOTONIC) - began; \
        spent[function].cpu += seconds(CLOCK_THREAD_CPUTIME_ID);  \
        spent[function].calls++;                                  \
    } while (0)

static _Noreturn void refuse(const char *what, const char *why) {
    if (rank == 0)
        fprintf(stderr,
                "jacobi: %s %s\n"
                "usage: jacobi [--size N] [--iterations N] [--slow-rank R] [--slow-factor N]\n",
                what, why);
    stop_ranks();
    exit(2);
}

static Options parse(int count, char **words) {
    Options options = {.size = 1024, .iterations = 500, .slow_rank = -1, .slow_factor = 3};
    for (int at = 1; at < count; at += 2) {
        const char *flag = words[at], *text = at + 1 < count ? words[at + 1] : "";
        int *option = !strcmp(flag, "--size")          ? &options.size
                      : !strcmp(flag, "--iterations")  ? &options.iterations
                      : !strcmp(flag, "--slow-rank")   ? &options.slow_rank
                      : !strcmp(flag, "--slow-factor") ? &options.slow_factor
                                                       : NULL;
        if (!option) refuse(flag, "is not an option");
        char *end;
        long value = strtol(text, &end, 10), least = option == &options.slow_rank ? 0 : 1;
        if (end == text || *end || value < least || value > INT_MAX - 2)
            refuse(flag, least ? "needs a whole number, 1 or more" : "needs a rank");
        *option = (int)value;
    }
    if (options.size < ranks) refuse("--size", "must give every rank a row");
    if (options.slow_rank >= ranks) refuse("--slow-rank", "must be below the number of ranks");
    return options;
}

// One arch of a sine each way, which every iteration multiplies by cos(pi / (size + 1)).
static Strip first_guess(int size) {
    int first = (long)size * rank / ranks, end = (long)size * (rank + 1) / ranks;
    Strip strip = {.rows = end - first, .width = size + 2};
    strip.now = calloc(1, strip_bytes(&strip));
    strip.next = calloc(1, strip_bytes(&strip));
    if (!strip.now || !strip.next) {
        fprintf(stderr, "jacobi: not enough memory for --size %d\n", size);
        exit(1);
    }
    double step = M_PI / (size + 1);
    for (int row = 1; row <= strip.rows; row++)
        for (int at = 1; at <= size; at++)
            row_of(&strip, strip.now, row)[at] = sin(step * (first + row)) * sin(step * at);
    return strip;
}

__attribute__((noinline)) double solve(Strip *strip, int iterations, int passes) {
    double residual = 0;
    for (int iteration = 0; iteration < iterations; iteration++) {
        TIMED(EXCHANGE_HALOS, exchange_halos(strip));
        TIMED(RELAX, relax(strip, passes));
        TIMED(LARGEST_CHANGE, residual = largest_change(strip));
        TIMED(REDUCE_RESIDUAL, residual = reduce_residual(residual));
        double *old = strip->now;
        strip->now = strip->next;
        strip->next = old;
    }
    return residual;
}

static void report(double residual) {
    Spent all[ranks][FUNCTIONS];
    gather_doubles((double *)spent, sizeof spent / (sizeof(double)), (double *)all);
    if (rank != 0) return;
    printf("residual %.17g\n", residual);
    printf("%4s  %-15s  %8s  %10s  %10s\n", "rank", "function", "calls", "wall_s", "cpu_s");
    for (int of = 0; of < ranks; of++)
        for (int function = 0; function < FUNCTIONS; function++) {
            Spent in = all[of][function];
            printf("%4d  %-15s  %8.0f  %10.6f  %10.6f\n", of, NAMES[function], in.calls, in.wall,
                   in.cpu);
        }
}

int main(int count, char **words) {
    start_ranks(&rank, &ranks);
    Options options = parse(count, words);
    int passes = rank == options.slow_rank ? options.slow_factor : 1;
    Strip strip = first_guess(options.size);
    start_device(&strip, rank);
    double residual;
    TIMED(SOLVE, residual = solve(&strip, options.iterations, passes));
    report(residual);
    stop_device(&strip);
    free(strip.now);
    free(strip.next);
    stop_ranks();
    return 0;
}
