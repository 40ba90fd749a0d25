/* A library whose work is done by a function that the build names. */
#include "sampled_work.h"

static APART void NAME(double seconds) { SPIN(seconds) }

int work(double seconds) {
  NAME(seconds);
  return 0;
}
