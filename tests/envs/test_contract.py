"""What every back end promises."""

import random

import numpy as np
import pytest
from gymnasium import spaces

from marl_runtime.envs.sampling import sample_actions
from marl_runtime.envs.wrappers import EpisodeStatistics, FrameStack
from marl_runtime.errors import EnvError, UsageError
from tests.envs.playing import column, idle_steps, random_steps, record, zeros
from tests.envs.toys import Clock, Trap, Turns, clock, nested


@pytest.mark.parametrize("compiled", [True, False])
def test_unequal_observations_keep_their_own_shapes(make, compiled):
    env = make("mpe/simple_speaker_listener", 4, compiled=compiled)
    obs, infos = env.reset(seed=0)
    assert {agent: value.shape for agent, value in obs.items()} == {
        "speaker_0": (4, 3),
        "listener_0": (4, 11),
    }
    assert len(infos["speaker_0"]) == 4
    step = random_steps(env, 25)[-1]
    assert (
        step.ended.all() and step.truncations["speaker_0"].all() and not step.terminations["speaker_0"].any()
    )
    assert [cell.shape for cell in step.current.ragged()[3]] == [(3,), (11,)]
    assert env.spec.state_is_joined and env.spec.max_steps == 25 and env.spec.compiled == compiled
    np.testing.assert_array_equal(step.reached.state, np.hstack(list(step.reached.obs.values())))


class Lazy:
    def __init__(self, frames):
        self.frames = frames

    def __array__(self, dtype=None, copy=None):
        return np.array(self.frames, dtype)


def test_a_lazy_array_is_read_afresh_on_every_step(make):
    lazy = clock(
        lambda env, _: Lazy([max(0, env.t - 2), max(0, env.t - 1), env.t]),
        observation_space=spaces.Box(0, 9, (3,)),
    )
    assert idle_steps(make(lazy), 3)[-1].current.obs["a"].tolist() == [[1, 2, 3]] * 2
    assert idle_steps(FrameStack(make(Clock), 3), 3)[-1].current.obs["a"][..., 0].tolist() == [[1, 2, 3]] * 2


def test_copies_that_draw_from_the_global_streams_differ_and_repeat(make):
    draws = clock(
        lambda *_: np.array([np.random.rand(), random.random()]),
        observation_space=spaces.Box(0, 1, (2,), np.float64),
    )
    env = make(draws, 8)
    first, again, other = (env.reset(seed=seed)[0]["a"] for seed in (1, 1, 2))
    assert len(set(first.ravel())) == 16
    np.testing.assert_array_equal(first, again)
    assert not set(first.ravel()) & set(other.ravel())
    assert not set(other.ravel()) & set(env.reset()[0]["a"].ravel())


def test_the_callers_global_streams_neither_matter_nor_move(build):
    def play(callers_seed, with_env):
        np.random.seed(callers_seed)
        random.seed(callers_seed)
        np.random.normal()  # leaves a second draw cached
        steps = None
        if with_env:
            env = build(nested)
            env.reset(seed=0)
            steps = record(random_steps(env, 9))
        return steps, (np.random.normal(), np.random.rand(), random.random())

    assert play(1, True)[0] == play(2, True)[0]
    assert play(1, True)[1] == play(1, False)[1]


def test_an_episode_depends_only_on_seed_slot_and_number(build):
    short, long = build(clock(limit=2), 2), build(clock(limit=3), 5)
    idle_steps(short, 4, seed=9)
    idle_steps(long, 6, seed=9)
    assert short.get_attr("seed") == long.get_attr("seed")[:2]


def test_the_env_is_reset_only_when_its_last_agent_ends(make):
    env = EpisodeStatistics(make(clock(lives={"A": [(0, 2)], "B": [(0, None)]})))
    steps = idle_steps(env, 5)
    assert column(steps, lambda s: s.ended) == [False] * 4 + [True]
    assert column(steps, lambda s: s.terminations["A"]) == [False, True, False, False, False]
    assert column(steps, lambda s: s.truncations["B"]) == [False] * 4 + [True]
    assert column(steps, lambda s: s.reached.obs["A"]) == [[1], [2], [0], [0], [0]]
    assert column(steps, lambda s: s.current.obs["A"]) == [[1], [0], [0], [0], [0]]
    assert column(steps, lambda s: s.reached.alive["A"]) == [True, True, False, False, False]
    assert column(steps, lambda s: s.reached.acting["A"]) == [True, False, False, False, False]
    assert column(steps, lambda s: s.current.alive["A"]) == [True, False, False, False, True]
    assert env.get_attr("resets") == [2, 2]
    assert steps[2].current.action_mask["B"].tolist() == [[True] * 3] * 2
    assert env.episodes[0].lengths == {"A": 2, "B": 5}


class Lingering(Clock):
    """Keeps a dead agent listed, flagged and paid, and looks up its action, as careless envs do."""

    def step(self, actions):
        assert set(actions) == {"a", "b"}
        self.t += 1
        obs, paid = (self._each(make, self.agents) for make in (self.observe, self.pay))
        return obs, paid, {"a": self.t >= 3, "b": False}, dict.fromkeys(self.agents, self.t == 10), {}


class Vanishing(Clock):
    """Drops an agent from the list and the dicts with no flag."""

    def step(self, actions):
        obs, *rest = super().step(actions)
        if self.t == 3:
            self.agents.remove("a")
            del obs["a"]
        return obs, *rest


@pytest.mark.parametrize(
    ("factory", "paid_later"),
    [
        (clock(lives={"a": [(0, 3)], "b": [(0, None)]}, limit=10), 0),
        (Lingering, 1),
        (lambda: Vanishing(limit=10), 0),
    ],
)
def test_an_agent_ends_once_and_gets_what_the_env_goes_on_paying(build, factory, paid_later):
    steps = idle_steps(build(factory), 10)
    assert column(steps, lambda s: s.rewards["a"]) == [1, 1, 1] + [paid_later] * 7
    assert (
        column(steps, lambda s: s.terminations["a"] | s.truncations["a"])
        == [False, False, True] + [False] * 7
    )
    assert column(steps, lambda s: s.ended) == [False] * 9 + [True]


@pytest.mark.parametrize("place", ["observation", "info"])
def test_masks_hold_beside_a_death(make, place):
    mask, lives = np.array([1, 0, 1], np.int8), {"a": [(0, None)], "b": [(0, 2)]}
    space = spaces.Dict({"action_mask": spaces.MultiBinary(3)})
    in_observation = clock(lambda *_: {"action_mask": mask}, observation_space=space, lives=lives)
    env = make(
        in_observation
        if place == "observation"
        else clock(inform=lambda *_: {"action_mask": mask}, lives=lives),
        16,
    )
    assert env.spec.masked_agents == {"a", "b"}
    frame = idle_steps(env, 3)[-1].current
    assert frame.action_mask["a"].tolist() == [[True, False, True]] * 16
    assert frame.action_mask["b"].tolist() == [[True, False, False]] * 16
    assert set(sample_actions(env, np.random.default_rng(0))["a"]) == {0, 2}


def test_rewards_earned_off_turn_arrive(make):
    env = EpisodeStatistics(make(Turns))
    steps = idle_steps(env, 6)
    assert env.spec.turn_based
    assert column(steps, lambda s: s.rewards["B"]) == [2, 0, 2, 0, 2, 0]
    assert column(steps, lambda s: s.current.acting["B"]) == [True, False, True, False, True, False]
    assert column(steps, lambda s: s.reached.obs["A"]) == [[moves, 0] for moves in range(1, 7)]
    assert steps[-1].terminations["A"].all() and steps[-1].terminations["B"].all()
    assert env.episodes[0].returns == {"A": 0, "B": 6}
    assert env.step({"A": [0, 1]}).rewards["B"].tolist() == [2, 2]


@pytest.mark.parametrize(("num_envs", "steps"), [(3, 100), (128, 8)])
@pytest.mark.thorough(but=["3-100"])
def test_back_ends_agree_to_the_byte(build, num_envs, steps):
    records = []
    for workers in (0, 1, 2):
        env = build(nested, num_envs, workers=workers)
        env.reset(seed=3)
        records.append(record(random_steps(env, steps)))
        assert env.workers == workers
    assert records[0] == records[1] == records[2]


class Reusing(Clock):
    def __init__(self):
        super().__init__(limit=2)
        self.array, self.info = np.zeros(1, np.float32), {"seen": []}

    def observe(self, agent):
        self.array[0] = self.t
        return self.array

    def inform(self, agent):
        self.info["seen"][:] = [self.t]
        return self.info


def test_returned_arrays_are_the_callers_to_keep(make):
    env = make(Reusing)
    first, last, _ = idle_steps(env, 3)
    assert [last.reached.obs["a"][0, 0], last.current.obs["a"][0, 0], first.current.obs["a"][0, 0]] == [
        2,
        0,
        1,
    ]
    assert [step.infos["a"][1] for step in (first, last)] == [{"seen": [1]}, {"seen": [2]}]
    env.frame.acting["a"][:] = False
    with pytest.raises(UsageError, match="found 7"):
        env.step({"a": [7, 7], "b": [0, 0]})


def test_a_reset_by_hand_after_an_end_gives_a_real_first_step(make):
    env = make(clock(limit=2))
    assert idle_steps(env, 2)[-1].ended.all()
    env.reset()
    step = env.step(zeros(env))
    assert step.current.obs["a"].tolist() == [[1], [1]] and step.rewards["a"].tolist() == [1, 1]
    assert not step.ended.any() and not step.truncations["a"].any()


@pytest.mark.parametrize("fault", ["raise", "unpicklable", "exit"])
def test_an_envs_error_reaches_the_caller_with_index_and_traceback(make, fault):
    env = make(lambda: Trap(fault), 4)
    idle_steps(env, 2)
    with pytest.raises(
        EnvError, match=r"(?s)env 2: step\(\) raised .*the lava is missing.*toys.py.*in spring"
    ):
        env.step({"a": [0, 0, 2, 0], "b": [0] * 4})
    with pytest.raises(UsageError, match="call reset"):
        env.step(zeros(env))
    assert idle_steps(env, 1)[0].current.obs["a"].tolist() == [[1]] * 4


def test_inner_envs_can_be_called_read_and_given_options(make):
    env = make(clock(limit=2), 3)
    with pytest.raises(UsageError, match=r"call reset\(\) before step"):
        env.step(zeros(env))
    env.reset(seed=0, options={"level": 4})
    env.step({"a": [0, 1, 2], "b": [0, 0, 0]})
    assert [actions["a"] for actions in env.get_attr("actions")] == [0, 1, 2]
    assert env.call("pay", agent="a") == [1, 1, 1]
    env.step(zeros(env))
    assert env.get_attr("options") == [{"level": 4}] * 3
    with pytest.raises(UsageError, match="no attribute 'colour'"):
        env.get_attr("colour")
    env.close()
    env.close()
    with pytest.raises(UsageError, match="closed"):
        env.reset()


def test_an_env_that_seeds_the_global_stream_itself_draws_what_it_would_alone(build):
    class Seeding(Clock):
        def reset(self, seed=None, options=None):
            random.seed(5)
            np.random.seed(5)
            return super().reset(seed, options)

        def pay(self, agent):
            return random.randrange(999) + np.random.randint(999) if self.t in (3, 4) else 0

    alone = Seeding()
    alone.reset()
    expected = [alone.step({"a": 0, "b": 0})[1]["b"] for _ in range(5)]
    assert [step.rewards["b"].tolist() for step in idle_steps(build(Seeding), 10)] == [
        [paid] * 2 for paid in expected * 2
    ]
