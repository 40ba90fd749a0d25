"""`python -m kernscope.collect.roofs [DEVICE]` prints what each roof kernel reaches, as JSON."""

import sys
import time

import msgspec

from kernscope.collect.roofs import readings
from kernscope.hardware.devices import choose_device
from kernscope.hardware.roofs import data_sheet
from kernscope.model.errors import KernscopeError
from kernscope.model.profile import gpu_of


def main(request: str) -> None:
    device = choose_device(request)
    gpu = gpu_of(device, memory_bytes=float(device.memory_bytes or 0))
    start = time.perf_counter()
    taken, finished = readings.take(device)
    report = {
        "device": device,
        "seconds": round(time.perf_counter() - start, 2),
        "finished": finished,
        "kernels": taken,
        "data_sheet": data_sheet(gpu),
    }
    print(msgspec.json.format(msgspec.json.encode(report)).decode())


if __name__ == "__main__":
    try:
        main(sys.argv[1] if len(sys.argv) > 1 else "auto")
    except KernscopeError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
