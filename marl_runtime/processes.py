"""A function of ours in a Python process of its own, with a connection to it, on any system.

Unlike with `multiprocessing`, the child never imports the caller's main module, or torch with it. It inherits
no descriptor but its standard streams, as Windows requires: it reads an address and a secret from stdin, and
calls back.
"""

import os
import pickle
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any

import psutil

from marl_runtime.signals import stops_held

_PROGRAM = (
    "import pickle, sys; sys.path[:], *setup = pickle.load(sys.stdin.buffer); "
    "from marl_runtime.processes import _call_back; _call_back(*setup)"
)
# On Linux a socket with no file, which is also the faster. The system picks the name, or the port.
_ADDRESS: Any = "" if sys.platform == "linux" else ("127.0.0.1", 0)
_LIVENESS_SECONDS = 0.25
_SECONDS_TO_GIVE_SECRET = 10.0


class Child:
    """Runs `function(connection, *arguments)`, which must begin with `signals.take_stops`."""

    def __init__(self, function: str, *arguments: Any, environment: Mapping[str, str], apart: bool) -> None:
        """`function` is `module:name`. A child that is `apart` has a process group of its own."""
        self._apart, self._secret = apart, secrets.token_bytes(32)
        self._connection: Connection | None = None
        self._listener = _socket_for(_ADDRESS)
        self._listener.bind(_ADDRESS)
        self._listener.listen()
        self._listener.settimeout(_LIVENESS_SECONDS)
        with stops_held():
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM],
                stdin=subprocess.PIPE,
                env=environment,
                start_new_session=apart,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0) if apart else 0,
            )
        assert self.process.stdin is not None
        setup = list(map(str, sys.path)), self._listener.getsockname(), self._secret, function, arguments
        with suppress(OSError):  # It has died already, which `connection` reports.
            pickle.dump(setup, self.process.stdin)
            self.process.stdin.flush()

    @property
    def connection(self) -> Connection:
        """The first use waits for the child to start, and raises EOFError if it dies instead."""
        while self._connection is None:
            has_ended = self.process.poll() is not None
            with suppress(TimeoutError, ConnectionError), self._listener.accept()[0] as caller:
                caller.settimeout(_SECONDS_TO_GIVE_SECRET)
                # Any user of the machine can call, and what comes after the secret is unpickled.
                if secrets.compare_digest(caller.recv(len(self._secret)), self._secret):
                    self._connection = _as_connection(caller)
                    self._listener.close()
            if has_ended and self._connection is None:
                raise EOFError
        return self._connection

    def hang_up(self) -> None:
        self._listener.close()
        if self._connection is not None:
            self._connection.close()

    def kill(self) -> None:
        """End it at once, with whatever it has started."""
        if self._apart or self.process.poll() is None:
            _kill_family(self.process.pid, self._apart)

    def wait(self) -> None:
        self.process.communicate()


def ending(code: int) -> str:
    """What an exit code says, after the word "It"."""
    if code >= 0:
        return f"exited with code {code}"
    hint = ", as happens when memory runs out" * (code == -signal.SIGKILL)
    return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"


def die() -> None:
    """In a child that is apart: end it now, with its threads and the processes that it has started."""
    _kill_family(os.getpid(), leads_group=True)


def die_with(parent_id: int) -> None:
    """In a child that is apart: `die` when the parent ends, whatever this process is doing then.

    The parent holds the other end of stdin. When that closes, Linux kills with SIGIO, which works even
    while C code holds the interpreter. The thread covers other systems, and forks that hold the pipe.
    """
    with suppress(ImportError):
        import fcntl

        fcntl.fcntl(0, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC | os.O_NONBLOCK)

    def watch() -> None:
        # Not `getppid`, which on Windows never changes, and in a venv there names a go-between.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_LIVENESS_SECONDS)
        die()

    threading.Thread(target=watch, daemon=True).start()


def _kill_family(process_id: int, leads_group: bool) -> None:
    with suppress(ProcessLookupError, PermissionError, psutil.Error):
        if leads_group and hasattr(os, "killpg"):
            os.killpg(process_id, signal.SIGKILL)
            return
        head = psutil.Process(process_id)
        for member in (*head.children(recursive=True), head):
            with suppress(psutil.Error):
                member.kill()


def _call_back(address: Any, secret: bytes, function: str, arguments: tuple[Any, ...]) -> None:
    try:
        caller = _socket_for(address)
        caller.connect(address)
        caller.sendall(secret)
    except ConnectionError:
        return  # The parent no longer needs this process.
    resolve_name(function)(_as_connection(caller), *arguments)


def _socket_for(address: Any) -> socket.socket:
    return socket.socket(socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX)


def _as_connection(connected: socket.socket) -> Connection:
    connected.setblocking(True)
    if connected.family == socket.AF_INET:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(connected.detach())
