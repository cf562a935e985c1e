"""PPO's critic: it values a finished rollout, which gives the advantages and its own targets."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from marl_runtime.buffers.frames import Observed
from marl_runtime.buffers.returns import generalised_advantages
from marl_runtime.buffers.rollout import Played, Record
from marl_runtime.buffers.storage import chunked, map_tensors, tensors_of
from marl_runtime.learners.critic_plans import CriticPlan
from marl_runtime.learners.losses import Loss
from marl_runtime.learners.on_policy.batches import CriticBatch
from marl_runtime.learners.on_policy.credit import Credit
from marl_runtime.learners.on_policy.minibatch_sgd import SGDTask, shard_size
from marl_runtime.learners.on_policy.popart import output_layer, update_preserving
from marl_runtime.learners.settings import PPOSettings
from marl_runtime.networks.critics import ValueNetwork
from marl_runtime.networks.recurrent import History
from marl_runtime.networks.running_mean_std import RunningMeanStd

if TYPE_CHECKING:
    from marl_runtime.learners.on_policy.ppo import PPO


def agent_ended(record: Record) -> Tensor:
    return record.outcome.terminated | record.outcome.truncated | record.env_ended


def kept_before(ended: Tensor) -> Tensor:
    """`History.keep` for a rollout whose first hidden state has already been cleared where it had to be."""
    return torch.cat([torch.ones_like(ended[:1]), ~ended[:-1]])


class ValueCritic:
    def __init__(self, plan: CriticPlan, settings: PPOSettings, learner: "PPO") -> None:
        self.plan, self._settings, self._learner, context = plan, settings, learner, learner.context
        self.network = ValueNetwork(plan.make_inputs(), plan.served, plan.network)
        self._rescaled = output_layer(self.network, settings) if settings.popart else None
        width = plan.outputs if self._rescaled is None else self._rescaled.out_features
        self.scale = RunningMeanStd(width).to(context.device)
        self._optimiser = learner.make_optimiser(self.network, settings, plan.lr)
        shape = context.num_envs, self.network.inputs.rows, self.network.core.hidden_state_width
        self.hidden_state = torch.zeros(shape, device=context.device)
        """Before the rollout's first step. The critic runs only at updates, so it lags the policies'."""

    def compute_returns(
        self, rollout: Played, credit: Credit, bounds: Tensor
    ) -> tuple[Tensor, Tensor, SGDTask]:
        """Its agents' values and advantages, (T, E, agents), and the task that fits it to their returns."""
        plan, settings, record = self.plan, self._settings, rollout.record
        sources, credit = plan.read(record.observed.sources), Credit(*map(plan.select, credit))
        row_ended = record.env_ended if plan.joined else plan.select(agent_ended(record))
        keep = kept_before(row_ended)
        outputs, hidden_states = self._unroll(sources, keep)
        starts = torch.cat([self.hidden_state[None], hidden_states[:-1]])
        self.hidden_state.copy_(hidden_states[-1] * ~row_ended[-1, ..., None])

        # A cut step's successor is valued with the hidden state of the episode that reached it.
        cut = rollout.final_observations
        reached = map_tensors(lambda x: x[None], plan.read(cut.sources))
        next_outputs = outputs.roll(-1, 0)
        next_outputs[cut.steps, cut.envs] = self.network(
            reached, History(hidden_states[cut.steps, cut.envs])
        )[0][0]

        values, reached_values = self._real(outputs), self._real(next_outputs)
        reached_values = torch.where(
            credit.at_limit, reached_values.clamp(*plan.select(bounds)), reached_values
        )
        later = torch.cat([values[1:], reached_values[-1:]])
        errors = credit.rewards + credit.discounts * reached_values + credit.trails * later - values
        advantages = generalised_advantages(errors * credit.loss_mask, credit.decay)

        targets = advantages + values
        if settings.normalize_values:
            if self._rescaled is None:
                self.scale.update(targets, credit.loss_mask)
            else:
                outputs = update_preserving(self.scale, self._rescaled, targets, credit.loss_mask, outputs)
            targets = self.scale.standardise(targets)
        length = rollout.chunk_length if plan.network.recurrent else 1
        data = CriticBatch(sources, starts[:0], keep, outputs, targets, credit.loss_mask)
        data = map_tensors(lambda x: chunked(x, length), data)._replace(
            hidden_state=chunked(starts[::length], 1)
        )
        return values, advantages, SGDTask(self._optimiser, (data,), self._loss, self._hidden_size)

    def values(self, observed: Observed) -> Tensor:
        """(T, E, agents), for frames from the start of an episode on."""
        return self._real(self.network(self.plan.read(observed.sources), History())[0])

    def _real(self, outputs: Tensor) -> Tensor:
        return self.scale.restore(outputs) if self._settings.normalize_values else outputs

    @property
    def _hidden_size(self) -> int:
        return self.network.inputs.rows * sum(self.plan.network.hidden)

    def _unroll(self, sources: tuple, keep: Tensor) -> tuple[Tensor, Tensor]:
        """A few steps at a time, so that a rollout of images is never held as floats all at once."""
        step_size = (
            sum(x[0].numel() for x in tensors_of(sources)) + len(self.hidden_state) * self._hidden_size
        )
        block, hidden_state, parts = max(1, shard_size(self._optimiser) // step_size), self.hidden_state, []
        for first in range(0, len(keep), block):
            steps = slice(first, first + block)
            obs = [[leaf[steps] for leaf in source] for source in sources]
            parts.append(self.network(obs, History(hidden_state, keep[steps])))
            hidden_state = parts[-1][1][-1]
        return torch.cat([values for values, _ in parts]), torch.cat(
            [hidden_states for _, hidden_states in parts]
        )

    def _loss(self, batch: CriticBatch) -> Loss:
        values, _ = self.network(batch.sources, History(batch.hidden_state[0], batch.keep))
        return self._learner.critic_loss(batch, values)

    def state_dict(self) -> dict[str, Any]:
        return {
            "trained": self._optimiser.state_dict(),
            "scale": self.scale.state_dict(),
            "memory": self.hidden_state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimiser.load_state_dict(state["trained"])
        self.scale.load_state_dict(state["scale"])
        self.hidden_state.copy_(state["memory"])
