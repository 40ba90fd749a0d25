# Sixteen GPUs on two nodes of a Ray cluster that is already up, and whose nodes have vLLM.
# A server that fits one node needs only run_mode, and is given its GPUs by Ray.
benchmark:
  framework: vllm
  model: deepseek-ai/DeepSeek-R1-0528
  precision: fp8
  run_mode: ray
  ray_config:
    cluster_address: auto
    multi_node: true
  envs:
    TP: 8
    CONC: 128
    ISL: 1024
    OSL: 1024
    EXTRA_VLLM_ARGS: --pipeline-parallel-size 2
  profiler:
    torch_profiler:
      enabled: false
