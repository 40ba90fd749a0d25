# From the repository's root, on a GPU:
#   kernscope compare -k examples/simple_triton_test/compare_block_sizes.yaml
kernels:
  - id: block128
    type: triton
    working_dir: examples/simple_triton_test
    source_files: [triton_vector_add.py]
    # The baseline is held against torch here; the other kernel is held against the baseline.
    testcase_command: python triton_vector_add.py
    bench_target: {module: triton_vector_add, callable: add_block128, get_inputs: get_inputs}

  - id: block1024
    type: triton
    working_dir: examples/simple_triton_test
    source_files: [triton_vector_add.py]
    bench_target: {module: triton_vector_add, callable: add_block1024, get_inputs: get_inputs}

latency:
  kernel_filter: _vector_add_kernel
