"""The names that extensions import. docs/extending.md and docs/team-models.md describe them."""

from marl_runtime.errors import UsageError
from marl_runtime.learners.base import Learner
from marl_runtime.learners.fixed import Player
from marl_runtime.learners.off_policy.ddpg import DDPG, TD3
from marl_runtime.learners.off_policy.heterogeneous import HASAC, HATD3
from marl_runtime.learners.off_policy.q_learning import IQL, QMIX, VDN
from marl_runtime.learners.off_policy.sac import SAC
from marl_runtime.learners.on_policy.happo import HAPPO
from marl_runtime.learners.on_policy.hatrpo import HATRPO
from marl_runtime.learners.on_policy.ppo import PPO
from marl_runtime.learners.policies import Policies
from marl_runtime.learners.settings import LEARNER_WIDE, Scheduled
from marl_runtime.networks.layers import Dense
from marl_runtime.networks.set_encoders import SetEncoder
from marl_runtime.networks.settings import Settings
from marl_runtime.networks.team_models.base import AutoregressiveModel, TeamModel

__all__ = [
    "DDPG",
    "HAPPO",
    "HASAC",
    "HATD3",
    "HATRPO",
    "IQL",
    "LEARNER_WIDE",
    "PPO",
    "QMIX",
    "SAC",
    "TD3",
    "VDN",
    "AutoregressiveModel",
    "Dense",
    "Learner",
    "Player",
    "Policies",
    "Scheduled",
    "SetEncoder",
    "Settings",
    "TeamModel",
    "UsageError",
]
