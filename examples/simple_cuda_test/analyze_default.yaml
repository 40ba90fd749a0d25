# From the repository's root:
#   kernscope analyze -k examples/simple_cuda_test/analyze_default.yaml
kernel:
  id: vector_add
  type: cuda
  working_dir: examples/simple_cuda_test
  source_files: [vector_add.cu]
  compile_command: nvcc -O2 -arch=native vector_add.cu -o vector_add
  testcase_command: ./vector_add
