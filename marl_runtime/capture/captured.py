"""Decides when a function is run by Python, and when by a recording of it."""

import logging
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from marl_runtime.capture.layouts import flatten, unflatten
from marl_runtime.capture.program import Program, Tape
from marl_runtime.capture.purity import Guards, Inspection
from marl_runtime.capture.race import Race
from marl_runtime.capture.recording import NotCapturable, Recorder, active, collecting_told, is_unwatched

Result = TypeVar("Result")

FIRST_CALLS = 40
"""Calls of one kind before it is worth recording. After the free attempts, each waits twice as long."""
_FREE_ATTEMPTS = 12
_SECONDS_PER_CALL = 0.005  # A longer call counts as several.
_MOST_KINDS = 1000
_MOST_BYTES = 2**29
_LEAST_SECONDS_FOR_THREADS = 500e-6
_ONE_AT_A_TIME = threading.Lock()


def _fresh(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Rounding may depend on how a tensor lies in memory, so Python gets them as a recording does."""
    return [x.clone(memory_format=torch.contiguous_format) for x in tensors]


def _as_bytes(tensors: Sequence[Tensor]) -> list[bytes]:
    return [x.detach().numpy().tobytes() for x in tensors]


class _Recording:
    """A tape and its programs: one for each thread that calls at once, or else one with several lanes too."""

    def __init__(self, tape: Tape, layout: Hashable, guards: Guards, threads: int) -> None:
        self.tape, self.layout, self.guards = tape, layout, guards
        self.programs = [Program(tape, 1)]
        if threads > 1 and sum(each.seconds for each in tape.operations) > _LEAST_SECONDS_FOR_THREADS:
            self.programs.append(Program(tape, threads))
        self._idle = self.programs[:1]
        self._race = Race() if len(self.programs) > 1 else None

    def repeat(self, inputs: Sequence[Tensor]) -> Any:
        outputs = iter(self._run(inputs))
        result = unflatten(self.layout, outputs)
        for layout in self.tape.afterwards:
            unflatten(layout, outputs)()
        return result

    def _run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if self._race:
            began, outputs = perf_counter(), self.programs[self._race.turn](inputs)
            self._race.report(perf_counter() - began)
            return outputs
        try:
            program = self._idle.pop()
        except IndexError:
            self.programs.append(program := Program(self.tape, 1))
        outputs = program(inputs)
        self._idle.append(program)
        return outputs


class Captured(Generic[Result]):
    """`function`, which takes and returns nested tensors and may change others in place.

    A kind of call is the shapes of its tensors, its other arguments, and what it has `assumed`. Once a kind
    is frequent, three calls qualify it. The first is inspected for whose code it runs. The second must leave
    all that this code can read as it was, and is then recorded. In the third, the recording must give
    Python's result to the bit. Python has the last word in all three, and whenever a guard fails afterwards.
    """

    def __init__(self, function: Callable[..., Result], threads: int = 1) -> None:
        """With more than one of `threads`, only one thread may call."""
        self._function, self._threads = function, threads
        self._assumptions: dict[tuple, Callable[[], Any]] = {}
        self._calls: Counter[Hashable] = Counter()
        self._candidates: dict[Hashable, Guards | _Recording] = {}
        self._recordings: dict[Hashable, _Recording] = {}
        self._attempts = self.repeats = 0

    def __call__(self, *arguments: Any) -> Result:
        tensors: list[Tensor] = []
        layout = flatten(arguments, tensors)
        if not all(x.is_cpu and not x.requires_grad for x in tensors) or active.recorder is not None:
            return self._function(*arguments)
        if not is_unwatched() or torch.is_anomaly_enabled():
            return self._by_python(layout, tensors)
        kind = self._kind(layout)
        try:
            recording = self._recordings.get(kind)
        except TypeError:  # A subclass has passed something that cannot be hashed.
            return self._by_python(layout, tensors)
        if recording is not None:
            if recording.guards.hold():
                self.repeats += 1
                return recording.repeat(tensors)
            self._recordings.pop(kind, None)
        if len(self._calls) > _MOST_KINDS:
            self._calls.clear()
        self._calls[kind] += 1
        is_due = kind in self._candidates or (
            self._calls[kind] >= FIRST_CALLS << max(self._attempts - _FREE_ATTEMPTS, 0)
        )
        if not is_due or sys.getprofile() is not None or not _ONE_AT_A_TIME.acquire(blocking=False):
            began, result = perf_counter(), self._by_python(layout, tensors)
            self._calls[kind] += int((perf_counter() - began) / _SECONDS_PER_CALL)
            return result
        try:
            return self._qualify(kind, layout, tensors)
        finally:
            _ONE_AT_A_TIME.release()

    def __reduce__(self) -> tuple:
        """A copy starts afresh: a recording holds addresses."""
        return Captured, (self._function, self._threads)

    def close(self) -> None:
        for recording in (*self._recordings.values(), *self._candidates.values()):
            for program in recording.programs if isinstance(recording, _Recording) else ():
                program.close()
        self._recordings, self._candidates = {}, {}

    def _kind(self, layout: Hashable) -> Hashable:
        return layout, torch.is_grad_enabled(), *[function() for function in self._assumptions.values()]

    def _by_python(self, layout: Hashable, tensors: Sequence[Tensor]) -> Result:
        return self._function(*unflatten(layout, iter(_fresh(tensors))))

    def _qualify(self, kind: Hashable, layout: Hashable, tensors: Sequence[Tensor]) -> Result:
        candidate, self._calls[kind] = self._candidates.pop(kind, None), 0
        if isinstance(candidate, _Recording):
            if candidate.guards.hold():
                return self._verify(kind, candidate, layout, tensors)
            candidate = candidate.guards
        inspection = Inspection()
        result = inspection.run(partial(self._by_python, layout, tensors))
        try:
            if inspection.objection:
                raise NotCapturable(inspection.objection)
            if inspection.assumptions.keys() - self._assumptions.keys():
                self._assumptions = self._assumptions | inspection.assumptions
                self._calls[self._kind(layout)] = FIRST_CALLS
            elif candidate is None:
                self._candidates[kind] = Guards(inspection, (self._function, layout))
            elif candidate.hold():
                self._candidates[kind] = self._record(layout, tensors, candidate)
                self._attempts += 1
            else:
                raise NotCapturable(f"it reads {candidate.change()}, which changes")
        except Exception as error:  # Also where torch's interpreter, which is not public, refuses.
            self._refuse(str(error))
        return result

    def _record(self, layout: Hashable, tensors: Sequence[Tensor], guards: Guards) -> _Recording:
        held = sum(program.nbytes for each in self._recordings.values() for program in each.programs)
        if held > _MOST_BYTES:
            raise NotCapturable("its other recordings hold too much memory")
        recorder, outputs, has_gradients = Recorder(), list[Tensor](), torch.is_grad_enabled()
        # In inference mode, the recorder would be shown operators that are made of others.
        with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
            inputs = _fresh(tensors)
            with recorder.undone_afterwards(), collecting_told() as told:
                result_layout = flatten(self._function(*unflatten(layout, iter(inputs))), outputs)
        if any(x.requires_grad for x in outputs):
            raise NotCapturable("its result has a gradient")
        threads = self._threads if torch.get_num_threads() == 1 else 1
        return _Recording(Tape(recorder, inputs, outputs + told), result_layout, guards, threads)

    def _verify(
        self, kind: Hashable, recording: _Recording, layout: Hashable, tensors: Sequence[Tensor]
    ) -> Result:
        written = [torch.empty(0, dtype=torch.uint8).set_(each) for each in recording.tape.written()]
        before, draws, generator = _fresh(written), recording.tape.draws, torch.get_rng_state()

        def effects(outputs: Sequence[Tensor]) -> list[bytes]:
            return _as_bytes([*outputs, *written, *[torch.get_rng_state()] * draws])

        found: list[Any] = []
        for program in recording.programs:
            try:
                found.append(effects(program(tensors)))
            except Exception as error:
                found.append(error)
            for tensor, saved in zip(written, before, strict=True):
                tensor.copy_(saved)
            if draws:
                torch.set_rng_state(generator)
        with collecting_told() as told:
            result, outputs = self._by_python(layout, tensors), list[Tensor]()
        if flatten(result, outputs) == recording.layout and found == [effects(outputs + told)] * len(found):
            self._recordings[kind] = recording
        else:
            self._refuse(next((str(x) for x in found if isinstance(x, Exception)), "its recording differs"))
        return result

    def _refuse(self, objection: str) -> None:
        self._attempts += 1
        logging.getLogger("marl_runtime").debug("%s is run by Python: %s.", self._function, objection)
