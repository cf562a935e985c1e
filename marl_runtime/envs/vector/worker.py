"""The program of a worker process: one `Shard`, pointed at shared memory and driven over a socket."""

import mmap
import pickle
import selectors
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from marl_runtime.envs.contract import EnvSpec
from marl_runtime.envs.faults import ENV_FAILURES, env_failure
from marl_runtime.envs.vector.arrays import EnvArrays
from marl_runtime.envs.vector.probe import discard, probe, probing
from marl_runtime.envs.vector.shard import Shard
from marl_runtime.envs.vector.shared_memory import map_file
from marl_runtime.envs.vector.waiting import Selector, ready_soon
from marl_runtime.errors import EnvError, MarlError
from marl_runtime.processes import die, die_with
from marl_runtime.references.holding import adopt_code
from marl_runtime.signals import take_stops


class Worker:
    """The commands that come before there is a shard. The rest are the shard's own methods."""

    def __init__(self) -> None:
        self._memory: mmap.mmap
        self._factory: Callable[[], Any]
        self.shard: Shard | None = None

    def load(self, users_code: Any, pickled_factory: bytes) -> str | None:
        """Take the factory. Returns the name of a module that it needs and that cannot be imported here."""
        adopt_code(users_code)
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

    def attach(self, path: str) -> None:
        self._memory = map_file(path)

    def build(self, spec: EnvSpec, num_envs: int, indices: range) -> None:
        storage = EnvArrays(spec, num_envs, self._memory)
        self.shard = Shard(self._factory, spec, storage, indices)


def serve(connection: Connection, parent_id: int) -> None:
    # A trainer that is told to stop still needs its envs, to save a checkpoint. Only SIG_IGN is passed on to
    # the processes that an env starts: a warning must spare them too, and the env must be able to end them.
    take_stops(on_stop=lambda *_: None, on_warning=signal.SIG_IGN)
    die_with(parent_id)
    worker, selector = Worker(), Selector()
    selector.register(connection, selectors.EVENT_READ)
    try:
        while True:
            connection.send_bytes(_answer(worker, connection.recv_bytes()))
            ready_soon(selector)
    except (EOFError, OSError):
        if worker.shard:
            worker.shard.close()
    sys.stdout.flush()
    sys.stderr.flush()
    die()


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
