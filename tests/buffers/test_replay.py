import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.conformance.envs import Sacrifice
from marl_runtime.buffers.returns import lambda_returns
from marl_runtime.buffers.transitions import TRUNCATED
from marl_runtime.buffers.windows import Windows
from marl_runtime.learners.off_policy import base as off_policy
from tests.harness import Harness
from tests.tasks import Task, numbers


class Stamped(Task):
    """Observations carry the episode's tag, the step and the length. The reward is the step."""

    ends_by_time_limit = True
    spaces = {"vector": (numbers(3), Discrete(2)), "image": (Box(0, 255, (8, 8), np.uint8), Discrete(2))}  # noqa: RUF012

    def begin(self):
        self.tag, self.length = self.rng.integers(10**6), self.rng.integers(1, 12)

    def observe(self, agent):
        return [self.tag, self.t, self.length] if agent == "vector" else np.full((8, 8), self.t)

    def reward(self, agent, actions):
        return self.t


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(1, 3), st.integers(1, 90), st.integers(1, 6), st.integers(0, 4), st.integers(12, 70))
def test_samples_are_true_runs_of_one_episode_however_often_the_ring_wraps(
    envs, capacity, length, burn_in, steps
):
    sizes = {"buffer_size": capacity, "sequence_length": length, "burn_in": burn_in}
    harness = Harness(Stamped, envs, algo="riql", hidden=[2], updates_per_step=0, **sizes)
    harness.advance(steps)
    sample = harness.learner.replay.sample(60, 1, False, True)
    (vectors,), (images,) = sample.observed.sources
    assert (vectors.dtype, vectors.shape[2:]) == (torch.float32, (1, 3))
    assert (images.dtype, images.shape[2:]) == (torch.uint8, (1, 8, 8))
    tag, t, episode_length = vectors[:, :, 0].unbind(-1)
    learn = torch.from_numpy(sample.drawn.learn)
    assert (images == t[..., None, None, None]).all()
    assert (tag == tag[0]).all()
    assert (t[1:] == t[:-1] + 1)[learn].all()
    assert (torch.from_numpy(sample.returns.rewards[..., 0]) == t[:-1])[learn].all()
    truncated = torch.from_numpy(sample.returns.endings[..., 0] == TRUNCATED)
    assert (truncated == (t[1:] == episode_length[1:]))[learn].all()
    first = learn.int().argmax(0)
    began = t.gather(0, first[None])[0]
    assert (began % length == 0).all()
    assert (learn.sum(0) == (episode_length[0] - began).clamp(max=length)).all()
    assert (first <= burn_in).all()
    assert (t[0] == began - first).all()


@settings(max_examples=20)
@given(st.integers(1, 3), st.integers(1, 90), st.integers(1, 9), st.integers(12, 70), st.booleans())
def test_n_step_returns_arrive_at_their_own_frames_however_often_the_ring_wraps(
    envs, capacity, n, steps, recurrent
):
    sizes = {"buffer_size": capacity, "n_step": n, "sequence_length": 3, "burn_in": 2, "gamma": 1}
    algo = "riddpg" if recurrent else "iddpg"
    harness = Harness(Stamped, envs, algo=algo, hidden=[2], updates_per_step=0, **sizes)
    harness.advance(steps)
    sample = harness.learner.replay.sample(60, n, False, recurrent)
    stamps, returns = sample.observed.sources[0][0][:, :, 0].numpy(), sample.returns
    rows, windows = np.nonzero(sample.drawn.learn)
    rewards, spans, ahead = (x[rows, windows, 0] for x in (returns.rewards, returns.steps, returns.ahead))
    (tag, t, _), (later_tag, later_t, _) = stamps[rows, windows].T, stamps[rows + ahead, windows].T
    assert (tag == later_tag).all() and (later_t == t + spans).all()
    assert ((spans >= 1) & (spans <= n)).all()
    assert (rewards == spans * (t + later_t - 1) / 2).all()


@given(st.integers(1, 20), st.integers(0, 2**16))
def test_lambda_returns_equal_the_plain_recursion(steps, seed):
    rng = np.random.default_rng(seed)
    one_step, values = rng.normal(size=(2, steps))
    following = np.arange(steps) + rng.integers(1, 4, steps)
    decay = rng.random(steps) * (following < steps) * (rng.random(steps) < 0.9)
    following, expected = np.minimum(following, steps - 1), one_step.copy()
    for t in reversed(range(steps)):
        expected[t] += decay[t] * (expected[following[t]] - values[t])
    found = lambda_returns(*map(torch.from_numpy, (one_step, values, decay, following)))
    assert found.tolist() == pytest.approx(expected)


def test_windows_get_their_whole_burn_in_and_every_step_can_be_drawn():
    harness = Harness(Stamped, 2, algo="riql", hidden=[2], updates_per_step=0, sequence_length=3, burn_in=2)
    steps = harness.advance(30)
    sample = harness.learner.replay.sample(2000, 1, False, True)
    stamps, learn = sample.observed.sources[0][0][:-1, :, 0, :2], torch.from_numpy(sample.drawn.learn)
    drawn = set(map(tuple, stamps[learn].tolist()))
    ended = [step.reached.obs["vector"][step.ended] for step in steps]
    assert drawn >= {
        (tag, t) for tag, _, length in np.concatenate(ended).tolist() for t in range(int(length))
    }
    first = learn.int().argmax(0)
    assert (first == stamps[..., 1].gather(0, first[None])[0].clamp(max=2)).all()


def test_windows_are_drawn_in_proportion_to_their_priorities():
    windows = Windows(rows=7, num_envs=1, length=1, burn_in=0)
    for _ in range(3):
        windows.advance(np.array([False]))
    windows.prioritise(np.array([0, 1, 2]), np.array([1.0, 2.0, 5.0]))
    windows.advance(np.array([False]))  # A new window gets the highest priority so far.
    drawn = windows.draw((np.arange(1300) + 0.5) / 1300)
    assert np.bincount(drawn.firsts).tolist() == [100, 200, 500, 500]


def test_prioritised_replay_weights_and_updates_by_the_formulas():
    harness = Harness(
        Stamped, algo="iql", hidden=[2], updates_per_step=0, prioritized=True, priority_beta=0.5, td_lambda=0
    )
    harness.advance(1)
    harness.learner.replay.windows.prioritise(np.array([0]), np.array([0.25]))
    harness.advance(1)
    harness.learner.replay.windows.prioritise(np.array([0]), np.array([4.0]))
    batch, sample = harness.learner.sample()
    assert batch.importance[:, 0].tolist() == pytest.approx(
        np.where(sample.drawn.firsts == 0, 0.5, 1.0), abs=1e-5
    )
    harness.learner.update = lambda batch: torch.full((1, 256), 32.0)
    harness.learner._learn()
    assert harness.learner.replay.sample(9, 1, False, False).drawn.priorities == pytest.approx(32**0.6)


@pytest.mark.parametrize("algo", ["iql", "riddpg"])
def test_an_early_death_under_a_common_reward_does_not_stretch_batches(algo):
    class Long(Sacrifice):
        length = 60

    sizes = {"sequence_length": 4, "burn_in": 0, "updates_per_step": 0}
    harness = Harness(Long, 4, algo=algo, hidden=[2], **sizes)
    harness.advance(61)
    assert len(harness.learner.sample()[0].acted) <= 6


def test_a_ring_of_automatic_size_keeps_it_on_resume(monkeypatch):
    def harness(size):
        monkeypatch.setattr(off_policy, "_AUTO_BYTES", size)
        return Harness(Stamped, algo="iql", hidden=[2], updates_per_step=0)

    first, second = harness(5000), harness(4000)
    first.advance(90)
    second.learner.load_state_dict(first.learner.state_dict())
    samples = [(torch.manual_seed(0), each.learner.sample()[1])[1] for each in (first, second)]
    assert torch.equal(*(sample.observed.sources[0][0] for sample in samples))
