"""The last T steps of every env, for on-policy learners."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marl_runtime.buffers.frames import Observed, Outcome
from marl_runtime.buffers.storage import CPU, Storage, bytes_of, map_tensors, require_memory
from marl_runtime.buffers.transfer import upload
from marl_runtime.envs.trees import map_tree


class Record(NamedTuple):
    observed: Observed
    actions: tuple[Tensor, ...]
    """(E, A, columns) for each group, as the policy drew them."""
    log_probs: tuple[Tensor, ...]
    outcome: Outcome
    acts_next: Tensor
    """Bool (E, N). In a turn-based game, discounting waits for the agent's next turn."""
    env_ended: Tensor
    """Bool (E, 1)."""
    team_truncated: Tensor
    """Bool (E, 1), under a common reward: a time limit ended the team's episode."""


class FinalObservations(NamedTuple):
    """Steps whose successor is not the next row: a time limit struck, or the rollout ended."""

    steps: Tensor
    envs: Tensor
    sources: tuple[tuple[Tensor, ...], ...]
    """What was reached, with one row for each (step, env)."""


class Played(NamedTuple):
    """A whole rollout, where the networks are."""

    record: Record
    """(T, E, ...)."""
    hidden_states: tuple[Tensor, ...]
    """(chunks, E, ...)."""
    final_observations: FinalObservations
    chunk_length: int


class Rollout:
    def __init__(
        self, blank: Record, hidden_states: tuple[Tensor, ...], length: int, num_envs: int, longest_chunk: int
    ) -> None:
        """`hidden_states` are the policies' blank ones. Those of each chunk's first step are kept."""
        what = f"A rollout of {length:,} steps in {num_envs:,} envs"
        # An update holds a second copy, cut into chunks or minibatches.
        require_memory(
            2 * bytes_of(blank) * length * num_envs, CPU, what, "Lower rollout_length or num_envs."
        )
        self.length, self.filled = length, 0
        self.chunk_length = math.ceil(length / math.ceil(length / longest_chunk))
        self.records = Storage(blank, length, num_envs)
        self.hidden_states = Storage(hidden_states, math.ceil(length / self.chunk_length), num_envs)
        self._final_observations: list[FinalObservations] = []

    @property
    def is_last_step(self) -> bool:
        return self.filled == self.length - 1

    def remember(self, hidden_states: Sequence[Tensor]) -> None:
        """Offer the hidden states that the next step starts from."""
        chunk, offset = divmod(self.filled, self.chunk_length)
        if offset == 0:
            self.hidden_states.write(chunk, tuple(hidden_states))

    def add_final_observations(self, envs: Tensor, reached: Observed) -> None:
        """Keep what `envs` reached on the step that is about to be added."""
        sources = map_tensors(lambda x: x.index_select(0, envs), reached.sources)
        self._final_observations.append(FinalObservations(torch.full_like(envs, self.filled), envs, sources))

    def add(self, record: Record) -> None:
        self.records.write(self.filled, record)
        self.filled += 1

    def finish(self, device: torch.device) -> Played:
        final = map_tree(lambda *parts: torch.cat(parts), *self._final_observations)
        return upload(
            Played(self.records.fields, self.hidden_states.fields, final, self.chunk_length), device
        )

    def clear(self) -> None:
        self.filled, self._final_observations = 0, []

    def state_dict(self) -> dict[str, Any]:
        return {
            "filled": self.filled,
            "records": self.records.save(self.filled),
            "memories": self.hidden_states.save(math.ceil(self.filled / self.chunk_length)),
            "cuts": [tuple(cut) for cut in self._final_observations],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.filled = state["filled"]
        self.records.load(state["records"])
        self.hidden_states.load(state["memories"])
        self._final_observations = [FinalObservations(*map_tensors(Tensor.cpu, cut)) for cut in state["cuts"]]
