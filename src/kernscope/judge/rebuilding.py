"""Having calls rebuilt as problems, in a child that has torch. One that crashes it is left out."""

import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from kernscope.formats import documents
from kernscope.judge import nursery
from kernscope.model.errors import MachineError, UsageError
from kernscope.model.sketch import LIVE, Captured, Recorded, Sketch, Unbuildable
from kernscope.process import children, extras

_log = logging.getLogger(__name__)

_SECONDS = 3600

Job = tuple[str, Recorded | Captured]


class Order(Struct):
    """A call is tried while its group has `room`. The `required` operators must be registered."""

    imports: Sequence[str]
    required: Sequence[str]
    calls: dict[int, Job]
    room: dict[str, int]


class Reply(Struct):
    """With neither sketch nor reason, that call is begun. With no index, the order is refused."""

    index: int | None = None
    sketch: Sketch | None = None
    reason: str = ""
    remedy: str = ""


def require_torch() -> None:
    extras.require("torch", "rebuilding operators")


def check(imports: Sequence[str], required: Sequence[str]) -> None:
    """Fail now, and not after a long run, if these operators could not be rebuilt."""
    _ask(Order(imports, required, {}, {}))


def rebuild(
    calls: dict[int, Job], most: int, imports: Sequence[str]
) -> dict[int, Sketch | Unbuildable]:
    """Calls are tried in order, until `most` of each group are rebuilt."""
    found: dict[int, Sketch | Unbuildable] = {}
    room = Counter({group: most for group, _ in calls.values()})
    while left := {i: job for i, job in calls.items() if i not in found and room[job[0]] > 0}:
        replies, ending = _ask(Order(imports, (), left, room))
        for reply in {reply.index: reply for reply in replies}.values():
            assert reply.index is not None
            reason = reply.reason or f"the process that tried it {ending}"
            found[reply.index] = reply.sketch or Unbuildable(reason, reply.remedy or LIVE)
            room[calls[reply.index][0]] -= bool(reply.sketch)
    return found


def _ask(order: Order) -> tuple[list[Reply], str]:
    require_torch()
    _log.info("asking torch for the operators' schemas")
    with tempfile.TemporaryDirectory(prefix="kernscope-") as scratch:
        asked, answered = Path(scratch, "order"), Path(scratch, "replies")
        asked.write_bytes(documents.encode(order))
        answered.touch()
        done = children.run(
            nursery.command("rebuild.main", asked, answered),
            timeout=_SECONDS,
            env=children.environment({nursery.CHILD_MARK: "1"}),
        )
        lines = answered.read_bytes().split(b"\n")[:-1]
    if done.output:
        _log.debug("%s", done.output)
    replies = [msgspec.json.decode(line, type=Reply) for line in lines]
    ending = children.describe_exit(done.status, _SECONDS)
    if replies and replies[0].index is None:
        raise UsageError(replies[0].reason)
    if not replies and (done.status != 0 or order.calls):
        cause = children.telling_line(done.output) or ending
        if order.imports:
            raise UsageError(f"--import: the importing process failed ({cause}); check the module")
        raise MachineError(f"torch could not start ({cause}); run `kernscope doctor`")
    return replies, ending
