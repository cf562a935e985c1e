"""Env steps a second: the compiled envs beside their Python originals and their batched peers.

    python benchmarks/stepping.py [SCENARIO ...] [--envs 128 4096] [--peers mpe2 jaxmarl vmas] [--agents 30]
    python benchmarks/stepping.py --grids [ID ...] [--envs 128 4096] [--peers lbforaging rware jumanji]

The first times the MPE, and the second Foraging and the Warehouse. Each library plays whole episodes with
resets, on discrete actions drawn beforehand, and with its default threads. The peers come with the
`benchmark` extra.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from marl_runtime import foraging, make_vec_env, warehouse
from marl_runtime.compiled.gym_tasks import GymTask
from marl_runtime.envs.contract import VectorEnv
from marl_runtime.mpe import SCENARIO_NAMES, CompiledEnv, find_scenario

STEPS = 25
SCENARIOS = [name.removeprefix("mpe/") for name in SCENARIO_NAMES if name.startswith("mpe/")]
ONLY_IN_MPE2 = ("collect_treasure", "simple_formation", "simple_line")
GRIDS = [
    *("Foraging-8x8-2p-2f-coop-v3", "Foraging-2s-10x10-3p-3f-v3", "Foraging-15x15-4p-5f-v3"),
    *("rware-tiny-2ag-v2", "rware-tiny-4ag-v2", "rware-small-4ag-v2"),
]
MPE_PEERS, GRID_PEERS = ["mpe2", "jaxmarl", "vmas"], ["lbforaging", "rware", "jumanji"]
Episode = Callable[[], object]


def ours(scenario: str, num_envs: int, agents: int | None) -> Episode:
    scenario = find_scenario(f"mpe/{scenario}")(**({"N": agents} if agents else {}))
    return vector_episode(CompiledEnv(scenario, num_envs))


def vector_episode(env: VectorEnv) -> Episode:
    """The public `env.step`, called from Python once a step."""
    env.reset(seed=0)
    length = env.spec.max_steps
    script = draw_actions(env.spec.action_spaces, env.num_envs, length)
    steps = [{agent: actions[step] for agent, actions in script.items()} for step in range(length)]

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


def original(task: GymTask, length: int) -> Episode:
    """The package's own env, without Gymnasium's wrappers."""
    env = task.original().unwrapped
    env.reset(seed=0)
    steps = np.hstack(list(draw_actions(dict(enumerate(env.action_space)), 1, length).values())).tolist()

    def episode() -> None:
        for actions in steps:
            if env.step(actions)[2]:
                env.reset()

    return episode


def jumanji(task: GymTask, num_envs: int, length: int) -> list[Episode]:
    """A jitted scan of `step`: under each of its two wrappers that reset ended envs, and under none."""
    import jax
    from jumanji.environments import LevelBasedForaging, RobotWarehouse
    from jumanji.environments.routing.lbf.generator import RandomGenerator as Field
    from jumanji.environments.routing.robot_warehouse.generator import RandomGenerator as Floor
    from jumanji.wrappers import AutoResetWrapper, VmapAutoResetWrapper, VmapWrapper

    given = task.options
    if task.package == "lbforaging":
        sizes = given["field_size"][0], given["players"], given["max_num_food"], given["sight"]
        env, choices = LevelBasedForaging(Field(*sizes, force_coop=given["force_coop"]), time_limit=length), 6
    else:
        names = (
            "shelf_rows",
            "shelf_columns",
            "column_height",
            "n_agents",
            "sensor_range",
            "request_queue_size",
        )
        env, choices = RobotWarehouse(Floor(*map(given.get, names)), time_limit=length), 5
    script = jax.random.randint(jax.random.PRNGKey(0), (length, num_envs, env.num_agents), 0, choices)
    keys = jax.random.split(jax.random.PRNGKey(1), num_envs)

    def episode_of(batch) -> Episode:
        # The results are carried along, or XLA would not compute them.
        @jax.jit
        def play(first, script):
            return jax.lax.scan(lambda last, now: (batch.step(last[0], now), None), first, script)[0]

        return lambda: jax.block_until_ready(play(first, script))

    first = jax.jit(jax.vmap(env.reset))(keys)
    return list(
        map(episode_of, [VmapWrapper(AutoResetWrapper(env)), VmapAutoResetWrapper(env), VmapWrapper(env)])
    )


def draw_actions(spaces: dict, num_envs: int, length: int = STEPS) -> dict:
    rng = np.random.default_rng(0)
    return {agent: rng.integers(space.n, size=(length, num_envs)) for agent, space in spaces.items()}


def rate(episode: Episode, num_envs: int, seconds: float, length: int = STEPS) -> float:
    """From the median episode, after one that warms up."""
    episode()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        episode()
        times.append(time.perf_counter() - start)
    return length * num_envs / statistics.median(times)


def short(number: float | None) -> str:
    if number is None:
        return ""
    scale, unit = (1e6, "M") if number >= 999_500 else (1e3, "k") if number >= 999.5 else (1, "")
    return f"{number / scale:.3g}{unit}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO")
    parser.add_argument(
        "--grids", nargs="*", metavar="ID", help="time lbforaging's and rware's tasks instead"
    )
    parser.add_argument("--envs", nargs="+", type=int, default=[128, 4096])
    parser.add_argument("--peers", nargs="*", choices=MPE_PEERS + GRID_PEERS, help="default: those installed")
    parser.add_argument("--agents", type=int, help="the number of agents of simple_spread")
    parser.add_argument("--seconds", type=float, default=0.3, help="spent on each figure")
    args = parser.parse_args()
    if unknown := set(args.scenarios) - set(SCENARIOS):
        parser.error(f"unknown scenario {min(unknown)}; choose from {', '.join(SCENARIOS)}")
    if args.agents and args.scenarios != ["simple_spread"]:
        parser.error("--agents goes with simple_spread alone")
    fitting = MPE_PEERS if args.grids is None else GRID_PEERS
    peers = list(filter(find_spec, fitting)) if args.peers is None else args.peers
    for peer in peers:
        import_module(peer)
    if args.grids is None:
        time_particles(args, peers)
        return
    tasks = {
        name: foraging.find_task(f"gym:lbforaging:{name}") or warehouse.find_task(f"gym:rware:{name}")
        for name in args.grids or GRIDS
    }
    if unknown := [name for name, task in tasks.items() if task is None]:
        parser.error(f"unknown task {unknown[0]}; name one like {GRIDS[0]} or {GRIDS[-1]}")
    time_grids(args, list(tasks.values()), peers)


def time_grids(args: argparse.Namespace, tasks: list[GymTask], peers: list[str]) -> None:
    print("| task | envs | marl_runtime | the original | ratio | Jumanji | ratio | with no resets | ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for task in tasks:
        length = task.game().max_steps
        bare = rate(original(task, length), 1, args.seconds, length) if task.package in peers else None
        for num_envs in args.envs:
            env = make_vec_env(f"gym:{task.package}:{task.env_id}", num_envs, compiled=True)
            own, batched = rate(vector_episode(env), num_envs, args.seconds, length), [None, None]
            if "jumanji" in peers:
                rates = [
                    rate(each, num_envs, args.seconds, length) for each in jumanji(task, num_envs, length)
                ]
                batched = [max(rates[:2]), rates[2]]
            others = (f"{short(other)} | {short(other and own / other)}" for other in (bare, *batched))
            print(f"| {task.env_id} | {num_envs:,} | {short(own)} | {' | '.join(others)} |", flush=True)


def time_particles(args: argparse.Namespace, peers: list[str]) -> None:
    print("| scenario | envs | marl_runtime | mpe2, one env | JaxMARL | VMAS | ratio to the faster |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for scenario in args.scenarios or SCENARIOS:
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
