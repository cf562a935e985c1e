"""A pull towards a slowly moving average of a policy, as in magnetic mirror descent (Sokota et al. 2023).

In a zero-sum game, policy gradients circle the equilibrium. The pull damps that, and unlike an entropy bonus
it does not move the point at which they come to rest, since there the policy and its average agree.
"""

from collections.abc import Callable

from torch import Tensor

from marl_runtime.learners.optimiser import Optimiser

_LARGEST_LOG_RATIO = 5.0  # Or one very unlikely action would outweigh a whole rollout.


class Magnet:
    def __init__(self, optimiser: Optimiser, tau: float) -> None:
        self._optimiser, self._tau, self._weights = optimiser, tau, optimiser.weights.clone()

    def pull(self, log_ratios: Callable[[], Tensor]) -> Tensor:
        """Move the average, and give the log of how much likelier it makes each action that was taken.

        Added to the advantages, that is the policy gradient of minus KL(policy || average). `log_ratios`
        gives it for the weights that the network has when it is called.
        """
        trained = self._optimiser.weights.clone()
        self._optimiser.assign(self._weights.lerp_(trained, self._tau))
        try:
            return log_ratios().clamp(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)
        finally:
            self._optimiser.assign(trained)

    def state_dict(self) -> Tensor:
        return self._weights

    def load_state_dict(self, state: Tensor) -> None:
        self._weights.copy_(state)
