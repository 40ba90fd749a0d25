"""`--gui`: pages over HTTP, made when they are asked for.

No request names a file. Its path is looked up among the runs, and all that is sent is a page.
"""

import contextlib
import queue
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import unquote

from kernscope.api import pages
from kernscope.api.loopback import in_url, is_loopback
from kernscope.formats import run_listing, whole_results
from kernscope.model.errors import KernscopeError, MachineError, UsageError
from kernscope.present.pages import html, runs
from kernscope.present.pages.blocks import Document

Answer = tuple[HTTPStatus, str]
Site = Callable[[str], Answer]

_KEPT_PAGES, _IDLE_SECONDS, _TICK_SECONDS = 8, 30, 0.1
_NOT_FOUND: Answer = HTTPStatus.NOT_FOUND, "There is no such page."


def one_page(page: str) -> Site:
    return lambda route: (HTTPStatus.OK, page) if route == "/" else _NOT_FOUND


def lists_runs(path: Path) -> bool:
    """Whether it is a folder of results, and not one result."""
    return path.is_dir() and run_listing.runs_in(path).keys() not in (set(), {"."})


class Runs:
    """A folder is looked through for each request, so new runs show up."""

    def __init__(self, folder: Path, page_of: Callable[[Path], str]) -> None:
        self._folder, self._page_of = folder.resolve(), page_of
        self._pages: dict[run_listing.Run, str] = {}
        self._said: dict[run_listing.Run, Document] = {}

    def __call__(self, route: str) -> Answer:
        if route != "/" and not route.startswith(runs.ROUTE):
            return _NOT_FOUND
        found = run_listing.runs_in(self._folder)
        found.pop(".", None)
        if route == "/":
            said = {name: self._opening(name, run) for name, run in found.items() if run.report}
            return HTTPStatus.OK, html.page_of(runs.of_runs(self._folder, found, said))
        name = unquote(route.removeprefix(runs.ROUTE), errors="surrogateescape")
        if not (run := found.get(name)):
            return _NOT_FOUND
        if run not in self._pages:
            try:
                self._pages[run] = self._page_of(run.path)
            except (KernscopeError, OSError) as error:
                page = html.page_of(runs.of_error(name, str(error)))
                return HTTPStatus.UNPROCESSABLE_ENTITY, page
            self._pages = dict(list(self._pages.items())[-_KEPT_PAGES:])
        return HTTPStatus.OK, self._pages[run]

    def _opening(self, name: str, run: run_listing.Run) -> Document:
        if run not in self._said:
            try:
                result = whole_results.read(run.report or run.path)
                found = pages.document_of(result) if result else runs.of_error(name, "")
            except (KernscopeError, OSError) as error:
                found = runs.of_error(name, str(error))
            found.sections = found.digest = ()
            self._said[run] = found
        return self._said[run]


class Server(socketserver.ThreadingTCPServer):
    """Its threads only talk. Pages are made by the caller's, which can fork and be interrupted."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.asked: queue.SimpleQueue[tuple[str, Future[Answer]]] = queue.SimpleQueue()
        super().__init__((host, port), _Handler)
        host, port = str(self.server_address[0]), self.server_address[1]
        self.is_local = is_loopback(host)
        self.url = f"http://{in_url(host)}:{port}/"

    def answer_for_ever(self, site: Site) -> None:
        threading.Thread(target=self.serve_forever, args=[_TICK_SECONDS], daemon=True).start()
        try:
            while True:
                try:  # Ctrl-C may land on another thread, and is only raised once this one wakes
                    route, answer = self.asked.get(timeout=_TICK_SECONDS)
                except queue.Empty:
                    continue
                try:
                    answer.set_result(site(route))
                except Exception as error:  # one page's fault must not end the others
                    said = f"kernscope: internal error: {error!r}"
                    answer.set_result((HTTPStatus.INTERNAL_SERVER_ERROR, said))
        finally:
            self.shutdown()

    def handle_error(self, request: object, client_address: object) -> None:
        """A browser may hang up at any time."""


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = _IDLE_SECONDS
    server_version, sys_version = "kernscope", ""

    def do_GET(self) -> None:
        self.wfile.write(self._begin())

    def do_HEAD(self) -> None:
        self._begin()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _begin(self) -> bytes:
        status, words = self._answer()
        body = words.encode(errors="replace")
        kind = "text/html" if words.startswith("<!doctype") else "text/plain"
        self.send_response(status)
        for name, value in (
            ("Content-Type", f"{kind}; charset=utf-8"),
            ("Content-Length", str(len(body))),
            ("Cache-Control", "no-store"),
            ("X-Content-Type-Options", "nosniff"),
            ("Content-Security-Policy", "frame-ancestors 'self'"),
        ):
            self.send_header(name, value)
        self.end_headers()
        return body

    def _answer(self) -> Answer:
        # A site whose name resolves to this machine could otherwise read the pages.
        host = self.headers.get("Host", "localhost").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if self.server.is_local and not is_loopback(name):
            return HTTPStatus.FORBIDDEN, "Ask for localhost, or start kernscope with --host."
        answer: Future[Answer] = Future()
        self.server.asked.put((self.path.partition("?")[0], answer))
        return answer.result()


@contextlib.contextmanager
def listening(host: str, port: int) -> Iterator[Server]:
    """Port 0 is any free one."""
    if not 0 <= port < 2**16:
        raise UsageError(f"--gui: {port} is no port; give one up to 65535, or 0 for any free one")
    try:
        server = Server(host, port)
    except (socket.gaierror, TypeError, UnicodeError):
        raise UsageError(f"--host: '{host}' is no address; give one such as 0.0.0.0") from None
    except OSError as error:
        raise MachineError(
            f"cannot listen on {host}, port {port}: {error.strerror}; "
            "give --gui another port, or 0 for any free one"
        ) from None
    with server:
        yield server
