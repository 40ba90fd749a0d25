"""Streamable HTTP, for this user on this machine. The tools run commands, so nobody else may call.

The socket keeps out other machines, the SDK's checks of Host and Origin keep out web pages, and
the kernel's table of connections keeps out other users.
"""

import contextlib
import ipaddress
import os
import re
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from kernscope.api.loopback import in_url, is_loopback
from kernscope.model.errors import MachineError, UsageError

Address = tuple[str, int]

_ENDED = "kernscope.ended"
_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ESTABLISHED = "01"
# A row can be missed while the table changes.
_READINGS = 3


class Endpoint:
    """It listens from the moment that it is made. Port 0 is any free one."""

    def __init__(self, host: str, port: int, path: str) -> None:
        if not is_loopback(host):
            raise UsageError(
                f"--host: '{host}' is not a loopback address, and the tools run commands; use "
                "127.0.0.1, and reach it from another machine with `ssh -L`"
            )
        if not 0 <= port < 2**16:
            raise UsageError(f"--port: {port} is no port; give one up to 65535, or 0 for any")
        if not re.fullmatch(r"/[\w./~-]*", path, re.ASCII):
            raise UsageError(f"--path: '{path}' is no path of a URL; give one such as /mcp")
        host = "127.0.0.1" if host == "localhost" else host
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise MachineError(
                f"cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}; "
                "give another --port, or 0 for any free one"
            ) from None
        host, port = self._socket.getsockname()[:2]
        self._host, self._path = in_url(host), path
        self._origin = f"http://{self._host}:{port}"
        self.url = self._origin + path

    async def __call__(self, server: Server[Any]) -> None:
        names = (self._host, "localhost", "127.0.0.1", "[::1]")
        security = TransportSecuritySettings(
            enable_dns_rebinding_protection=True,
            allowed_hosts=[*names, *(f"{name}:*" for name in names)],  # a tunnel has its own port
            allowed_origins=[self._origin],  # a page on another port may be another user's
        )
        app = server.streamable_http_app(
            streamable_http_path=self._path, transport_security=security
        )
        # With proxy headers, a caller could name a connection that is not its own.
        config = uvicorn.Config(_guarded(app), log_level="warning", proxy_headers=False, ws="none")
        await _Uvicorn(config).serve([self._socket])


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """It would wait for the calls to end, and they are to be interrupted."""
        yield


def has_hung_up(request: Any) -> bool:
    """Whether no answer can reach the caller. The SDK cancels then only in the newer protocol."""
    return request is not None and request.scope[_ENDED].done


class _Ending:
    done = False


def _guarded(app: ASGIApp) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        client = scope.get("client")
        if scope["type"] != "lifespan" and not (
            client and owner_of(client, scope["server"]) == os.geteuid()
        ):
            refusal = PlainTextResponse("Only the user who started this server may call it.", 403)
            return await refusal(scope, receive, send)
        ending = scope[_ENDED] = _Ending()
        try:
            return await app(scope, receive, send)
        finally:
            ending.done = True

    return guard


def owner_of(client: Address, server: Address) -> int | None:
    """The user at the client's end. A closed socket reads as root's, so it counts as none."""
    ports = [f":{port:04X}" for _, port in (client, server)]
    for table in _TABLES * _READINGS:
        with contextlib.suppress(OSError):
            for line in table.read_text().splitlines():
                if all(port in line for port in ports):
                    _, near, far, state, _, _, _, user, _, inode, *_ = line.split()
                    ends = [_address(near), _address(far)]
                    if ends == [_plain(*client), _plain(*server)] and state == _ESTABLISHED:
                        return int(user) if int(inode) else None
    return None


def _address(text: str) -> Address:
    """The table has each 32 bits of an address as a number, in the machine's byte order."""
    digits, port = text.split(":")
    packed = b"".join(struct.pack("=I", int(word, 16)) for word in re.findall(".{8}", digits))
    return _plain(packed, int(port, 16))


def _plain(host: str | bytes, port: int) -> Address:
    address = ipaddress.ip_address(host)
    return str(getattr(address, "ipv4_mapped", None) or address), port
