"""The time of `kernscope --help`, beside that of Python doing nothing and of `pip --help`."""

import statistics
import subprocess
import sys
import time

RUNS = 20


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


if __name__ == "__main__":
    commands = [("-m", "kernscope", "--help"), ("-m", "pip", "--help"), ("-c", "pass")]
    samples = zip(*([seconds(*command) for command in commands] for _ in range(RUNS)), strict=True)
    medians = [statistics.median(times) for times in samples]
    for command, median in zip(commands, medians, strict=True):
        print(f"python {' '.join(command):22} {median:.3f} s  {median / medians[0]:.2f}× ours")
