"""A recording, laid out in memory of its own and ready to run on one thread or several."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_runtime.capture import native
from marl_runtime.capture.lanes import Turn, share_out
from marl_runtime.capture.recording import GENERATOR, Operation, Recorder, View
from marl_runtime.capture.script import Script

_COUNTER_WORDS = 16  # Each lane's counter has cache lines of its own.
_FAILED = 2**62


class Tape:
    """What is kept of a recording: the operations that matter, and the storages outside the call."""

    def __init__(self, recorder: Recorder, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.inputs, self.outputs = (
            [*map(recorder.view, inputs)],
            [*map(recorder.view, outputs)],
        )
        self.varying, self.afterwards = recorder.varying, recorder.afterwards
        self.sizes = [storage.nbytes() for storage in recorder.storages]
        own = recorder.made | {view.storage for view in self.inputs}
        self.outside = {number: each for number, each in enumerate(recorder.storages) if number not in own}
        self.operations: list[Operation] = []
        needed = {GENERATOR, *self.outside, *(view.storage for view in self.outputs)}
        for operation in reversed(recorder.operations):
            if any(number == GENERATOR or self.sizes[number] for number in operation.writes & needed):
                self.operations.insert(0, operation)
                needed |= operation.reads

    def written(self) -> list[Any]:
        """The storages outside the call that it changes."""
        numbers = {number for operation in self.operations for number in operation.writes}
        return [self.outside[number] for number in numbers & self.outside.keys()]

    @property
    def draws(self) -> bool:
        return any(GENERATOR in operation.writes for operation in self.operations)


class Program:
    def __init__(self, tape: Tape, threads: int) -> None:
        lanes = share_out(tape.operations, threads)
        self._storages = dict(tape.outside)
        self.nbytes = 0
        self._allocate(tape, lanes)
        self._counters = np.zeros((len(lanes), _COUNTER_WORDS), np.int64)
        self._scripts = [Script() for _ in lanes]
        self._inputs, self._outputs = self._bound(tape.inputs), self._bound(tape.outputs)
        self._varying = [(function, self._bound(view).numpy()) for function, view in tape.varying]
        awaited = {pair for turns in lanes for turn in turns for pair in turn.after.items()}
        self._runs = [self._write_lane(lane, lanes, awaited) for lane in range(len(lanes))]
        # One each: a lane must never queue behind another, which may be waiting for it.
        self._helpers = [ThreadPoolExecutor(1, "marl-lane", torch.set_num_threads, (1,)) for _ in lanes[1:]]

    @property
    def lanes(self) -> int:
        return len(self._runs)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        with torch._C._InferenceMode(True):
            if inputs:
                torch._foreach_copy_(self._inputs, list(inputs))
        for function, number in self._varying:
            number[()] = function()
        if self._helpers:
            self._run_together()
        else:
            self._runs[0]()
        return [x.clone() for x in self._outputs]

    def close(self) -> None:
        for helper in self._helpers:
            helper.shutdown()

    def _run_together(self) -> None:
        self._counters[:] = 0
        futures: list[Future[None]] = []

        def run_all() -> None:
            for helper, run in zip(self._helpers, self._runs[1:], strict=True):
                futures.append(helper.submit(self._releasing_on_failure, run))
            self._runs[0]()

        try:
            self._releasing_on_failure(run_all)
        finally:
            for future in futures if self._counters[0, 0] == _FAILED else ():
                future.result()

    def _releasing_on_failure(self, run: Callable[[], None]) -> None:
        try:
            run()
        except BaseException:
            self._counters[:, 0] = _FAILED
            raise

    def _allocate(self, tape: Tape, lanes: list[list[Turn]]) -> None:
        """Memory that only one lane uses is used again as soon as it is free, while it is still cached."""
        kept = {view.storage for view in (*tape.inputs, *tape.outputs, *(view for _, view in tape.varying))}
        last: dict[int, tuple[int, int]] = {}
        for lane, turns in enumerate(lanes):
            for index, turn in enumerate(turns):
                for number in turn.operation.reads | turn.operation.writes:
                    if last.get(number, (lane,))[0] != lane:
                        kept.add(number)
                    last[number] = lane, index

        def new(number: int) -> Any:
            self.nbytes += tape.sizes[number]
            return torch.UntypedStorage(tape.sizes[number])

        given = {GENERATOR, *self._storages}
        self._storages |= {number: new(number) for number in kept - given}
        for lane, turns in enumerate(lanes):
            free: dict[int, list[Any]] = defaultdict(list)
            for index, turn in enumerate(turns):
                used = (turn.operation.reads | turn.operation.writes) - kept - given
                for number in used - self._storages.keys():
                    fitting = free[tape.sizes[number]]
                    self._storages[number] = fitting.pop() if fitting else new(number)
                for number in used:
                    if last[number] == (lane, index):
                        free[tape.sizes[number]].append(self._storages[number])

    def _bound(self, value: Any) -> Any:
        """With a tensor in place of each view."""
        if isinstance(value, View):
            with torch._C._InferenceMode(False):
                return torch.empty(0, dtype=value.dtype).set_(self._storages[value.storage], *value[2:])
        return [*map(self._bound, value)] if isinstance(value, list | tuple) else value

    def _write_lane(self, lane: int, lanes: list[list[Turn]], awaited: set) -> Callable[[], None]:
        script, counters = self._scripts[lane], [row.ctypes.data for row in self._counters]
        seen: dict[int, int] = defaultdict(int)

        def wait_for(others: dict[int, int]) -> None:
            for other, turns in others.items():
                if turns > seen[other]:
                    seen[other] = turns
                    script.add_kernel(
                        native.wait, counters[other], turns, script.words(native.yield_address())
                    )

        for done, (operation, part, after) in enumerate(lanes[lane], 1):
            wait_for(after)
            arguments = {name: self._bound(value) for name, value in operation.arguments.items()}
            if operation.parts:
                addresses = [0 if x is None else x.data_ptr() for x in arguments["tensors"]]
                script.add_kernel(operation.function, *addresses, *arguments["sizes"], part, operation.parts)
            else:
                script.add_operator(operation.function, arguments, self._bound(operation.results))
            if (lane, done) in awaited or (lane and done == len(lanes[lane])):
                script.add_kernel(native.signal, counters[lane], done)
        if not lane:
            wait_for({other: len(turns) for other, turns in enumerate(lanes) if other})
        return script.finish()
