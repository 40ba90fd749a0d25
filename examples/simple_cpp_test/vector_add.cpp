// Adds two vectors on the CPU, checks every element, and exits 0 only if all are right.
#include <cstdio>
#include <vector>

__attribute__((noinline)) void vector_add(const float* a, const float* b, float* sum, int count) {
  for (int i = 0; i < count; i++) sum[i] = a[i] + b[i];
}

int main() {
  const int count = (1 << 20) + 3;
  std::vector<float> a(count), b(count), sum(count);
  for (int i = 0; i < count; i++) a[i] = i % 1000, b[i] = 0.5f * (i % 77) + 1;

  vector_add(a.data(), b.data(), sum.data(), count);

  for (int i = 0; i < count; i++) {
    if (sum[i] != a[i] + b[i]) {
      std::printf("FAILED at %d: %g, expected %g\n", i, sum[i], a[i] + b[i]);
      return 1;
    }
  }
  std::puts("PASSED");
}
