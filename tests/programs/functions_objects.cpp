// Exceptions that pass through instrumented functions, and names to choose among.
#include <cstdio>
#include <vector>

#define KEPT __attribute__((noipa))

namespace solver {
struct Guard {
  int depth;
  KEPT ~Guard() { std::printf("left %d\n", depth); }
};

KEPT void fail(int depth) {
  Guard guard{depth};
  if (!depth) throw 7;
  fail(depth - 1);
}

KEPT void pass_on() try { fail(1); } catch (...) {
  std::puts("passed on");
  throw;
}

template <class T> KEPT T total(const std::vector<T> &values) {
  T sum = values.at(0);
  for (T value : values) sum += value;
  return sum;
}

KEPT int tiny(int n) { return n * n + 3 * n + 1000; }
}  // namespace solver

int main() {
  std::vector<int> values;
  for (int i = 0; i < 3; i++) {
    try {
      solver::pass_on();
    } catch (int thrown) {
      values.push_back(solver::tiny(thrown));
    }
  }
  std::printf("%d\n", solver::total(values));
  return 0;
}
