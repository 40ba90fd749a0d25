"""What the judge, its referee and its workers say to one another.

Messages are typed MessagePack, so nothing that a worker sends can run as code. Only the referee
pickles, and only towards workers. Tensors travel beside the messages, in the exchange.
"""

import socket
import struct
from typing import Literal

import msgspec
from msgspec import Struct

from kernscope.model.activity import Recording
from kernscope.model.device import Device
from kernscope.model.inputs import Inputs, TensorSpec
from kernscope.model.kernels import Target
from kernscope.model.results import Mismatch, Verdict
from kernscope.model.settings import Settings

HEADER = struct.Struct("<Q")

Blame = Literal["usage", "machine", "kernel", "timing", "exchange"]
Fit = Literal["same", "adopted", "different"]
Cargo = Literal["init", "weights", "inputs"]


class Message(Struct, frozen=True, tag=True):
    pass


class Start(Message, frozen=True):
    settings: Settings
    exchange_fd: int
    scratch: str
    keep_in: str
    import_path: tuple[str, ...]


class Ready(Message, frozen=True):
    device: Device
    versions: dict[str, str]


class Failed(Message, frozen=True):
    blame: Blame
    message: str


class Done(Message, frozen=True):
    """`note` is something that the user should be told."""

    note: str | None = None


class Parcel(Message, frozen=True):
    """A pickled nest whose storages lie one after another in the exchange.

    The rest of the exchange, up to `size`, is for the answer. With no `handle` the exchange is
    the shared host memory; with one it is device memory, opened by CUDA IPC.
    """

    blob: bytes
    storages: tuple[int, ...]
    size: int
    handle: bytes | None


class Leaf(Struct, frozen=True, kw_only=True):
    """One item of a nest of outputs. A tensor's `offset` is None if it did not fit the exchange."""

    path: str
    kind: Literal["tensor", "value", "opaque"]
    text: str = ""
    dtype: str = ""
    shape: tuple[int, ...] = ()
    device: str = ""
    offset: int | None = None


class Answer(Struct, frozen=True):
    """What a call returned. If it changed its inputs, they were written back to the exchange."""

    leaves: tuple[Leaf, ...]
    inputs_changed: bool


# To the referee.


class Open(Message, frozen=True):
    inputs: Inputs
    reference: Target | None


class Draw(Message, frozen=True):
    seed: int


class Drawn(Message, frozen=True):
    """`named` describes the named inputs, as they turned out. Equal draws share a `digest`."""

    named: tuple[TensorSpec, ...]
    digest: int


class Hand(Message, frozen=True):
    cargo: Cargo
    on_device: bool = False


class Check(Message, frozen=True):
    answer: Answer
    is_baseline: bool


class Finding(Message, frozen=True):
    verdict: Verdict
    reason: str = ""
    mismatch: Mismatch | None = None


# To a worker.


class Import(Message, frozen=True):
    target: Target
    baseline: Target


class Build(Message, frozen=True):
    """Construct the model, if the target is one, and get ready to time it."""

    init: Parcel


class Built(Message, frozen=True):
    """`fallback` says why a less exact recorder is in use."""

    method: str
    block_seconds: float
    fallback: str | None


class Adopt(Message, frozen=True):
    weights: Parcel


class Adopted(Message, frozen=True):
    fit: Fit


class Call(Message, frozen=True, kw_only=True):
    """Make `settle` calls that do not count, then `calls` that do."""

    inputs: Parcel
    calls: int
    settle: int
    record: bool
    answer: bool


class Tick(Message, frozen=True):
    """A call has returned, so the time limit starts again."""


class Called(Message, frozen=True):
    end_to_end_ns: list[int]
    seconds: float
    recording: Recording | None
    answer: Answer | None
    addresses_varied: bool


Request = Start | Open | Draw | Hand | Check | Import | Build | Adopt | Call
Reply = Ready | Failed | Done | Parcel | Drawn | Finding | Built | Adopted | Tick | Called


def send(link: socket.socket, message: Message) -> None:
    body = msgspec.msgpack.encode(message)
    link.sendall(HEADER.pack(len(body)) + body)
