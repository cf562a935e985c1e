"""The compiled warehouse, beside rware itself."""

import gymnasium
import numpy as np
import pytest
from rware.warehouse import Direction, RewardType

from marl_runtime import make_vec_env, warehouse
from marl_runtime.compiled.comparison import compare
from marl_runtime.compiled.env import StoppingEnv
from marl_runtime.errors import EnvError, UsageError

TINY = "gym:rware:rware-tiny-2ag-v2"
CRAMPED = {"layout": "xgxx\nxxgx\n.x..", "n_agents": 4, "request_queue_size": 5, "max_steps": 40}
"""Random robots deliver shelves here."""


def lockstep(name, options, steps, arrange=None):
    """Step both from one state, mostly forward. Returns all rewards."""
    task, rng = warehouse.find_task(name), np.random.default_rng(0)
    theirs, game = task.original(**options).unwrapped, task.game(**options)
    ours, paid = StoppingEnv(game), []
    theirs.reset(seed=0)
    ours.reset(seed=0)

    def copied():
        world = ours.batch.world(0)
        game.copy_from(world, theirs)
        return world

    for _ in range(steps):
        if arrange:
            arrange(theirs, rng)
        world = copied()
        for key, array in ours.batch.arrays.items():
            array[0] = getattr(world, key)
        ours.look()
        actions = rng.choice(5, len(game.agents), p=[0.04, 0.6, 0.1, 0.1, 0.16])
        rewards = theirs.step(actions)[1]
        step = ours.step(dict(zip(game.agents, actions[:, None], strict=True)))
        np.testing.assert_array_equal(np.ravel(list(step.rewards.values())), rewards)
        found, expected = ours.batch.world(0), copied()
        for key in ("cell", "heading", "carrying", "has_delivered", "robot_at", "idle_steps"):
            np.testing.assert_array_equal(getattr(found, key), getattr(expected, key), key)
        np.testing.assert_array_equal(found.shelf_at > 0, expected.shelf_at > 0)
        np.testing.assert_array_equal(np.bincount(found.shelf_at), np.bincount(expected.shelf_at))
        paid += rewards
    return paid


def start_over(env, rng):
    """Short episodes, in which robots begin with the shelf that they stand under."""
    if env._cur_steps == 12:
        env.reset()
        for agent in env.agents:
            shelves = (shelf for shelf in env.shelfs if (shelf.x, shelf.y) == (agent.x, agent.y))
            agent.carrying_shelf = next(shelves, None)


def scatter(env, rng):
    """Robots anywhere, most of them facing one of two cells."""
    cells = rng.permutation(env.highways.size)
    for agent, cell in zip(env.agents, cells, strict=False):
        agent.y, agent.x = divmod(int(cell), env.grid_size[1])
        agent.carrying_shelf = None
        down, across = np.subtract(divmod(cells[-1 - agent.x % 2], env.grid_size[1]), (agent.y, agent.x))
        facing = int(down > 0) if abs(down) > abs(across) else 2 + int(across > 0)
        agent.dir = Direction(facing if rng.random() < 0.6 else rng.integers(4))
    env._recalc_grid()


@pytest.mark.parametrize(("side", "robots"), [(3, 4), (3, 8), (6, 20)])
def test_knots_of_robots_come_apart_as_in_rware(side, robots):
    floor = {"layout": "\n".join(["g" + "." * (side - 1)] * side), "request_queue_size": 0}
    lockstep(TINY, floor | {"n_agents": robots}, 150, scatter)


@pytest.mark.parametrize(("reward_type", "amount"), [("global", 1), ("individual", 1), ("two_stage", 0.5)])
def test_deliveries_are_paid_as_in_rware(reward_type, amount):
    # With a second goal, a shelf on it could be requested and delivered in one step, by chance.
    options = CRAMPED | {
        "layout": "xgx\nx.x",
        "n_agents": 2,
        "request_queue_size": 3,
        "reward_type": reward_type,
    }
    assert lockstep(TINY, options, 400, start_over).count(amount) >= 5


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("-tiny-4ag-easy", {"max_steps": 30, "max_inactivity_steps": 30}),
        ("-tiny-2ag", CRAMPED | {"msg_bits": 2, "max_inactivity_steps": 9, "normalised_coordinates": True}),
        ("-img-2s-tiny-2h-3ag", CRAMPED),
        ("-imgdict-Nd-tiny-2ag", CRAMPED | {"reward_type": RewardType.GLOBAL}),
    ],
)
def test_steps_and_starts_match_rware(task, options):
    name = f"gym:rware:rware{task}-v2"
    with make_vec_env(name, compiled=False, env_kwargs=options) as original:
        assert compare(warehouse.find_task(name).game(**options), original, name, 40) == []


def test_every_registered_id_has_its_registered_options():
    ours = [spec for spec in gymnasium.registry.values() if spec.entry_point == "rware.warehouse:Warehouse"]
    assert len(ours) >= 228
    for spec in ours:
        task = warehouse.find_task(f"gym:rware:{spec.id}")
        assert task.for_original(task.options) == spec.kwargs


def test_the_name_is_compiled_by_default():
    env, original = make_vec_env(TINY, 2), make_vec_env(TINY, compiled=False)
    assert vars(env.spec) == vars(original.spec) | {"compiled": True}
    env.reset(seed=0)
    assert env.render(0).dtype == np.uint8 and not np.array_equal(env.render(0), env.render(1))


def test_an_uncovered_option_runs_rware(caplog):
    assert not make_vec_env(TINY, env_kwargs={"observation_type": "dict"}).spec.compiled
    assert "Running on rware" in caplog.text


def test_a_delivery_with_every_shelf_requested_is_an_error_as_in_rware():
    env = make_vec_env(TINY, 64, env_kwargs={"layout": "xg", "n_agents": 1, "request_queue_size": 1})
    env.reset(seed=0)
    env.step({"agent_0": np.full(64, 4)})
    with pytest.raises(EnvError, match="no shelf is left to request"):
        env.step({"agent_0": np.full(64, 1)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"request_queue_size": 33}, "request_queue_size must be a whole number from 0 to 32"),
        ({"shelf_columns": 2}, "must be odd"),
        ({"layout": "xx\n..."}, "lines of one length"),
        ({"reward_type": "globl"}, "Did you mean 'global'"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        make_vec_env(TINY, env_kwargs=options)
