"""The W&B callback, with the labels and the config that the old tools gave it."""

import socket
from typing import Any

from marl_runtime.cli.marlbenchmark.folders import scenario_label
from marl_runtime.cli.marlbenchmark.parsing import Flags
from marl_runtime.training.callbacks.wandb import WandB
from marl_runtime.training.run import Run


class FlagsWandB(WandB):
    advice = " --use_wandb turns it off."

    def __init__(self, flags: Flags, run: Run) -> None:
        super().__init__(
            project=flags.env_name,
            entity=flags.user_name,
            group=scenario_label(run.settings.scenario),
            name=f"{flags.algorithm_name}_{flags.experiment_name}_seed{run.settings.seed}",
            notes=socket.gethostname(),
            job_type="training",
        )
        self._flags = flags

    def config(self, run: Run) -> dict[str, Any]:
        return self._flags.as_dict()
