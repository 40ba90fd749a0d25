"""Workers on a Ray cluster. A task brings kernscope and its files, and takes results back."""

import contextlib
import logging
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import ray
from msgspec import structs
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kernscope.hardware import devices
from kernscope.model.environment import Environment
from kernscope.model.errors import MachineError
from kernscope.model.settings import NOTICE
from kernscope.process import children
from kernscope.process.files import whole
from kernscope.remote import kit, messages, nodes, parcels, probe, relay
from kernscope.remote.crew import Crew, Ending, LostError
from kernscope.remote.luggage import TOO_LARGE, Luggage, Selection, to_send
from kernscope.remote.messages import Request
from kernscope.remote.nodes import Node, Wish

_log = logging.getLogger(__name__)

_TICK_SECONDS, _CONNECT_SECONDS = 0.5, 10
_START = "start one with `ray start --head`, or name it with --ray-address"
# How long tasks wait for a node to come back, or to be added, once none is left that fits them.
_NO_NODE_SECONDS = 300


class _Started(NamedTuple):
    number: int
    workspace: str | None


class Cluster(Crew):
    """It is connected once entered, and takes tasks once it is told what they `need`."""

    def __init__(self, environment: Environment) -> None:
        super().__init__()
        self._environment, self._config = environment, environment.ray
        self._running: dict[Any, _Started] = {}
        self._folders: dict[Path, tuple[Selection, Any]] = {}
        self._last_fit = time.monotonic()

    def __enter__(self) -> "Cluster":
        self.enter_context(_connected(self._config.address))
        self.callback(self.interrupt)
        return self

    def nodes(self) -> list[Node]:
        return [
            Node(node["NodeID"], node["Resources"])
            for node in ray.nodes()  # type: ignore[no-untyped-call]
            if node["Alive"]
        ]

    def need(
        self, wish: Wish, packages: Sequence[str] = (), unless_seen: Sequence[Path] = ()
    ) -> None:
        """`unless_seen` are files that are not sent if every node has them, as on a shared disk."""
        known = self.nodes()
        self.reserved = nodes.reservation(known, wish, self._config)
        self._is_on_cpu = not (wish.device and nodes.accelerator_of(known, wish.device))
        fitting = [node for node in known if node.room_for(self.reserved)]
        room = sum(node.room_for(self.reserved) for node in fitting)
        self.size = self._environment.workers or room
        free = Node("", ray.available_resources())
        if not free.room_for(self.reserved):
            _log.log(NOTICE, "the Ray cluster is busy, so the job waits for its turn")
        needed = [*kit.CORE, *packages]
        systems = self._systems(fitting, needed, unless_seen)
        lacking = {name for system in systems for name in system.lacks(needed)}
        folder = kit.made_for(systems[0], sorted(lacking))
        self._kit = ray.put(parcels.pack(filter(Path.is_file, folder.rglob("*")), folder))
        self.seen = set(unless_seen if all(system.sees_files for system in systems) else ())

    def start(self, number: int, request: Request, luggage: Luggage) -> None:
        shared = [Path(text).expanduser() for text in [self._config.shared_storage] if text]
        staying = luggage.staying | {*map(whole, shared), *map(Path.resolve, shared)}

        def travels(path: Path) -> bool:
            return path not in self.seen and staying.isdisjoint([path, *path.parents])

        paths = sorted(filter(travels, luggage.working | luggage.others))
        sent = [self._parcel(path, staying) for path in paths]
        own = request.workspace
        workspace = own.path if own and travels(own.folder) else None
        if workspace:  # it may hold the inputs
            sent.append(parcels.pack(Path(workspace).glob("*.pth")))
        # A GPU that Ray does not know of is reserved for nobody.
        hidden = devices.selecting("cpu", devices.cpu()) if self._is_on_cpu else {}
        request = structs.replace(
            request,
            env={**hidden, **self._config.variables, **request.env},
            turns="",
            place=self._environment.place,
            sent=tuple(map(str, paths)),
            returned=workspace,
            staying=tuple(map(str, staying)),
        )
        resources = dict(self.reserved)
        task = self._remote(
            relay.relay,
            num_cpus=resources.pop("CPU"),
            num_gpus=resources.pop("GPU", 0),
            resources=resources,
            scheduling_strategy="SPREAD",
        )
        flags = children.booting("remote.agent", is_kit=True)
        reference = task.remote(flags, messages.framed(request), workspace, self._kit, *sent)
        self._running[reference] = _Started(number, workspace)

    def wait(self) -> list[Ending]:
        ready, _ = ray.wait(list(self._running), timeout=_TICK_SECONDS)
        if ready or any(node.room_for(self.reserved) for node in self.nodes()):
            self._last_fit = time.monotonic()
        elif time.monotonic() - self._last_fit > _NO_NODE_SECONDS:
            raise MachineError("the Ray cluster has lost every node that fits the job")
        endings = [self._ending(reference, self._running[reference]) for reference in ready]
        for reference in ready:  # only now, so that Ctrl-C during a download loses nothing
            del self._running[reference]
        return endings

    def folders_of(self, luggage: Luggage) -> dict[Path, Selection]:
        own = luggage.working | luggage.others
        # A file that a command names is sent even from a folder that is not.
        reached = {folder for path in own for folder in (path, *path.parents)}
        return {
            path: selection._replace(left=[each for each in selection.left if each not in reached])
            for path, (selection, _) in self._folders.items()
            if path in own
        }

    def interrupt(self) -> None:
        for reference in self._running:
            ray.cancel(reference)

    def _ending(self, reference: Any, started: _Started) -> Ending:
        try:
            replies, said, status, made = ray.get(reference)
        except ray.exceptions.RayError as error:
            _log.debug("%s", error)
            return started.number, LostError(f"its Ray worker was lost ({type(error).__name__})")
        answer = self.heard(messages.Replies().add(replies))
        if not answer:
            how = f"{children.describe_exit(status, 0)} ({children.telling_line(said)})"
            return started.number, LostError(f"its worker {how.removesuffix(' ()')}")
        if started.workspace:
            parcels.unpack(made, Path(started.workspace))
        return started.number, answer

    def _parcel(self, path: Path, staying: Collection[Path]) -> Any:
        """A folder is put in Ray's store once for all tasks. A file may be a large trace."""
        if not path.is_dir():
            return ray.put(parcels.pack([path]))
        if path not in self._folders:
            selection = to_send(path, staying)
            if selection.is_large:
                _log.warning("%s", TOO_LARGE.format(path))
            self._folders[path] = selection, ray.put(parcels.pack(selection.sent))
        return self._folders[path][1]

    def _remote(self, function: Any, **options: Any) -> Any:
        if packages := self._config.pip_packages:
            options["runtime_env"] = {"pip": list(packages)}
        return ray.remote(function).options(max_retries=0, **options)

    def _systems(
        self, fitting: Sequence[Node], packages: Sequence[str], files: Sequence[Path]
    ) -> list[kit.System]:
        _log.info("looking at the cluster's nodes")
        stamps = {str(path): probe.stamp(str(path)) for path in files}
        asked = [
            self._remote(
                probe.facts,
                num_cpus=0,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False),
            ).remote(kit.modules_of(packages), stamps)
            for node in fitting
        ]
        systems, fault = [], ""
        for reference in asked:
            try:
                systems.append(msgspec.convert(ray.get(reference), kit.System))
            except ray.exceptions.RayError as error:
                fault = children.telling_line(str(error))
        if not systems:
            raise MachineError(f"no node of the Ray cluster can run a task ({fault})")
        return systems


@contextlib.contextmanager
def _connected(address: str) -> Iterator[None]:
    """A connection that the caller has made is used, and is left open."""
    for module in (parcels, probe, relay):
        ray.cloudpickle.register_pickle_by_value(module)  # type: ignore[no-untyped-call]
    if ray.is_initialized():
        yield
        return
    _check_reachable(address)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Ray raises most kinds here, and its client others
        why = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise MachineError(
            f"no Ray cluster can be joined at '{address}' ({why}); mend that, or {_START}"
        ) from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)
    # Ray prints its news of lost workers, and standard output is for the result alone.
    with contextlib.redirect_stdout(sys.stderr):
        try:
            yield
        finally:
            ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        if host and port.isdecimal():
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise MachineError(f"no Ray cluster answers at {address} ({error}); {_START}") from None
