# From the repository's root:
#   kernscope analyze -k examples/simple_hip_test/analyze_default.yaml
kernel:
  id: vector_add
  type: hip
  working_dir: examples/simple_hip_test
  source_files: [vector_add.hip]
  env: {HIP_PLATFORM: amd}  # or hipcc hands the file to nvcc, where that is installed
  compile_command: hipcc -O2 vector_add.hip -o vector_add
  testcase_command: ./vector_add
