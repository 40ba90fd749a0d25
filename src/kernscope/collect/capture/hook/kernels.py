"""Seeing the launches of a Triton kernel, below its tuner and its heuristics."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any

from .kernel_accesses import accessed_parameters
from .kernel_source import Source, is_jitted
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
    keywords = {name: value for name, value in kwargs.items() if name not in ("grid", "warmup")}
    options = {
        name: keywords.pop(name) for name in list(keywords) if name not in signature.parameters
    }
    bound = signature.bind(*args, **keywords)
    bound.apply_defaults()
    given = dict(bound.arguments)
    if callable(kwargs["grid"]):  # the launch is given the result, so that it is called only once
        kwargs["grid"] = kwargs["grid"](given)
    grid = tuple(map(int, kwargs["grid"]))
    given.update(options)
    name = kernel.fn.__name__
    with tensors.unobserved(), recorder.tally(name) as tally:
        found = list(tensors.found_in(tuple(given.values())))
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
            stored, loaded = accessed_parameters(kernel)
            named = {n: tensor for n, (_, tensor) in source.tensors.items()}
            written = [n for n, (parameter, _) in source.tensors.items() if parameter in stored]
            stale = {n: "unread" for n in written if source.tensors[n][0] not in loaded}
            call.update(
                tensors={n: storages.operand(t, stale.get(n)) for n, t in named.items()},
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
        with tensors.unobserved(), recorder.tally(name):
            known = {storages.number_of(named[n]) for n in written}
            for n in (n for n in named if n not in stale):
                if n in written and not storages.has_changed(named[n]):
                    call["tensors"][n] = storages.operand(named[n], "unchanged")
                elif storages.number_of(named[n]) not in known and storages.has_changed(named[n]):
                    written.append(n)
            if folder.exists():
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


def _outline(value: Any) -> Hashable:
    from . import tensors

    if isinstance(value, sys.modules["torch"].Tensor):
        return tensors.outline(value)
    if isinstance(value, (list, tuple)):
        return tuple(map(_outline, value))
    if type(value).__name__ in tensors.HOLDERS:
        return _outline([item for name, item in vars(value).items() if name != "data"])
    return str(value.fn.__qualname__) if is_jitted(value) else repr(value)
