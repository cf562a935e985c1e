import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from marl_runtime.networks.encoders import shrink
from marl_runtime.networks.inputs import Inputs, Source
from marl_runtime.networks.settings import NetworkSettings


def test_discrete_leaves_become_one_hot_and_agents_get_their_ids():
    space = Dict(a=Discrete(3, start=4), b=MultiDiscrete([2, 2], start=[0, -1]))
    inputs = Inputs([Source(space, 2)], NetworkSettings(agent_id=True))
    features = inputs([[torch.tensor([[4, 6]]), torch.tensor([[[1, -1], [0, 0]]])]])
    assert features.tolist() == [[[1, 0, 0, 0, 1, 1, 0, 1, 0], [0, 0, 1, 1, 0, 0, 1, 0, 1]]]


@pytest.mark.parametrize("shape", [(13, 13, 5), (3, 20, 30), (2, 9, 9, 3), (200, 120), (457, 120, 3)])
def test_images_are_convolved_one_by_one(shape):
    torch.manual_seed(0)
    inputs = Inputs([Source(Box(0, 255, shape, np.uint8), 2)], NetworkSettings(normalize_obs=False))
    images = torch.randint(256, (3, 2, *shape), dtype=torch.uint8)
    assert any(isinstance(module, torch.nn.Conv2d) for module in inputs.modules())
    torch.testing.assert_close(inputs([[images]])[1:2], inputs([[images[1:2]]]))


def test_a_crowds_ids_differ_and_stay_narrow():
    inputs = Inputs([Source(Discrete(1), 500)], NetworkSettings())
    assert inputs.width == 1 + 9
    assert len(inputs([[torch.zeros(1, 500)]])[0].unique(dim=0)) == 500


def test_byte_images_shrink_as_torch_would_shrink_them():
    images = torch.randint(256, (2, 3, 23, 31), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(shrink(images, [2, 5]), torch.nn.functional.avg_pool2d(images.float(), [2, 5]))


def test_joined_inputs_have_one_row_with_every_agents_observation():
    sources = [Source(Box(-9, 9, (1,)), 2), Source(Box(-9, 9, (3,)), 1)]
    inputs = Inputs(sources, NetworkSettings(normalize_obs=False), central=True, own=None)
    assert inputs([[torch.tensor([[[1.0], [2.0]]])], [torch.tensor([[[3.0, 4.0, 5.0]]])]]).tolist() == [
        [[1, 2, 3, 4, 5]]
    ]
