# From the repository's root:
#   kernscope analyze -k examples/simple_cpp_test/analyze_default.yaml
kernel:
  id: vector_add
  type: cpp
  working_dir: examples/simple_cpp_test
  source_files: [vector_add.cpp]
  compile_command: g++ -O2 vector_add.cpp -o vector_add
  testcase_command: ./vector_add
