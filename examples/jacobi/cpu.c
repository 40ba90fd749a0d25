// The arithmetic, on the CPU.
#include <math.h>

#include "jacobi.h"

void start_device(Strip *strip, int rank) { (void)strip, (void)rank; }

void stop_device(Strip *strip) { (void)strip; }

void relax(Strip *strip, int passes) {
    int width = strip->width;
    for (int pass = 0; pass < passes; pass++)
        for (int row = 1; row <= strip->rows; row++) {
            const double *now = row_of(strip, strip->now, row);
            double *next = row_of(strip, strip->next, row);
            for (int at = 1; at < width - 1; at++)
                next[at] = 0.25 * (now[at - 1] + now[at + 1] + now[at - width] + now[at + width]);
        }
}

double largest_change(Strip *strip) {
    const double *now = row_of(strip, strip->now, 1), *next = row_of(strip, strip->next, 1);
    double largest = 0;
    for (size_t at = 0; at < (size_t)strip->rows * strip->width; at++) {
        double change = fabs(next[at] - now[at]);
        largest = change > largest ? change : largest;
    }
    return largest;
}
