"""Seeing the launches of a Triton kernel, below its tuner and its heuristics."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from types import ModuleType
from typing import Any

from .kernel_source import Source, is_jitted
from .kernel_writes import written_parameters
from .tally import Recorder, Unsupported, describe

_TUNED = "this is the launch that the tuner chose; the tuner itself is left out"
# Below this lie no addresses of a device's memory, and above it few other whole numbers.
_LEAST_ADDRESS, _MOST_ADDRESS, _LONGEST_TABLE = 1 << 40, 1 << 48, 1 << 16
_thread = threading.local()


def watch(module: ModuleType, recorder: Recorder) -> None:
    kind = getattr(module, "InterpretedFunction", None) or module.JITFunction
    run, seen = kind.run, set()

    @functools.wraps(run)
    def watched(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        name = self.fn.__name__
        if name not in seen:
            seen.add(name)
            recorder.note_names([name])
        if not recorder.wants(name) or kwargs.get("warmup") or getattr(_thread, "_bench", 0):
            return run(self, *args, **kwargs)
        finish = None
        with recorder.forgiving(name):
            finish = _record(recorder, self, args, kwargs)
        result = run(self, *args, **kwargs)
        if finish:
            with recorder.forgiving(name):
                finish()
        return result

    kind.run = watched


def watch_tuner(module: ModuleType, _: Recorder) -> None:
    """The launches by which it times its configurations are not the program's."""

    def marking(name: str) -> None:
        method = getattr(module.Autotuner, name)

        @functools.wraps(method)
        def marked(*args: Any, **kwargs: Any) -> Any:
            depth = getattr(_thread, name, 0)
            setattr(_thread, name, depth + 1)
            try:
                return method(*args, **kwargs)
            finally:
                setattr(_thread, name, depth)

        setattr(module.Autotuner, name, marked)

    marking("run")
    marking("_bench")


def _record(
    recorder: Recorder, kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], None] | None:
    """Returns what to do after the launch, if it was saved."""
    if "torch" not in sys.modules:
        raise Unsupported("its arguments are not torch's tensors", "launch it with torch's")
    from . import tensors

    signature = inspect.signature(kernel.fn)
    options = {name: value for name, value in kwargs.items() if name not in signature.parameters}
    bound = signature.bind(*args, **{n: v for n, v in kwargs.items() if n not in options})
    bound.apply_defaults()
    given = dict(bound.arguments)
    if callable(kwargs["grid"]):  # the launch is given the result, so that it is called only once
        kwargs["grid"] = kwargs["grid"](given)
    grid = tuple(map(int, kwargs["grid"]))
    given.update((n, v) for n, v in options.items() if n not in ("grid", "warmup"))
    name = kernel.fn.__name__
    with recorder.tally(name) as tally, tensors.unobserved():
        found = list(_tensors_in(tuple(given.values())))
        size = tensors.size_of(found)
        outline = kernel.fn.__module__, grid, tuple(given), _outline(tuple(given.values()))
        kind = tally.count(outline, size) if all(map(tensors.is_real, found)) else None
        if not kind:
            return None
        tensors.check_readable(found)
        with tally.saving(kind) as folder:
            storages, source = tensors.Storages(found, whole=True), Source()
            call: dict[str, Any] = {"type": "Launched", "name": name, "grid": grid}
            call["kernel"] = source.bind(kernel, name)
            call["arguments"] = {n: source.argument(n, value) for n, value in given.items()}
            _refuse_addresses(source.tensors)
            stored = written_parameters(kernel)
            written = [n for n, (parameter, _) in source.tensors.items() if parameter in stored]
            call.update(
                tensors={n: storages.operand(t) for n, (_, t) in source.tensors.items()},
                written=written,
                accelerated=any(not tensor.is_cpu for tensor in found),
                imports=source.imports,
                definitions=source.definitions,
                notes=source.notes + [_TUNED] * bool(getattr(_thread, "run", 0)),
            )
            storages.save(folder)
            describe(folder, size, call)

    def finish() -> None:
        """Its source may hide a write. The bytes alone would miss one that changed nothing."""
        with recorder.tally(name), tensors.unobserved():
            numbers = {n: storages.number_of(t) for n, (_, t) in source.tensors.items()}
            unknown = set(numbers.values()) - {numbers[each] for each in written}
            changed = {n for n in unknown if n is not None and storages.has_changed(n)}
            if changed and folder.exists():
                call["written"] = [n for n in numbers if n in written or numbers[n] in changed]
                describe(folder, size, call)

    return finish


def _refuse_addresses(found: dict[str, tuple[str, Any]]) -> None:
    for parameter, tensor in found.values():
        if str(tensor.dtype).endswith("int64") and 0 < tensor.numel() <= _LONGEST_TABLE:
            values = tensor.reshape(-1).tolist()
            if all(_LEAST_ADDRESS <= value < _MOST_ADDRESS and value % 4 == 0 for value in values):
                raise Unsupported(
                    f"{parameter} holds addresses, which mean nothing in another process",
                    "write a problem file by hand, which makes that table from its tensors",
                )


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, sys.modules["torch"].Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _tensors_in(item)
    elif type(value).__name__ in ("TensorDescriptor", "TensorWrapper"):
        yield from _tensors_in(value.base)


def _outline(value: Any) -> Hashable:
    from . import tensors

    if isinstance(value, sys.modules["torch"].Tensor):
        return tensors.outline(value)
    if isinstance(value, (list, tuple)):
        return tuple(map(_outline, value))
    if type(value).__name__ in ("TensorDescriptor", "TensorWrapper"):
        return _outline([item for name, item in vars(value).items() if name != "data"])
    return str(value.fn.__qualname__) if is_jitted(value) else repr(value)
