"""Random legal actions, for probing, checking and benchmarks."""

import numpy as np
from gymnasium import Space, spaces

from marl_runtime.envs.contract import AgentID, VectorEnv
from marl_runtime.envs.masks import mask_parts
from marl_runtime.envs.trees import Tree, leaf_spaces, nest
from marl_runtime.envs.values import bounds, layout

# Bounds beyond this stand for "unbounded".
_WIDEST = 1e9


def sample_actions(env: VectorEnv, rng: np.random.Generator) -> dict[AgentID, Tree]:
    """Random actions for every agent and env, legal under the masks of `env.frame`."""
    spec, masks = env.spec, env.frame.action_mask
    return {
        agent: random_actions(space, env.num_envs, rng, masks[agent] if agent in spec.masked_agents else None)
        for agent, space in spec.action_spaces.items()
    }


def random_actions(
    space: Space, count: int, rng: np.random.Generator, mask: np.ndarray | None = None
) -> Tree:
    """A batch (count, ...) from `space`. `mask` is bool (count, n), with a legal action in each part."""
    if mask is None:
        return nest(space, (_draw(leaf, count, rng) for leaf in leaf_spaces(space)))
    scores = np.split(rng.random(mask.shape) + mask, np.cumsum(mask_parts(space))[:-1], axis=1)
    choices = (part.argmax(axis=1) for part in scores)

    def choose(leaf: Space) -> np.ndarray:
        if not (parts := mask_parts(leaf)):
            return _draw(leaf, count, rng)
        shape, dtype = layout(leaf)
        own = np.stack([next(choices) for _ in parts], axis=1)
        return (own.reshape(count, *shape) + bounds(leaf)[0]).astype(dtype)

    return nest(space, map(choose, leaf_spaces(space)))


def _draw(leaf: Space, count: int, rng: np.random.Generator) -> np.ndarray:
    (shape, dtype), (low, high) = layout(leaf), bounds(leaf)
    if not isinstance(leaf, spaces.Box) or dtype.kind != "f":
        return rng.integers(low, high, (count, *shape), endpoint=True).astype(dtype)
    bounded = (np.abs(low) < _WIDEST) & (np.abs(high) < _WIDEST)
    uniform = rng.uniform(np.where(bounded, low, 0), np.where(bounded, high, 0), (count, *shape))
    return np.clip(np.where(bounded, uniform, rng.normal(size=uniform.shape)).astype(dtype), low, high)
