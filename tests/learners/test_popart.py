import pytest
import torch
from torch import nn

from marl_runtime.errors import UsageError
from marl_runtime.learners.on_policy.popart import update_preserving
from marl_runtime.networks.recurrent import History
from marl_runtime.networks.running_mean_std import RunningMeanStd
from tests.harness import Harness


def test_the_last_layer_is_rescaled_as_on_paper():
    layer, scale = nn.Linear(1, 1), RunningMeanStd(1)
    layer.load_state_dict({"weight": torch.tensor([[3.0]]), "bias": torch.tensor([0.5])})
    # Targets of 0 and 4 have mean 2 and deviation 2. There was no prediction before, so nothing changes.
    update_preserving(scale, layer, torch.tensor([0.0, 4]), torch.tensor([True, True]), torch.zeros(1))
    assert (layer.weight.item(), layer.bias.item()) == (3, 0.5)
    # With 6 and 14, the mean is 6 and the variance (36 + 4 + 0 + 64) / 4 = 26. The 99 is masked.
    targets, loss_mask = torch.tensor([6.0, 14, 99]), torch.tensor([True, True, False])
    outputs = update_preserving(scale, layer, targets, loss_mask, torch.tensor([3.5]))
    assert layer.weight.item() == pytest.approx(3 * 2 / 26**0.5)
    assert layer.bias.item() == pytest.approx((2 * 0.5 + 2 - 6) / 26**0.5)
    # An input of 1 was worth 2 * 3.5 + 2.
    assert [scale.restore(x).item() for x in (layer(torch.ones(1)), outputs)] == pytest.approx([9, 9])


@pytest.mark.parametrize(
    ("algo", "popart"), [("mappo", True), ("ippo", True), ("mat_dec", True), ("mappo", False)]
)
def test_a_critic_that_is_not_trained_keeps_its_values(algo, popart):
    still = {"lr": 0, "normalize_obs": False}  # Statistics of the inputs would move the values too.
    harness = Harness("mpe/simple_spread", 2, algo=algo, popart=popart, hidden=[8], rollout_length=6, **still)
    (critic,), seen = harness.learner.critics, []
    sources = [[torch.randn(1, 4, 3, 18)], [torch.ones(1, 4, 1, 3)]][: len(critic.plan.sources)]
    for _ in range(2):
        harness.advance(12)
        seen.append((critic.scale.restore(critic.network(sources, History())[0]), critic.scale.std.clone()))
    assert not torch.allclose(seen[0][1], seen[1][1], atol=1e-3)
    assert torch.allclose(seen[0][0], seen[1][0], atol=1e-4) == popart


def linear(inputs, outputs, settings):
    return nn.Linear(inputs, outputs)


@pytest.mark.parametrize(
    ("settings", "message"), [({"critic": linear}, "cannot find"), ({"normalize_values": False}, "needs")]
)
def test_popart_is_refused_where_it_cannot_work(settings, message):
    with pytest.raises(UsageError, match=f"popart .* {message}"):
        Harness("mpe/simple_spread", popart=True, **settings)
