"""The process that rebuilds calls. judge/rebuilding.py gives it its work."""

import importlib.util
import keyword
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec

from kernscope.analysis import costs
from kernscope.judge.child.faults import explain
from kernscope.judge.child.rebuild import ascend, captured, portable, recorded, sketching, trying
from kernscope.judge.child.rebuild.call import registered
from kernscope.judge.rebuilding import Order, Reply
from kernscope.model.errors import UsageError
from kernscope.model.sketch import LIVE, Captured, Recorded, Sketch, Unbuildable
from kernscope.model.timeline import Arguments
from kernscope.process import children

_SECONDS_EACH = 120


def main(order_file: str, reply_file: str) -> None:
    children.die_with_parent()
    del sys.argv[1:]
    order = msgspec.json.decode(Path(order_file).read_bytes(), type=Order)
    with Path(reply_file).open("wb", buffering=0) as replies:

        def send(reply: Reply) -> None:
            replies.write(msgspec.json.encode(reply) + b"\n")

        built_in = registered()
        try:
            imports = load(order.imports)
            _require(order.required)
        except UsageError as error:
            send(Reply(reason=str(error)))
            return
        room = Counter(order.room)
        for index, (group, call) in order.calls.items():
            if room[group] > 0:
                send(Reply(index))
                signal.alarm(_SECONDS_EACH)
                try:
                    send(Reply(index, sketch(call, [] if call.name in built_in else imports)))
                    room[group] -= 1
                except Unbuildable as error:
                    send(Reply(index, reason=error.reason, remedy=error.remedy))
    signal.alarm(0)


def sketch(given: Recorded | Captured, imports: Sequence[str] = ()) -> Sketch:
    """`imports` are the statements that register its operator."""
    sketching.refuse_by_name(given.name)
    try:
        if isinstance(given, Captured):
            call = captured.call_of(given)
            tensors = [v if hasattr(v, "shape") else None for v in call.values.values()]
            arguments = Arguments(
                dims=tuple(each.shape if each else () for each in tensors),
                types=tuple(each.dtype if each else "" for each in tensors),
                values=tuple(map(str, call.values.values())),
            )
        else:
            arguments = given.arguments
            call = (ascend if arguments.operator else recorded).call_of(given)
        cost = costs.cost_of(given.name, arguments)
        flops = cost.flops if cost else 0
        made = sketching.sketch_of(call if call.body else portable.portable(call), flops)
    except (LookupError, AttributeError, TypeError, ValueError, ArithmeticError):
        # The tables index and unpack arguments as a valid call has them.
        raise Unbuildable("its arguments are not those of a valid call", LIVE) from None
    made.imports += imports
    if isinstance(given, Recorded):
        trying.try_out(made, cost, given.accelerated)
    return made


def load(imports: Sequence[str]) -> list[str]:
    """Import what the user named, and return the statements that did it."""
    statements = []
    for name in imports:
        own = _statements(name)
        try:
            exec("\n".join(["import torch", *own]), {})
        except BaseException as error:  # a script may well exit as it is imported
            raise UsageError(f"--import {name}: {explain(error)}") from None
        statements += own
    registered.cache_clear()
    return statements


def _statements(name: str) -> list[str]:
    path, folder = Path(name).expanduser().absolute(), None
    if path.suffix in (".so", ".py") and not path.is_file():
        raise UsageError(f"--import: there is no file {name}; check the path")
    if path.suffix == ".so":
        return [f"torch.ops.load_library({str(path)!a})"]
    if path.suffix == ".py":
        name, folder = path.stem, path.parent
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in name.split(".")):
        raise UsageError(
            f"--import: '{name}' is no module's name; give a module, FILE.py or FILE.so"
        )
    top = name.partition(".")[0]
    if not folder and (Path(f"{top}.py").is_file() or not importlib.util.find_spec(top)):
        folder = Path.cwd()
    found = ["import sys", f"sys.path.insert(0, {str(folder)!a})"] if folder else []
    return [*found, f"import {name}  # registers the operator"]


def _require(names: Sequence[str]) -> None:
    for name in names:
        if name not in registered():
            raise UsageError(
                f"--op {name}: the problem file will have to import this operator; "
                "name the module that registers it, with --import MODULE"
            )
