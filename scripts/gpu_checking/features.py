"""The rows of the check's table, named after those of docs/support.md."""

FUNCTIONS = "NVIDIA: functions"
TRITON = "NVIDIA: Triton, inline CUDA"
PROGRAMS = "NVIDIA: programs"
JUDGED_COUNTERS = "Counters: in analyze and compare"
EXTRACT = "extract"
TRACE = "trace: NVIDIA"
TRACE_HOST = "trace: functions, stacks, MPI"
CPU = "CPU: functions and programs"
AMD = "AMD: programs"
SERVERS = "Servers: real ones, on GPUs"
CI = "The sample CI workflow"

# The first pattern that starts a test's id, after `tests/test_`, gives its feature.
OF_TESTS = {
    "corpus.py": "NVIDIA: the corpus and the guards",
    "gpu.py::*triton": TRITON,
    "gpu.py::*inline_cuda": TRITON,
    "gpu.py::*bench_targets": TRITON,
    "gpu.py::*sanitize": "NVIDIA: --sanitize",
    "gpu.py::*torch.profiler": "NVIDIA: the torch.profiler fallback",
    "gpu.py::*program": PROGRAMS,
    "gpu.py::*cuda_example": PROGRAMS,
    "gpu.py": FUNCTIONS,
    "gpu_compat.py": "The old names",
    "gpu_remote.py::*workers": "--workers",
    "gpu_remote.py": "Ray",
    "gpu_mcp.py": "mcp",
    "gpu_extract.py": EXTRACT,
    "gpu_benchmark.py": "Servers: choosing GPUs, sensors, the eager phase",
    "graph_replays.py": "Traces: shapes of graph replays",
    "gpu_trace.py": TRACE,
    "gpu_tracks.py": TRACE,
    "jacobi.py": TRACE,
    "gpu_kernel_counters.py": JUDGED_COUNTERS,
    "gpu_profile.py::*two_ranks": "Counters: child processes and mpirun",
    "gpu_profile.py::*-kernel]": "Counters: --replay kernel",
    "gpu_profile.py::*replayed": "Counters: --replay kernel",
    "gpu_profile.py::*torch": "Counters: PyTorch, Triton, graph launches",
    "gpu_profile.py::*graph-": "Counters: PyTorch, Triton, graph launches",
    "gpu_profile.py": "Counters: collecting times and counters",
    "known_kernels.py::*flaw": "Counters: diagnosis",
    "known_kernels.py::*told": "Counters: diagnosis",
    "known_kernels.py": "Counters: traffic, caches, FLOPs and other metrics",
    "roofs.py": "Counters: measured roofs",
}
