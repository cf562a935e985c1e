"""mpe2's envs, and the copying of their worlds into compiled ones."""

from importlib import import_module

import numpy as np

from marl_runtime.mpe import SCENARIO_NAMES, CompiledEnv, find_scenario

STEMS = [name.removeprefix("mpe/") for name in SCENARIO_NAMES if name.startswith("mpe/")]


def compiled(name, num_envs=1, **options):
    return CompiledEnv(find_scenario(name)(**options), num_envs, name)


def mpe2_module(stem):
    return import_module(f"mpe2.{stem}.{stem}")


def random_actions(env, rng):
    actions = {}
    for agent, space in env.spec.action_spaces.items():
        shape = (env.num_envs, *space.shape)
        if space.dtype == np.float32:
            actions[agent] = rng.random(shape, np.float32)
        else:
            actions[agent] = rng.integers(getattr(space, "nvec", getattr(space, "n", None)), size=shape)
    return actions


def memory_of(stem, world):
    """What the compiled scenario keeps in `world.memory`, read from mpe2's objects."""
    agents, landmarks = world.agents, world.landmarks
    match stem:
        case "simple_adversary":
            return [len(agents) + landmarks.index(agents[0].goal_a)]
        case "simple_push":
            return [landmarks.index(agents[0].goal_a)]
        case "simple_crypto":
            return [landmarks.index(agents[0].goal_a), agents[2].key.argmax()]
        case "simple_speaker_listener":
            return [landmarks.index(agents[0].goal_b)]
        case "simple_reference":
            return [landmarks.index(agent.goal_b) for agent in agents]
        case "simple_world_comm":
            return [
                sum(np.linalg.norm(a.state.p_pos - f.state.p_pos) < a.size + f.size for f in world.forests)
                for a in agents
            ]
        case "collect_treasure":
            held = [(-1 if a.holding is None else a.holding) if a.collector else a.d_i for a in agents]
            return held + [treasure.type if treasure.alive else -1 for treasure in landmarks]
    return []


def copy_world(stem, real, env):
    world, snapshot = real.unwrapped.world, env.snapshot()
    snapshot["pos"][0] = [entity.state.p_pos for entity in world.entities]
    snapshot["vel"][0] = [entity.state.p_vel for entity in world.entities]
    snapshot["memory"][0] = memory_of(stem, world)
    env.restore(snapshot)
