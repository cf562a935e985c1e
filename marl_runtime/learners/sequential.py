"""The sequential update of the heterogeneous-agent algorithms (Zhong et al. 2024)."""

from typing import Any

import torch

from marl_runtime.envs.contract import EnvSpec
from marl_runtime.errors import UsageError
from marl_runtime.learners.base import Learner
from marl_runtime.networks.team_models.base import team_model_class


class Sequential(Learner):
    """Updates its policies one after another, each allowing for those before it."""

    WHOLE_TEAM = True

    @classmethod
    def check(cls, settings: Any, spec: EnvSpec) -> None:
        if team_model_class(settings.model):
            raise UsageError(
                f"Policies that are updated one after another cannot share model = {settings.model!r}. "
                "Use it as the critic, or take mappo, matd3 or masac."
            )
        super().check(settings, spec)

    def update_order(self) -> list[int]:
        """The groups' indices, in a new random order for each update."""
        return torch.randperm(len(self.groups)).tolist()
