// Adds two vectors on the GPU, checks every element, and exits 0 only if all are right.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  std::exit(2);
}

__global__ void vector_add(const float* a, const float* b, float* sum, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) sum[i] = a[i] + b[i];
}

int main() {
  const int count = (1 << 24) + 3, block = 256;
  const size_t bytes = count * sizeof(float);
  std::vector<float> a(count), b(count), sum(count);
  for (int i = 0; i < count; i++) a[i] = i % 1000, b[i] = 0.5f * (i % 77) + 1;

  float* buffers[3];
  for (float*& buffer : buffers) check(cudaMalloc(&buffer, bytes));
  check(cudaMemcpy(buffers[0], a.data(), bytes, cudaMemcpyHostToDevice));
  check(cudaMemcpy(buffers[1], b.data(), bytes, cudaMemcpyHostToDevice));
  vector_add<<<(count + block - 1) / block, block>>>(buffers[0], buffers[1], buffers[2], count);
  check(cudaGetLastError());
  check(cudaMemcpy(sum.data(), buffers[2], bytes, cudaMemcpyDeviceToHost));
  for (float* buffer : buffers) check(cudaFree(buffer));

  for (int i = 0; i < count; i++) {
    if (sum[i] != a[i] + b[i]) {
      std::printf("FAILED at %d: %g, expected %g\n", i, sum[i], a[i] + b[i]);
      return 1;
    }
  }
  std::puts("PASSED");
}
