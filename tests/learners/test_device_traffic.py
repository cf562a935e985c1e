"""What would cross between the CPU and a GPU. Torch's meta device stands in for one: it has no numbers."""

from collections import Counter
from unittest.mock import MagicMock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from marl_runtime.buffers.transfer import download, upload
from marl_runtime.learners import optimiser
from marl_runtime.learners.off_policy import base
from tests.harness import ON_POLICY, Harness
from tests.tasks import Ragged

aten, DEVICE = torch.ops.aten, torch.device("meta")


class Traffic(TorchDispatchMode):
    """Counts transfers, refuses mixed devices as CUDA does, and answers with ones for what has no numbers."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        on_device = any(x.is_meta for x in tensors)
        if func.overloadpacket in (aten.to, aten._to_copy):
            target = next(
                (x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.device)), args[0].device
            )
            if on_device and target != DEVICE:
                self.counts["downloads"] += 1
                return torch.zeros(args[0].shape, dtype=args[0].dtype)
            self.counts["uploads"] += not on_device and target == DEVICE
        elif on_device and {torch.Tag.data_dependent_output}.intersection(func.tags):
            self.counts["syncs"] += 1
            return True
        elif on_device:
            assert func is not aten.nonzero.default and all(x.is_meta or not x.dim() for x in tensors), func
        return None if func.overloadpacket is aten._fused_adam_ else func(*args, **kwargs)

    def during(self, harness, steps):
        self.counts.clear()
        harness.advance(steps)
        return +self.counts


@pytest.mark.parametrize(
    ("scenario", "algo"),
    [(Ragged, "rmappo"), (Ragged, "masac"), (Ragged, "rmatd3"), ("mpe/simple_speaker_listener", "qmix")],
)
def test_a_step_crosses_once_each_way_and_an_update_does_not_wait(scenario, algo, monkeypatch):
    monkeypatch.setattr(base, "_TRACKED_AT_ONCE", 10)
    monkeypatch.setattr(optimiser, "_VECTORS", MagicMock(get={}.get))  # On this device all addresses are 0.
    on_policy = algo in ON_POLICY
    settings = {"rollout_length": 10, "epochs": 1, "minibatches": 2}
    if not on_policy:
        settings = {"warmup_steps": 0, "updates_per_step": 1 / 10, "batch_size": 8}
    with Traffic() as traffic:
        harness = Harness(scenario, 1, device="meta", algo=algo, hidden=[4], normalize_obs=True, **settings)
        traffic.during(harness, 11)
        assert traffic.during(harness, 8) == {"uploads": 8, "downloads": 8}
        updates = harness.learner.updates
        # Its batch and the scale of its values go up; PPO adds its rewards, and checks its mean values.
        expected = {"uploads": 1 + 2 + on_policy, "downloads": 1 + on_policy}
        assert traffic.during(harness, 1) == expected and harness.learner.updates == updates + 1


def test_tensors_of_any_type_and_layout_cross_in_one_piece(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda self, *arguments, **options: self.clone())
    value = (
        torch.tensor([True, False, True]),
        {"a": torch.arange(6.0).view(2, 3).t()},
        torch.tensor(7),
        None,
        2,
    )
    value += (torch.ones(1, dtype=torch.float64).expand(2), torch.zeros(0, 4))
    crossed = upload(value, DEVICE)
    torch.testing.assert_close(crossed, value)
    assert crossed[0].untyped_storage().data_ptr() == crossed[2].untyped_storage().data_ptr()
    assert download(value, torch.device("cpu")) is value
