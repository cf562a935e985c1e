"""One writer for a folder, with no lock left standing by a process that was killed."""

import errno
import json
import os
import secrets
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from marl_runtime.errors import RunError

LOCK = ".lock"
"""The name of every lock file begins with this."""
_SECONDS_PER_RENEWAL, _LEASE_SECONDS = 5.0, 45.0
_UNSUPPORTED = (errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOLCK, errno.EINVAL)


@contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """Raises a RunError that begins with `refusal` while another process has the folder."""
    with ExitStack() as held:
        try:
            if not _flock(folder, held):
                _lease(folder, held, refusal)
        except BlockingIOError:
            raise RunError(refusal) from None
        except OSError as error:
            raise RunError(f"Cannot write {folder}: {error.strerror or error}.") from error
        yield


def _flock(folder: Path, held: ExitStack) -> bool:
    """The system's lock, which ends with its process. False on Windows, and on mounts that have none."""
    if sys.platform == "win32":
        return False
    import fcntl

    path = folder / LOCK
    while True:
        file = held.enter_context(path.open("ab"))
        try:
            fcntl.flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            path.unlink(missing_ok=True)
            return False
        with suppress(FileNotFoundError):  # The last holder may have removed the file since it was opened.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                held.callback(path.unlink, missing_ok=True)
                return True


def _lease(folder: Path, held: ExitStack, refusal: str) -> None:
    """Each contender writes a file and then looks for others', so two can both yield but never both win."""
    own = folder / f"{LOCK}-{secrets.token_hex(8)}"
    held.callback(own.unlink, missing_ok=True)
    own.write_text(json.dumps([socket.gethostname(), os.getpid(), psutil.Process().create_time()]))
    for other in set(folder.glob(f"{LOCK}-*")) - {own}:
        with suppress(FileNotFoundError):
            # The age is by the file server's clock, which the nodes' need not agree with.
            if holder := _holder(other, own.stat().st_mtime - other.stat().st_mtime):
                raise RunError(f"{refusal} {holder} If that is wrong, delete {other}.")
            other.unlink()
    released = threading.Event()
    threading.Thread(target=_renew, args=(own, released), daemon=True).start()
    held.callback(released.set)


def _holder(lease: Path, age: float) -> str:
    """A sentence on who has the lease; empty if it is stale."""
    host, pid, began = "another machine", 0, 0.0
    with suppress(ValueError, TypeError):  # It may be half written.
        host, pid, began = json.loads(lease.read_bytes())
    if host == socket.gethostname():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if abs(process.create_time() - began) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return f"It is process {pid} of this machine."
        return ""
    if age > _LEASE_SECONDS:
        return ""
    return (
        f"It is process {pid} on {host}. If that was killed, its lock ends in {_LEASE_SECONDS - age:.0f} s."
    )


def _renew(lease: Path, released: threading.Event) -> None:
    while not released.wait(_SECONDS_PER_RENEWAL):
        with suppress(OSError):
            os.utime(lease)
