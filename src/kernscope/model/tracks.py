"""What a device's sensors and counters showed over a traced run."""

from msgspec import Struct

from kernscope.model.device import DeviceKind


class DeviceTrack(Struct, frozen=True, kw_only=True):
    """One figure of one device. `mean` weighs each value by how long it held.

    `duration_us` is how long the figure had a value at all, which is the time that `mean` is over.
    """

    device: str
    name: str
    unit: str
    mean: float
    least: float
    most: float
    duration_us: float


def device_label(kind: DeviceKind, index: int) -> str:
    """`index` is the host's number for it, whichever devices a program sees."""
    return f"{'NPU' if kind == 'npu' else 'GPU'} {index}"
