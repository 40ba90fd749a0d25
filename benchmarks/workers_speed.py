"""What `--workers` saves, and what it does to the times that are reported.

python benchmarks/workers_speed.py [--jobs 8] [--workers 8]
"""

import argparse
import functools
import shutil
import tempfile
import time
from pathlib import Path

import yaml

import kernscope

EXAMPLES = Path(__file__).parents[1] / "examples"
PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, a, b):
        return torch.relu(a @ b)

def get_inputs():
    return [torch.randn({size}, {size}), torch.randn({size}, {size})]
"""


def suite(folder, jobs, on_gpu, workers):
    for number in range(jobs):
        text = PROBLEM.format(size=(1024 if on_gpu else 128) + 64 * number)
        for name in ("problems", "mine"):
            (folder / name).mkdir(exist_ok=True)
            (folder / name / f"{number}.py").write_text(text)
    roots = folder / "problems", folder / "mine"
    result = kernscope.compare_suite(*roots, workers=workers, output_dir=folder / "results")
    return [kernscope.report(problem.workspace).kernels[0].time_us for problem in result.problems]


def programs(folder, jobs, on_gpu, workers):
    source = "simple_cuda_test/vector_add.cu" if on_gpu else "simple_cpp_test/vector_add.cpp"
    compiler = (
        f"{'nvcc -arch=native' if on_gpu else 'g++'} -O2 {shutil.copy(EXAMPLES / source, folder)}"
    )
    kernels = [
        {"id": name, "type": "cuda" if on_gpu else "cpp", "working_dir": str(folder)}
        | {"compile_command": f"{compiler} -o {name}", "testcase_command": f"./{name}"}
        for name in (f"k{number}" for number in range(jobs))
    ]
    (folder / "k.yaml").write_text(yaml.safe_dump({"kernels": kernels}))
    given = {"iterations": 3, "counters": False, "output_dir": folder / "results"}
    result = kernscope.analyze(kernel_config=folder / "k.yaml", workers=workers, **given)
    return [kernel.time_us for kernel in result.kernels]


def timed(job, workers):
    start = time.perf_counter()
    return job(workers), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=8)
    parser.add_argument("--workers", type=int, default=8)
    flags = parser.parse_args()
    device = kernscope.doctor(build=True).devices[0]
    print(f"{flags.jobs} jobs on {device}")
    for kind in (suite, programs):
        with tempfile.TemporaryDirectory() as folder:
            job = functools.partial(kind, Path(folder), flags.jobs, device.kind != "cpu")
            # Side by side first, so that any cold cache counts against it.
            (shared, quick), (alone, slow) = timed(job, flags.workers), timed(job, 1)
        ratios = sorted(a / b for a, b in zip(shared, alone, strict=True))
        print(
            f"{kind.__name__}: {slow:.1f} s with 1 worker, {quick:.1f} s with {flags.workers} "
            f"({slow / quick:.2f}×); reported times are {ratios[0]:.3f} to {ratios[-1]:.3f} of "
            "those with 1"
        )


if __name__ == "__main__":
    main()
