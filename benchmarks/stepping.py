"""Env steps a second: the compiled MPE beside mpe2's bare loop, JaxMARL and VMAS.

    python benchmarks/stepping.py [SCENARIO ...] [--envs 128 4096] [--peers mpe2 jaxmarl vmas] [--agents 30]

Each library plays whole 25-step episodes with resets, on discrete actions drawn beforehand, and with its
default threads. JaxMARL and VMAS come with the `benchmark` extra.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from marl_runtime.mpe import SCENARIO_NAMES, CompiledEnv, find_scenario

STEPS = 25
SCENARIOS = [name.removeprefix("mpe/") for name in SCENARIO_NAMES if name.startswith("mpe/")]
ONLY_IN_MPE2 = ("collect_treasure", "simple_formation", "simple_line")
Episode = Callable[[], object]


def ours(scenario: str, num_envs: int, agents: int | None) -> Episode:
    """The public `env.step`, called from Python once a step."""
    env = CompiledEnv(find_scenario(f"mpe/{scenario}")(**({"N": agents} if agents else {})), num_envs)
    env.reset(seed=0)
    script = draw_actions(env.spec.action_spaces, num_envs)
    steps = [{agent: actions[step] for agent, actions in script.items()} for step in range(STEPS)]

    def episode() -> None:
        for actions in steps:
            env.step(actions)

    return episode


def mpe2(scenario: str, agents: int | None) -> Episode:
    env = import_module(f"mpe2.{scenario}.{scenario}").parallel_env(**({"N": agents} if agents else {}))
    script = draw_actions({agent: env.action_space(agent) for agent in env.possible_agents}, 1)
    steps = [{agent: int(actions[step, 0]) for agent, actions in script.items()} for step in range(STEPS)]

    def episode() -> None:
        env.reset()
        for actions in steps:
            env.step(actions)

    return episode


def jaxmarl(scenario: str, num_envs: int, agents: int | None) -> Episode:
    """Its public `step` under vmap. The whole episode is one jitted scan, with no Python between steps."""
    import jax
    from jaxmarl import make

    version = 4 if scenario == "simple_speaker_listener" else 3
    counts = {"num_agents": agents, "num_landmarks": agents} if agents else {}
    env = make(f"MPE_{scenario}_v{version}", action_type="Discrete", **counts)
    script = draw_actions({agent: env.action_space(agent) for agent in env.agents}, num_envs)
    script = jax.tree.map(jax.numpy.asarray, script)
    keys = jax.random.split(jax.random.PRNGKey(0), (STEPS, num_envs))
    _, state = jax.jit(jax.vmap(env.reset))(keys[0])
    step = jax.jit(jax.vmap(env.step))

    # The results are carried along, or XLA would not compute them.
    @jax.jit
    def play(results, keys, script):
        return jax.lax.scan(lambda last, now: (step(now[0], last[1], now[1]), None), results, (keys, script))[
            0
        ]

    shapes = jax.eval_shape(step, keys[0], state, {agent: actions[0] for agent, actions in script.items()})
    obs, _, *rest = jax.tree.map(lambda like: jax.numpy.zeros(like.shape, like.dtype), shapes)
    return lambda: jax.block_until_ready(play((obs, state, *rest), keys, script))


def vmas(scenario: str, num_envs: int, agents: int | None) -> Episode:
    import torch
    from vmas import make_env

    counts = {"n_agents": agents} if agents else {}
    env = make_env(scenario, num_envs, continuous_actions=False, max_steps=STEPS, seed=0, **counts)
    steps = [env.get_random_actions() for _ in range(STEPS)]

    @torch.no_grad()
    def episode() -> None:
        env.reset()
        for actions in steps:
            env.step(actions)

    return episode


def draw_actions(spaces: dict, num_envs: int) -> dict:
    rng = np.random.default_rng(0)
    return {agent: rng.integers(space.n, size=(STEPS, num_envs)) for agent, space in spaces.items()}


def rate(episode: Episode, num_envs: int, seconds: float) -> float:
    """From the median episode, after one that warms up."""
    episode()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        episode()
        times.append(time.perf_counter() - start)
    return STEPS * num_envs / statistics.median(times)


def short(number: float | None) -> str:
    if number is None:
        return ""
    scale, unit = (1e6, "M") if number >= 999_500 else (1e3, "k") if number >= 999.5 else (1, "")
    return f"{number / scale:.3g}{unit}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenarios", nargs="*", default=SCENARIOS, metavar="SCENARIO")
    parser.add_argument("--envs", nargs="+", type=int, default=[128, 4096])
    parser.add_argument(
        "--peers", nargs="*", choices=["mpe2", "jaxmarl", "vmas"], help="default: those installed"
    )
    parser.add_argument("--agents", type=int, help="the number of agents of simple_spread")
    parser.add_argument("--seconds", type=float, default=0.3, help="spent on each figure")
    args = parser.parse_args()
    if unknown := set(args.scenarios) - set(SCENARIOS):
        parser.error(f"unknown scenario {min(unknown)}; choose from {', '.join(SCENARIOS)}")
    if args.agents and args.scenarios != ["simple_spread"]:
        parser.error("--agents goes with simple_spread alone")
    peers = list(filter(find_spec, ["mpe2", "jaxmarl", "vmas"])) if args.peers is None else args.peers
    for peer in peers:
        import_module(peer)

    print("| scenario | envs | marl_runtime | mpe2, one env | JaxMARL | VMAS | ratio to the faster |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for scenario in args.scenarios:
        bare = rate(mpe2(scenario, args.agents), 1, args.seconds) if "mpe2" in peers else None
        batched = [
            peer for peer in (jaxmarl, vmas) if peer.__name__ in peers and scenario not in ONLY_IN_MPE2
        ]
        for num_envs in args.envs:
            rates = {
                library: rate(library(scenario, num_envs, args.agents), num_envs, args.seconds)
                for library in (ours, *batched)
            }
            ratio = f"{rates[ours] / max(map(rates.get, batched)):.1f}" if batched else ""
            figures = map(short, (rates[ours], bare, rates.get(jaxmarl), rates.get(vmas)))
            print(f"| {scenario} | {num_envs:,} | {' | '.join(figures)} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
