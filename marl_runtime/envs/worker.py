"""The program of a worker process: one `Shard`, pointed at shared memory and driven over a socket."""

import fcntl
import mmap
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from marl_runtime.envs.contract import EnvSpec
from marl_runtime.envs.faults import ENV_FAILURES, env_failure
from marl_runtime.envs.probe import discard, probe, probing
from marl_runtime.envs.shard import Shard
from marl_runtime.envs.storage import Storage
from marl_runtime.errors import EnvError, MarlError

_PARENT_CHECK_SECONDS = 0.25


class Worker:
    """The commands that come before there is a shard. The rest are the shard's own methods."""

    def __init__(self, memory_file: int) -> None:
        self._memory_file = memory_file
        self._factory: Callable[[], Any]
        self.shard: Shard | None = None

    def load(self, pickled_factory: bytes) -> str | None:
        """Take the factory. Returns the name of a module that it needs and that cannot be imported here."""
        try:
            self._factory = pickle.loads(pickled_factory)
        except ModuleNotFoundError as error:
            return error.name
        return None

    def describe(self, name: str) -> EnvSpec:
        with probing(name, "building it"):
            env = self._factory()
        try:
            return probe(env, name)
        finally:
            discard(env)

    def build(self, spec: EnvSpec, num_envs: int, indices: range) -> None:
        storage = Storage(spec, num_envs, mmap.mmap(self._memory_file, 0))
        self.shard = Shard(self._factory, spec, storage, indices)


def serve(socket: int, memory_file: int, parent: int) -> None:
    # A trainer that is told to stop still needs its envs, to save a checkpoint. A handler, unlike
    # SIG_IGN, is not passed on to processes that an env starts.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    _die_with(parent)
    os.set_inheritable(socket, False)
    os.set_inheritable(memory_file, False)
    connection, worker = Connection(socket), Worker(memory_file)
    try:
        while True:
            connection.send_bytes(_answer(worker, connection.recv_bytes()))
    except (EOFError, OSError):
        if worker.shard:
            worker.shard.close()
    # Threads that an env left running must not keep the process alive.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def _answer(worker: Worker, request: bytes) -> bytes:
    """A pickled result, or a pickled error of ours: an env's own exception may not survive pickling."""
    method = "a request"
    try:
        method, args = pickle.loads(request)
        result = getattr(worker.shard or worker, method)(*args)
    except MarlError as error:
        return pickle.dumps(error)
    except ENV_FAILURES as error:
        return pickle.dumps(env_failure("A worker", method, error))
    try:
        return cloudpickle.dumps(result) if result else pickle.dumps(result)
    except Exception as error:
        if method in ("reset", "step"):
            return cloudpickle.dumps(_sendable(result))
        return pickle.dumps(EnvError(f"The result of {method} cannot be sent from a worker: {error}."))


def _sendable(value: Any) -> Any:
    """Infos, with the text of each value that cannot leave this process in its place."""
    if isinstance(value, dict):
        return {key: _sendable(inner) for key, inner in value.items()}
    try:
        cloudpickle.dumps(value)
    except Exception:
        return repr(value)
    return value


def _die_with(parent: int) -> None:
    """End this process when the parent ends, whatever an env is doing at that moment.

    The parent holds the other end of stdin. When that closes, Linux kills with SIGIO, which works even
    while C code holds the interpreter. The thread covers other systems, and forks that hold the pipe.
    """
    fcntl.fcntl(0, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC | os.O_NONBLOCK)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_CHECK_SECONDS)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
