"""The critic's shortcuts, against running it the slow and obvious way."""

from itertools import pairwise

import pytest
import torch

from marl_runtime.learners.off_policy.batches import NOW
from tests.harness import Harness
from tests.tasks import Ragged


def own_layers(inputs, outputs, settings):
    return torch.nn.Sequential(torch.nn.Linear(inputs, 8), torch.nn.Tanh(), torch.nn.Linear(8, outputs))


@pytest.fixture(
    params=[
        *({"algo": algo} for algo in ("maddpg", "rmaddpg", "riddpg", "rmatd3")),
        *({"algo": algo, "critic": own_layers} for algo in ("maddpg", "iddpg", "rmaddpg")),
        {"algo": "matd3", "critic": "attention", "twin": "heads"},
        {"algo": "rmaddpg", "critic_input": "agent_specific"},
    ]
)
def scene(request):
    harness = Harness(Ragged, 2, hidden=[8, 8], updates_per_step=0, batch_size=100, **request.param)
    harness.advance(30)
    learner = harness.learner
    batch, _ = learner.sample()
    taken = [
        group.policy.head.encode(action) for group, action in zip(learner.groups, batch.actions, strict=True)
    ]
    return learner.critics[-1].network, batch, taken


@torch.no_grad()
def test_a_branch_changes_one_agents_action_at_one_step(scene):
    critic, batch, taken = scene
    own = [torch.randn_like(action) for action in taken]
    branches = critic.own_values(
        critic.values(batch, taken)[1], taken, {index: own[index] for index in critic.plan.groups}
    )
    agents = [(member, slot) for member in critic.plan.groups for slot in range(taken[member].shape[2])]
    for t in range(len(branches)):
        for column, (member, slot) in enumerate(agents):
            changed = [action.clone() for action in taken]
            changed[member][t, :, slot] = own[member][t, :, slot]
            torch.testing.assert_close(branches[t, :, column], critic.values(batch, changed)[0][t, :, column])
    last = critic.plan.groups[-1]
    alone = critic.own_values(critic.values(batch, taken)[1], taken, {last: own[last]})
    torch.testing.assert_close(alone, branches[:, :, -taken[last].shape[2] :])


@torch.no_grad()
def test_the_next_value_of_the_buffers_next_action_is_the_next_steps_value(scene):
    critic, batch, taken = scene
    shifted = [action.roll(-1, 0) for action in taken]
    values = critic.values(batch, taken)[0].amin(-1)
    torch.testing.assert_close(critic.next_values(batch, taken, shifted)[NOW], values[1:])


def test_an_agents_value_sends_gradients_only_to_its_own_action(scene):
    critic, batch, taken = scene
    own = [action.clone().requires_grad_() for action in taken]
    critic.own_values(
        critic.values(batch, taken)[1], taken, {index: own[index] for index in critic.plan.groups}
    )[:, :, -1].sum().backward()
    assert own[-1].grad[:, :, -1].any()
    assert not own[-1].grad[:, :, 0].any()
    assert all(parameter.grad is None and parameter.requires_grad for parameter in critic.parameters())


@pytest.mark.parametrize("envs", [1, 7])
def test_the_number_of_updates_follows_the_steps_however_many_envs_take_them(envs):
    harness = Harness(
        Ragged, envs, algo="iddpg", hidden=[2], batch_size=4, warmup_steps=20, updates_per_step=0.2
    )
    harness.advance(70 // envs)
    harness.learner.catch_up()  # The last step's updates wait for the next one, to run beside it.
    assert harness.learner.updates == 10


@pytest.mark.parametrize("other", [{"algo": "random"}, {"algo": "mappo"}, {"team": "other"}, {"tau": 0.5}])
def test_a_central_critic_reads_the_actions_of_other_learners(other):
    """Each agent of this env is paid the first number of its action."""
    harness = Harness(Ragged, algo="maddpg", updates_per_step=0, agents={"twin_1": other})
    steps = harness.advance(20)
    learner = harness.learners[0]
    batch, _ = learner.sample()
    (actions,) = learner.critics[0].network.plan.read(batch.observed.sources)[-1]
    seen = batch.observed.sources[1][0][0, :, 0, 0].tolist()  # What twin_0 saw tells the steps apart.
    paid = {before.current.obs["twin_0"][0, 0]: step.rewards["twin_1"][0] for before, step in pairwise(steps)}
    pairs = [
        (paid[x], action) for x, action in zip(seen, actions[0, :, 0, 0].tolist(), strict=True) if x in paid
    ]
    assert len(pairs) > 100 and all(reward == action for reward, action in pairs)
