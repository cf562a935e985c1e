"""Adam and target networks, on all of a network's weights as one vector."""

import copy
from collections.abc import Callable
from itertools import pairwise
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from marl_runtime.capture import varying
from marl_runtime.errors import UsageError
from marl_runtime.learners.settings import LearningSettings
from marl_runtime.networks.running_mean_std import RunningMeanStd

Network = TypeVar("Network", bound=nn.Module)

_VECTORS = WeakValueDictionary[int, Tensor]()
"""Those that `_join` has made and that are still in use, by their address."""


def _trainable(network: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def _addresses(parameters: list[nn.Parameter]) -> tuple[int, ...]:
    return tuple(map(Tensor.data_ptr, parameters))


def _join(parameters: list[nn.Parameter]) -> Tensor:
    """Make the parameters views of one vector, which is returned."""
    if not parameters:
        return torch.zeros(0)
    if any(_VECTORS.get(x.untyped_storage().data_ptr()) is not None for x in parameters):
        return _joined_already(parameters)
    vector = parameters_to_vector(parameters).detach()
    vector_to_parameters(vector, parameters)
    _VECTORS[vector.data_ptr()] = vector
    return vector


def _joined_already(parameters: list[nn.Parameter]) -> Tensor:
    """Their stretch of another optimiser's vector. If they moved, that one would go on stepping nothing."""
    first = parameters[0].detach()
    storage = first.untyped_storage().data_ptr()
    if not all(
        later.untyped_storage().data_ptr() == storage and later.data_ptr() == x.data_ptr() + x.nbytes
        for x, later in pairwise(parameters)
    ):
        raise UsageError(
            "make_optimiser takes a new module, or a policy, or one part of a policy, but not several of "
            "these in one. Return the new modules from extra_modules, or use torch.optim."
        )
    return first.as_strided((sum(x.numel() for x in parameters),), (1,))


class Optimiser:
    """Torch's fused Adam, called directly: `torch.optim.Adam` takes a second to import its compiler."""

    def __init__(self, network: nn.Module, settings: LearningSettings, lr: Callable[[], float]) -> None:
        """`lr` gives the present step size."""
        self.network, self._settings, self._lr = network, settings, varying(lr)
        self.parameters = _trainable(network)
        self.weights = _join(self.parameters)
        self._addresses = _addresses(self.parameters)
        self._trained = [(name, x, x.requires_grad) for name, x in network.named_parameters()]
        self._moments = [torch.zeros_like(self.weights), torch.zeros_like(self.weights)]
        self._steps = self.weights.new_zeros(())
        self._hastened: list[tuple[Tensor, float]] = []

    def speed_up(self, parameters: list[Tensor], factor: float) -> None:
        """Give some of the parameters `factor` times the step size."""
        self._hastened = [(parameter.detach(), factor) for parameter in parameters]

    def gradient(self, loss: Tensor, **options: bool) -> Tensor:
        """`options` are those of `torch.autograd.grad`."""
        return joint_gradient([self], loss, **options)[0]

    def check_unchanged(self) -> None:
        """A weight that is thawed later is not in the vector, and would silently stay as it is."""
        for name, parameter, is_trained in self._trained:
            if parameter.requires_grad != is_trained:
                raise UsageError(
                    f"The weight {name!r} was {'frozen' if is_trained else 'unfrozen'} during training, but "
                    "requires_grad is read only when the network is built. To hold a layer still for a "
                    "while, leave it trainable and detach its output."
                )

    def rejoin(self) -> None:
        """After `parameter.data = ...`, the parameter has left the vector that is stepped."""
        if _addresses(self.parameters) != self._addresses:
            self.weights.copy_(parameters_to_vector(self.parameters).detach())
            vector_to_parameters(self.weights, self.parameters)
            self._addresses = _addresses(self.parameters)

    def assign(self, weights: Tensor) -> None:
        self.weights.copy_(weights)

    def minimise(self, loss: Tensor) -> Tensor:
        """One step down `loss`. Returns the gradient's norm."""
        return self.step(self.gradient(loss))

    def step(self, gradient: Tensor, norm: Tensor | None = None) -> Tensor:
        """Descend. Returns the norm before clipping; pass `norm` to clip several networks as one."""
        settings = self._settings
        norm = torch.linalg.vector_norm(gradient) if norm is None else norm
        if settings.max_grad_norm:
            gradient = gradient / (norm / settings.max_grad_norm).clamp_(min=1)
        mean, mean_square = self._moments
        starts = [weights.clone() for weights, _ in self._hastened]
        self._steps.add_(1)
        torch._fused_adam_(
            *([self.weights], [gradient], [mean], [mean_square], [], [self._steps]),
            lr=self._lr(),
            beta1=0.9,
            beta2=0.999,
            eps=settings.adam_eps,
            weight_decay=settings.weight_decay,
            amsgrad=False,
            maximize=False,
        )
        for (weights, factor), start in zip(self._hastened, starts, strict=True):
            weights.lerp_(start, 1 - factor)
        return norm

    def state_dict(self) -> dict[str, Any]:
        """Holds the network too."""
        return {"network": self.network.state_dict(), "adam": [*self._moments, self._steps]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        for tensor, saved in zip([*self._moments, self._steps], state["adam"], strict=True):
            tensor.copy_(saved)


def joint_gradient(optimisers: list[Optimiser], loss: Tensor, **options: Any) -> list[Tensor]:
    """The gradient of one loss, as a vector for each optimiser."""
    for optimiser in optimisers:
        optimiser.check_unchanged()
        optimiser.rejoin()
    parameters = [parameter for optimiser in optimisers for parameter in optimiser.parameters]
    gradients = iter(torch.autograd.grad(loss, parameters, materialize_grads=True, **options))
    flat = [[next(gradients).reshape(-1) for _ in each.parameters] for each in optimisers]
    return [torch.cat(parts) if parts else loss.new_zeros(0) for parts in flat]


class Target(Generic[Network]):
    """A slow copy of a trained network. What is not trained is shared with it, such as running statistics."""

    def __init__(self, network: Network, optimiser: Optimiser) -> None:
        shared: list[Any] = [module for module in network.modules() if isinstance(module, RunningMeanStd)]
        shared += [*network.buffers(), *(x for x in network.parameters() if not x.requires_grad)]
        self.network = copy.deepcopy(network, {id(x): x for x in shared})
        self._weights, self._trained = _join(_trainable(self.network)), optimiser.weights
        self.network.requires_grad_(False)

    def soft_update(self, tau: float) -> None:
        self._weights.lerp_(self._trained, tau)

    def state_dict(self) -> Tensor:
        return self._weights

    def load_state_dict(self, state: Tensor) -> None:
        self._weights.copy_(state)
