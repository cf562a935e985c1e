"""The vector env plays an env as PettingZoo's own loops do."""

from collections import defaultdict
from functools import partial, reduce

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.classic import tictactoe_v3
from pettingzoo.utils import conversions, wrappers

from marl_runtime import make_vec_env
from marl_runtime.envs.checker import check_env
from tests.envs.playing import column, idle_steps, random_steps

pytestmark = pytest.mark.filterwarnings("ignore:The base environment")


class Game:
    """Rewards and observations depend on the seed and on every action so far. `lives` counts rounds."""

    metadata, render_mode = {"name": "game"}, None
    sight, choice = spaces.Box(0, 1000, (2,)), spaces.Discrete(3)

    def __init__(self, lives, limit):
        self.possible_agents = [f"p{index}" for index in range(len(lives))]
        self.lives, self.limit = dict(zip(self.possible_agents, lives, strict=True)), limit

    def observation_space(self, agent):
        return self.sight

    def action_space(self, agent):
        return self.choice

    def begin(self, seed):
        self.rng, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self.round = self.story = 0

    def observe(self, agent):
        return np.float32([self.round, (self.story + int(agent[1])) % 997])

    def play(self, action):
        self.story = (3 * self.story + action + 1) % 997
        return {agent: int(self.rng.integers(-2, 3)) * (action + 1) / 4 for agent in self.agents}

    def end_round(self):
        self.round += 1
        dead = {agent: self.round >= self.lives[agent] for agent in self.agents}
        return dead, {agent: self.round >= self.limit and not dead[agent] for agent in self.agents}


class TurnGame(Game, AECEnv):
    """Without `deads_first`, an agent that has ended waits for its usual turn, and is paid until then."""

    def __init__(self, lives, limit, deads_first=True):
        super().__init__(lives, limit)
        self.deads_first = deads_first

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos, self.agent_selection = {agent: {} for agent in self.agents}, self.agents[0]

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            if self.agents and self.agent_selection not in self.agents:
                self.agent_selection = next((a for a in self.agents if a > mover), self.agents[0])
            return
        self._cumulative_rewards[mover] = 0
        self.rewards = self.play(action)
        self._accumulate_rewards()
        if mover == self.agents[-1]:
            self.terminations, self.truncations = self.end_round()
        self.agent_selection = next((a for a in self.agents if a > mover), self.agents[0])
        if self.deads_first:
            self._deads_step_first()


class RoundGame(Game, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed)
        return {agent: self.observe(agent) for agent in self.agents}, {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards = self.play(sum(int(actions[agent]) for agent in self.agents))
        dead, cut = self.end_round()
        self.agents = [agent for agent in self.agents if not dead[agent] and not cut[agent]]
        return {agent: self.observe(agent) for agent in dead}, rewards, dead, cut, {a: {} for a in dead}


class Tenfold(wrappers.BaseWrapper):
    def last(self, observe=True):
        obs, reward, *rest = self.env.last(observe)
        return obs, 10 * reward, *rest


def action_at(move, agent):
    return (move * move + int(agent[1])) % 3


def aec_loop(env, seed):
    env.reset(seed=seed)
    moves, returns, ends, views = 0, defaultdict(float), {}, []
    for agent in env.agent_iter():
        obs, reward, terminated, truncated, _ = env.last()
        returns[agent] += reward
        if terminated or truncated:
            ends[agent] = obs.tolist(), terminated, truncated
            env.step(None)
        else:
            views.append((agent, obs.tolist()))
            env.step(action_at(moves, agent))
            moves += 1
    return moves, dict(returns), ends, views


def parallel_loop(env, seed):
    obs, _ = env.reset(seed=seed)
    moves, returns, ends, views = 0, defaultdict(float), {}, []
    while env.agents:
        views += [(agent, obs[agent].tolist()) for agent in env.agents]
        obs, rewards, dead, cut, _ = env.step({agent: action_at(moves, agent) for agent in env.agents})
        moves += 1
        for agent, reward in rewards.items():
            returns[agent] += reward
        # MultiEpisodeParallelEnv hides the flag of an agent that ends before the others.
        ends |= {a: (obs[a].tolist(), dead[a] or not cut[a], cut[a]) for a in dead if a not in env.agents}
    return moves, dict(returns), ends, views


def our_loop(factory):
    """The seed that the env was given, and the same account of its first episode."""
    seeds = []

    def noting_seeds():
        env = factory()
        reset = env.reset
        env.reset = lambda seed=None, options=None: (seeds.append(seed), reset(seed=seed, options=options))[1]
        return env

    with make_vec_env(noting_seeds) as env:
        env.reset(seed=0)
        seed, agents = seeds[-1], env.possible_agents
        moves, returns, ends, views = 0, dict.fromkeys(agents, 0.0), {}, []
        while True:
            views += [(a, env.frame.obs[a][0].tolist()) for a in agents if env.frame.acting[a][0]]
            step = env.step({agent: [action_at(moves, agent)] for agent in agents})
            moves += 1
            for agent in agents:
                returns[agent] += float(step.rewards[agent][0])
                flags = step.terminations[agent][0], step.truncations[agent][0]
                if any(flags):
                    ends[agent] = step.reached.obs[agent][0].tolist(), *flags
            if step.ended[0]:
                return seed, (moves, returns, ends, views)


def sized(wrapper):
    return st.integers(1, 3).map(lambda size: lambda env: wrapper(env, size))


def stacks(*choices):
    return st.lists(st.one_of(*choices), max_size=3)


def wrapped(env, stack):
    return reduce(lambda inner, wrapper: wrapper(inner), stack, env)


LIVES, LIMITS = st.lists(st.integers(1, 7), min_size=1, max_size=3), st.integers(1, 6)
AEC_STACKS = stacks(
    *map(sized, (wrappers.FrameSkipV1, wrappers.FrameStackV3, wrappers.DelayObservationV1)),
    sized(wrappers.MaxObservationV1),
    st.just(lambda env: wrappers.ClipRewardV1(env, -0.25, 0.5)),
    st.just(wrappers.OrderEnforcingWrapper),
    st.just(wrappers.AssertOutOfBoundsWrapper),
)
OUTERMOST = st.one_of(st.just(lambda env: env), st.just(Tenfold), sized(wrappers.MultiEpisodeEnv))
PARALLEL_STACKS = stacks(
    *map(sized, (wrappers.FrameSkipParallelV1, wrappers.FrameStackV3, wrappers.DelayObservationParallelV1)),
    sized(wrappers.MultiEpisodeParallelEnv),
    st.just(lambda env: wrappers.ClipRewardParallelV1(env, -0.25, 0.5)),
)
SEEDED = settings(max_examples=120, derandomize=True, deadline=None, database=None)


@SEEDED
@given(LIVES, LIMITS, st.sampled_from(["deads first", "deads wait", "converted"]), AEC_STACKS, OUTERMOST)
def test_aec_envs_under_wrappers_give_the_numbers_of_agent_iter(lives, limit, kind, stack, outermost):
    def factory():
        if kind == "converted":
            return outermost(wrapped(conversions.parallel_to_aec(RoundGame(lives, limit)), stack))
        return outermost(wrapped(TurnGame(lives, limit, kind == "deads first"), stack))

    seed, ours = our_loop(factory)
    assert ours == aec_loop(factory(), seed)


@SEEDED
@given(LIVES, LIMITS, PARALLEL_STACKS)
def test_parallel_envs_under_wrappers_give_the_numbers_of_their_loop(lives, limit, stack):
    seed, ours = our_loop(lambda: wrapped(RoundGame(lives, limit), stack))
    assert ours == parallel_loop(wrapped(RoundGame(lives, limit), stack), seed)


class Noisy(TurnGame):
    def observe(self, agent):
        return super().observe(agent) + np.float32(self.rng.random())


class Shy(TurnGame):
    def observe(self, agent):
        assert agent == self.agent_selection
        return super().observe(agent)


@pytest.mark.parametrize("kind", [Noisy, Shy])
def test_an_env_is_not_disturbed_by_looks_that_its_own_loop_never_takes(kind):
    seed, ours = our_loop(lambda: kind([2, 9, 9], 4))
    assert ours == aec_loop(kind([2, 9, 9], 4), seed)


class Careless(TurnGame):
    """Two players earn 1 for each of three rounds, and one of the two accounts is kept wrongly."""

    def __init__(self, fault):
        super().__init__([9, 9], 3)
        self.fault = fault

    def play(self, action):
        if self.agent_selection == "p1":
            return dict.fromkeys(self.agents, 1)
        return self.rewards if self.fault == "rewards never cleared" else dict.fromkeys(self.agents, 0)

    def _was_dead_step(self, action):
        final = dict(self.rewards)
        super()._was_dead_step(action)
        if self.fault == "final reward booked again":
            self.rewards.update({agent: final[agent] for agent in self.agents})
            super()._accumulate_rewards()

    def _accumulate_rewards(self):
        if self.fault == "last() never zeroed":
            self._cumulative_rewards = dict.fromkeys(self.agents, self.round + (self.agent_selection == "p1"))
        elif self.fault != "last() never filled" and self.agent_selection == "p1":
            super()._accumulate_rewards()
        if self.fault == "rewards cleared too early":
            self._clear_rewards()


@pytest.mark.parametrize(
    ("fault", "counted", "paid"),
    [
        (None, None, [0, 1, 0, 1, 0, 1]),
        ("rewards never cleared", "last()", [0, 1, 0, 1, 0, 1]),
        ("rewards cleared too early", "last()", [0, 0, 1, 0, 1, 1]),
        ("last() never zeroed", "env.rewards", [0, 1, 0, 1, 0, 1]),
        ("final reward booked again", "env.rewards", [0, 1, 0, 1, 0, 1]),
        ("last() never filled", "env.rewards", [0, 1, 0, 1, 0, 1]),
    ],
)
def test_where_the_two_accounts_disagree_the_sound_one_counts_and_the_check_says_so(
    build, fault, counted, paid
):
    factory = partial(Careless, fault)
    assert column(idle_steps(build(factory), 6), lambda step: step.rewards["p1"]) == paid
    problems = [finding.problem for finding in check_env(partial(make_vec_env, factory), 12).findings]
    assert len(problems) == bool(fault)
    assert all("disagree" in problem and problem.endswith(f"counts {counted}.") for problem in problems)


class Doubled(conversions.turn_based_aec_to_parallel_wrapper):
    def step(self, actions):
        obs, rewards, *rest = super().step(actions)
        return obs, {agent: 2 * reward for agent, reward in rewards.items()}, *rest


@pytest.mark.parametrize(
    ("convert", "prize"),
    [
        (conversions.turn_based_aec_to_parallel, 1),
        (Doubled, 2),
        (lambda env: wrappers.ClipRewardParallelV1(Doubled(env), -0.5, 0.5), 0.5),
    ],
)
def test_the_turn_based_conversion_stays_turn_based_when_wrapped_or_subclassed(build, convert, prize):
    env = build(lambda: convert(tictactoe_v3.env()), 4)
    env.reset(seed=0)
    steps = random_steps(env, 20)
    assert env.spec.turn_based
    assert all((sum(step.current.acting.values()) == 1).all() for step in steps)
    assert {abs(reward) for step in steps for reward in step.rewards["player_1"]} == {0, prize}
