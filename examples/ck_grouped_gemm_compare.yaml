# Composable Kernel's bf16 and fp16 grouped GEMM, each judged by its own testcase and timed by
# rocprofv3. Build the two programs first, with your GPU's architecture in GPU_TARGETS:
#
#   git clone https://github.com/ROCm/composable_kernel.git
#   export CK_HOME=$PWD/composable_kernel
#   cmake -S $CK_HOME -B $CK_HOME/build -D CMAKE_BUILD_TYPE=Release -D GPU_TARGETS=gfx942 \
#     -D CMAKE_PREFIX_PATH=/opt/rocm -D CMAKE_CXX_COMPILER=/opt/rocm/bin/hipcc
#   cmake --build $CK_HOME/build -j 8 \
#     --target example_grouped_gemm_xdl_bf16 example_grouped_gemm_xdl_fp16
#   kernscope compare -k examples/ck_grouped_gemm_compare.yaml
#
# Each program picks its own problem sizes. The ranking compares the two data types only if your
# revision gives both the same sizes; they are printed in each kernel's log.
kernels:
  - id: grouped_gemm_xdl_bf16
    type: hip
    working_dir: ${CK_HOME}/build
    source_files:
      - ${CK_HOME}/example/15_grouped_gemm/grouped_gemm_xdl_bf16.cpp
    testcase_command: bin/example_grouped_gemm_xdl_bf16

  - id: grouped_gemm_xdl_fp16
    type: hip
    working_dir: ${CK_HOME}/build
    source_files:
      - ${CK_HOME}/example/15_grouped_gemm/grouped_gemm_xdl_fp16.cpp
    testcase_command: bin/example_grouped_gemm_xdl_fp16
