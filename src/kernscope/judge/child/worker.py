"""A worker: it runs one kernel on the inputs that it is handed, and returns data, no verdict."""

import gc
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernscope.collect.base import CallRecorder
from kernscope.judge import messages
from kernscope.judge.child import loading, outputs, placement, weights
from kernscope.judge.child.calling import Arguments, Caller
from kernscope.judge.child.exchange import Exchange, same_bytes, unpack
from kernscope.judge.child.runtime import Runtime
from kernscope.judge.messages import Message

_TICK_SECONDS = 0.05
_CPU_BLOCK_SECONDS = 0.01


class Worker:
    def __init__(self, runtime: Runtime, start: messages.Start, tick: Callable[[], None]) -> None:
        self._runtime = runtime
        self._tick = tick
        self._exchange = Exchange(start.exchange_fd, runtime)
        self._flush = runtime.cache_flush() if start.settings.cache == "cold" else lambda: None
        self._recorder: CallRecorder | None = None
        self._fallback = None
        if start.settings.perf:
            scratch = Path(tempfile.mkdtemp(dir=start.scratch))
            self._recorder, self._fallback = runtime.recorder(scratch, Path(start.keep_in))

    def handle(self, request: Message) -> Message:
        match request:
            case messages.Import():
                self._target = request.target
                self._imported, note = loading.callable_of(request.target)
                loading.refuse_borrowed(self._imported, request.target, request.baseline)
                return messages.Done(note)
            case messages.Build():
                return self._build(request.init)
            case messages.Adopt():
                return messages.Adopted(self._adopt(self._take(request.weights)))
            case messages.Call():
                called = self._call(request)
                if request.answer:  # so other kernels are waiting for the device's memory
                    self._runtime.release_memory()
                return called
        raise TypeError(f"a worker cannot {type(request).__name__}")

    def _take(self, parcel: messages.Parcel) -> Any:
        device = self._runtime.device
        slots, _ = self._exchange.open(parcel)
        return unpack(parcel.blob, [slot.to(device, copy=True) for slot in slots], device)

    def _construct(self) -> Any:
        return loading.construct(self._imported, self._init, self._runtime.device)

    def _build(self, init: messages.Parcel) -> messages.Built:
        self._init = self._take(init)
        self._caller = Caller(self._imported if self._target.name else self._construct())
        self._changes_inputs: bool | None = None
        gc.freeze()  # or collecting torch's own objects would land in some call's time
        if self._recorder is None:
            return messages.Built("host clock", _CPU_BLOCK_SECONDS, None)
        return messages.Built(self._recorder.method, self._recorder.block_seconds, self._fallback)

    def _adopt(self, given: dict[str, Tensor]) -> messages.Fit:
        if self._target.name:
            return "same"
        model = self._construct()  # anew, in case the first call cached a transform of its weights
        fit = weights.adopt(model, given)
        if fit == "adopted":
            self._caller = Caller(model)
        return fit

    def _call(self, request: messages.Call) -> messages.Called:
        device = self._runtime.device
        slots, room = self._exchange.open(request.inputs)
        spacers = placement.spacers(device) if request.settle else []
        pristine = [slot.to(device) for slot in slots]
        storages = [storage.clone() for storage in pristine]
        moved = False
        if request.settle:
            held = weights.held_by(self._caller.function)
            # On a GPU the weights stay, since a captured graph may hold their addresses.
            moved = not held if spacers else placement.renew_pages([*storages, *held])

        def arguments() -> Arguments:
            if self._changes_inputs is not False:
                for storage, original in zip(storages, pristine, strict=True):
                    storage.copy_(original)
            made: Arguments = unpack(request.inputs.blob, storages, device)
            return made

        recorder = self._recorder if request.record else None
        with torch.set_grad_enabled(arguments().needs_grad()):
            self._time(arguments, request.settle, None)
            if recorder:
                recorder.start(request.calls)
            began = time.perf_counter()
            times, returned = self._time(arguments, request.calls, recorder)
            seconds = time.perf_counter() - began
        self._runtime.synchronize()
        recording = recorder.stop() if recorder else None

        changed = not same_bytes(storages, pristine)
        unrestored = changed and self._changes_inputs is False
        self._changes_inputs = changed or bool(self._changes_inputs)
        if unrestored:  # it left earlier inputs alone, so these calls fed on one another
            return self._call(request)
        answer = None
        if request.answer:
            answer = messages.Answer(outputs.write(outputs.flatten(returned), room), changed)
            for slot, storage in zip(slots, storages if changed else [], strict=False):
                slot.copy_(storage)
            self._runtime.synchronize()
        return messages.Called(times, seconds, recording, answer, moved)

    def _time(
        self, arguments: Callable[[], Arguments], calls: int, recorder: CallRecorder | None
    ) -> tuple[list[int], Any]:
        """Each call's time from an idle device to an idle device, and the last result."""
        caller, synchronize, clock = self._caller, self._runtime.synchronize, time.perf_counter_ns
        times, returned, ticked = [], None, time.monotonic()
        for _ in range(calls):
            returned = None  # freeing the last result is no part of this call
            given = arguments()
            self._flush()
            if recorder:
                recorder.enter()
            synchronize()
            returned = caller(given)
            synchronize()
            times.append(max(clock() - caller.started_ns, 1))
            if recorder:
                recorder.leave()
            if time.monotonic() - ticked > _TICK_SECONDS:
                self._tick()
                ticked = time.monotonic()
        return times, returned
