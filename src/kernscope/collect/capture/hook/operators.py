"""Seeing the calls of one of torch's operators, through a kernel of ours in its dispatcher.

Every call passes the key BackendSelect, on every thread and in every mode. An operator that is
composed of others has by then been taken apart, so it is also met at autograd's keys. No other
operator is touched, so fast paths and compiled code run as they would have.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from . import tensors
from .tally import BY_HAND, Recorder, Unsupported, describe

_C: Any = torch._C
_KEYS = _C.DispatchKey
_BACKENDS = _C._dispatch_keyset_full_after(_KEYS.BackendSelect)
_DEVICES = ("CPU", "CUDA", "XPU", "PrivateUse1")
_ALIASES = ("ExplicitAutogradNonFunctional", "ExplicitAutograd", "ImplicitAutograd")
_SYMBOLS = (torch.dtype, torch.layout, torch.memory_format)
_OVERWRITING = ("aten::copy_", "aten::_foreach_copy_")


def watch(_: ModuleType, recorder: Recorder) -> None:
    """Operators that are registered later are found as the program looks them up."""
    hooks = _Hooks(recorder)
    namespace: Any = torch._ops._OpNamespace
    library: Any = torch.library.Library
    look_up, implement = namespace.__getattr__, library.impl
    known = {name.partition(".")[0] for name in _C._dispatch_get_all_op_names()}
    recorder.note_names(sorted(known))
    for name in filter(recorder.wants, known):
        space, _, short = name.partition("::")
        with recorder.forgiving(name):
            hooks.add(getattr(getattr(torch.ops, space), short))

    @functools.wraps(look_up)
    def looked_up(self: Any, short: str) -> Any:
        packet = look_up(self, short)
        if (name := f"{self.name}::{short}") not in known:
            recorder.note_names([name])
            if recorder.wants(name):
                hooks.add(packet)
        return packet

    @functools.wraps(implement)
    def implemented(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = implement(self, *args, **kwargs)
        hooks.revise(self)
        return result

    namespace.__getattr__, library.impl = looked_up, implemented


def hide_from_compiler(dynamo: ModuleType, _: Recorder) -> None:
    """torch.compile would try to compile our frames, where it runs an operator eagerly."""
    dynamo.trace_rules.add(sys.modules[__name__.rpartition(".")[0]])


class _Hooks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._libraries: dict[str, Any] = {}
        self._packets: list[Any] = []
        self._done: set[tuple[str, str]] = set()

    def add(self, packet: Any) -> None:
        self._packets.append(packet)
        self._hook(packet)

    def revise(self, library: Any) -> None:
        """A kernel or an overload may have been registered since."""
        if library not in self._libraries.values():
            for packet in self._packets:
                if packet._qualified_op_name.startswith(f"{library.ns}::"):
                    self._hook(packet)

    def _hook(self, packet: Any) -> None:
        with self._recorder.forgiving(packet._qualified_op_name):
            ops = (getattr(packet, overload) for overload in packet.overloads())
            # The others are TorchScript's.
            refusals = [self._hook_overload(op) for op in ops if _C._dispatch_has_kernel(op.name())]
            if refusals and all(refusals):
                raise next(filter(None, refusals))

    def _hook_overload(self, op: Any) -> Unsupported | None:
        keys = ["BackendSelect"]
        if (op.name(), keys[0]) not in self._done:
            if not any("Tensor" in str(each.type) for each in op._schema.arguments):
                return Unsupported("it takes no tensor", "capture an operator that uses its result")
            if op.is_view or op.has_kernel_for_dispatch_key(_KEYS.BackendSelect):
                return Unsupported(
                    "it only makes a view or a new tensor, or leaves the work to another operator",
                    "capture that one, such as aten::copy_",
                )
        table = _C._dispatch_dump_table(op.name()).splitlines()
        composed = {line.partition(":")[0] for line in table if line.endswith("[math kernel]")}
        keys += [f"Autograd{each}" for each in _DEVICES if {each, f"Autograd{each}"} <= composed]
        if op.namespace not in self._libraries:
            self._libraries[op.namespace] = torch.library.Library(op.namespace, "IMPL")
        for key in (key for key in keys if (op.name(), key) not in self._done):
            self._done.add((op.name(), key))
            kernel = functools.partial(self._kernel, op, key)
            self._libraries[op.namespace].impl(op, kernel, key, with_keyset=True)
        return None

    def _kernel(self, op: Any, key: str, keyset: Any, /, *args: Any, **kwargs: Any) -> Any:
        finish = None
        if not self._recorder.busy:
            with tensors.unobserved(), self._recorder.forgiving(op._schema.name):
                finish = _record(self._recorder, op, args, kwargs)
        if key != "BackendSelect":
            # The backend's own entry is the composition, whose operators then meet autograd.
            keyset = _C.DispatchKeySet(getattr(_KEYS, key.removeprefix("Autograd")))
        result = _go_on(op, keyset & _BACKENDS, args, kwargs)
        if finish:
            with tensors.unobserved(), self._recorder.forgiving(op._schema.name):
                finish()
        return result


def _go_on(op: Any, keyset: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A number that stood for a tensor reaches us as a number, which `redispatch` refuses."""
    numbers = [
        place
        for place, (value, formal) in enumerate(zip(args, op._schema.arguments))  # noqa: B905
        if isinstance(value, (int, float, complex)) and "Tensor" in str(formal.type)
    ]
    if not numbers:
        return op.redispatch(keyset, *args, **kwargs)
    with _C.DisableTorchFunction():
        if _C._should_allow_numbers_as_tensors(op._schema.name.partition("::")[2]):
            aliases = (getattr(_KEYS, f"Composite{name}") for name in _ALIASES)
            keys = (keyset.highestPriorityTypeId(), *aliases)
            if (key := next(filter(op.has_kernel_for_dispatch_key, keys), None)) is not None:
                return op._op_dk(key, *args, **kwargs)
        other = next((value for value in args if isinstance(value, Tensor)), None)
        given = list(args)
        for place in numbers:
            given[place] = _as_tensor(args[place], other)
    return op.redispatch(keyset, *given, **kwargs)


def _as_tensor(number: complex, other: Tensor | None) -> Tensor:
    """With all its digits, unless that would change the type of the result."""
    dtypes = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
    exact = torch.tensor(number, dtype=dtypes[type(number)], device="cpu")
    if other is None or torch.result_type(other, exact) == torch.result_type(other, number):
        return exact
    return exact.to(torch.result_type(other, number))


def _record(
    recorder: Recorder, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], None] | None:
    """Returns what to do after the call, if it was saved."""
    schema = op._schema
    given = dict(zip((each.name for each in schema.arguments), args), **kwargs)  # noqa: B905
    found = list(tensors.found_in(list(given.values())))
    if not all(map(tensors.is_real, found)):
        return None
    with recorder.tally(schema.name) as tally:
        size = tensors.size_of(found)
        kind = tally.count((op.name(), tuple(given), _outline(list(given.values()))), size)
        if not kind:
            return None
        tensors.check_readable(found)
        written = [
            each for each in schema.arguments if each.alias_info and each.alias_info.is_write
        ]
        unread = [each.name for each in written if each.is_out or schema.name in _OVERWRITING]
        with tally.saving(kind) as folder:
            storages = tensors.Storages(found, whole=False)
            arguments = {
                name: _encoded(value, storages, "unread" if name in unread else None)
                for name, value in given.items()
            }
            call = {
                "type": "Captured",
                "name": schema.name,
                "overload": op._overloadname,
                "arguments": arguments,
                "accelerated": any(not tensor.is_cpu for tensor in found),
            }
            storages.save(folder)
            describe(folder, size, call)

    def finish() -> None:
        with recorder.tally(schema.name):
            for name in (e.name for e in written if e.name in given and e.name not in unread):
                if not any(map(storages.has_changed, tensors.found_in(given[name]))):
                    arguments[name] = _encoded(given[name], storages, "unchanged")
            if folder.exists():
                describe(folder, size, call)

    return finish


def _outline(value: object) -> Hashable:
    if isinstance(value, Tensor):
        return tensors.outline(value)
    if isinstance(value, (list, tuple)):
        return tuple(map(_outline, value))
    if isinstance(value, (int, float, complex, str, *_SYMBOLS)):
        return repr(value)
    return type(value).__name__


def _encoded(value: object, storages: tensors.Storages, stale: str | None) -> object:
    if value is None or isinstance(value, (int, str)):
        return value
    if isinstance(value, Tensor):
        return {"tensor": storages.operand(value, stale)}
    if isinstance(value, (list, tuple)):
        return [_encoded(item, storages, stale) for item in value]
    if isinstance(value, (float, complex)):
        return {type(value).__name__: repr(value)}
    if isinstance(value, _SYMBOLS):
        return {"symbol": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return {"device": value.type}
    if isinstance(value, torch.Generator):
        return None
    raise Unsupported(f"it takes a {type(value).__name__}, which cannot be saved", BY_HAND)
