"""What `trace` and `instrument` add to a program, beside the bare program, in one run.

    python benchmarks/trace_overhead.py [--rounds 9] [mpi] [calls] [start] [gpu]

`mpi` needs an MPI, and `gpu` needs nvcc and a GPU; by default all that can run do. Bare and traced
runs take turns, and a figure is the median over the rounds, with their range. The targets are for
the time that the program measures around its own work. What the whole command takes besides, to
start and to write its files, is shown with it. Exits 1 if a target is missed.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kernscope.hardware import devices

ROOT = Path(__file__).parents[1]
KERNSCOPE = [sys.executable, "-m", "kernscope"]
CALLS, LAUNCHES = 2_000_000, 200_000
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_REALTIME, &t);
  return t.tv_sec + t.tv_nsec / 1e9;
}
volatile long sum;
__attribute__((noinline)) void step(long i) { sum += i * i + (sum >> 3); }
int main(int argc, char **argv) {
  double start = now();
  for (long i = atol(argv[1]); i > 0; i--) step(i);
  printf("%.9f %.9f\n", now() - start, start);
}
"""
TORCH = """
import sys, time, torch
x = torch.zeros(8, device="cuda")
for _ in range(1000): x.add_(1)
torch.cuda.synchronize()
start = time.perf_counter()
for _ in range(int(sys.argv[1])): x.add_(1)
torch.cuda.synchronize()
print(time.perf_counter() - start, file=open("seconds", "a"))
"""


def run(*command, **env):
    """Its output, its seconds, and when it was started."""
    started = time.time()
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | env
    )
    if done.returncode or "warning: dropped" in done.stderr or "there are no GPU" in done.stderr:
        sys.exit(f"{command} failed:\n{done.stderr}")
    taken = time.time() - started
    shutil.rmtree("runs", ignore_errors=True)
    return done.stdout, taken, started


def paired(bare, traced, seconds, rounds, **env):
    """For each round: the bare and the traced seconds in the program, and the others added."""
    found = []
    for number in range(rounds):
        order = (0, 1) if number % 2 else (1, 0)
        inside, outside = [0, 0], [0, 0]
        for side in order:
            output, taken, _ = run(*(bare, traced)[side], **env)
            inside[side] = seconds(output)
            outside[side] = taken - inside[side]
        found.append((*inside, outside[1] - outside[0]))
    return found


def show(what, values, unit, target, more=""):
    middle = statistics.median(values)
    met = target is None or middle <= target
    verdict = "" if target is None else f"; target {target:g}: {'met' if met else 'MISSED'}"
    print(f"{what}: {middle:.3g} {unit} ({min(values):.3g} to {max(values):.3g}){verdict}{more}")
    return met


def beside(pairs):
    bare, traced, besides = map(statistics.median, zip(*pairs, strict=True))
    inside = f"{traced:.3f} s against {bare:.3f} s, {traced / bare:.3f}×"
    return f"\n  {inside}; the command takes {besides:.2f} s besides"


def first_number(output):
    return float(output.split()[0])


def mpi(rounds):
    run("make", "-C", ROOT / "examples/jacobi", f"OUT={Path.cwd()}")
    launch = ["mpirun", "-np", 2]
    solver = ["./jacobi", "--size", 512, "--iterations", 15_000]
    traced = [*launch, *KERNSCOPE, "trace", "-q", "--sample", 100, "-o", "runs", "--", *solver]

    def solving(output):
        return max(float(line.split()[3]) for line in output.splitlines() if " solve " in line)

    pairs = paired([*launch, *solver], traced, solving, rounds)
    added = [100 * (traced / bare - 1) for bare, traced, _ in pairs]
    return show("sampling at 100 Hz and MPI", added, "%", 3, beside(pairs))


def built():
    Path("steps.c").write_text(PROGRAM)
    run("cc", "-O2", "steps.c", "-o", "steps")
    return [*KERNSCOPE, "instrument", "-q", "-I", "step", "--output-dir", "runs", "--", "./steps"]


def calls(rounds):
    every = {"KERNSCOPE_SLICES_PER_PATH": str(CALLS)}
    pairs = paired(["./steps", CALLS], [*built(), CALLS], first_number, rounds, **every)
    added = [1e6 * (traced - bare) / CALLS for bare, traced, _ in pairs]
    return show("an instrumented call, each on the timeline", added, "µs", 0.5, beside(pairs))


def start(rounds):
    def until_main(*command, **env):
        output, _, started = run(*command, 0, **env)
        return float(output.split()[1]) - started

    command = built()
    bare = statistics.median(until_main("./steps") for _ in range(rounds))
    later = [until_main(*command) for _ in range(rounds)]
    first = [until_main(*command, KERNSCOPE_CACHE=f"cache-{n}") for n in range(min(rounds, 3))]
    met = show("to instrument and start", later, "s", 2, f"; bare {bare:.3f} s")
    return show("the first time, which compiles the libraries", first, "s", 2) and met


def gpu(rounds):
    run("nvcc", "-O2", "-arch=native", ROOT / "tests/programs/launches.cu", "-o", "launches")
    met = True
    for name, bare, count in (
        ("CUDA", ["./launches", "empty", LAUNCHES], rounds),
        ("PyTorch", [sys.executable, "-c", TORCH, LAUNCHES], min(rounds, 5)),
    ):
        traced = [*KERNSCOPE, "trace", "-q", "-o", "runs", "--", *bare]
        pairs = paired(
            bare, traced, lambda _: float(Path("seconds").read_text().split()[-1]), count
        )
        added = [1e6 * (traced - bare) / LAUNCHES for bare, traced, _ in pairs]
        met &= show(f"a launch from {name}", added, "µs", 3, beside(pairs))
    return met


if __name__ == "__main__":
    parts = {each.__name__: each for each in (mpi, calls, start, gpu)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    gpus = devices.nvidia_gpus()
    absent = {"mpi": not shutil.which("mpicc"), "gpu": not gpus}
    chosen = arguments.parts or [name for name in parts if not absent.get(name)]
    print(", ".join(device.name for device in (devices.cpu(), *gpus)))
    os.environ |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        run(*KERNSCOPE, "doctor", "--build")
        sys.exit(not all([parts[name](arguments.rounds) for name in chosen]))  # noqa: C419
