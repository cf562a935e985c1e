import json

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.butterfly.knights_archers_zombies import knights_archers_zombies

from marl_runtime import make_vec_env
from marl_runtime.envs.checker import check_env
from marl_runtime.envs.entities import EntityTable, PaddedSequence
from marl_runtime.envs.sampling import sample_actions
from marl_runtime.envs.values import Mismatch
from marl_runtime.envs.wrappers import FrameStack, TransformObservation
from marl_runtime.errors import EnvError, UsageError
from marl_runtime.runs.spaces_json import space_from_json, space_to_json
from tests.entity_envs import ITEM, Basket, InLists, InTuples, LikeSMAC, in_turns
from tests.envs.toys import Clock


def play(env, steps=12):
    rng = np.random.default_rng(0)
    env.reset(seed=0)
    return [env.step(sample_actions(env, rng)).current for _ in range(steps)]


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("kind", [Basket, in_turns, InTuples, InLists, LikeSMAC])
def test_a_sequence_becomes_a_table_with_a_column_of_validity(kind, stack):
    env, sizes = make_vec_env(kind, 3, env_kwargs={"limit": 5, "stack": stack}), set()
    env.reset(seed=0)
    for _ in range(12):
        obs = env.step(sample_actions(env, np.random.default_rng(0))).current.obs["agent_1"]
        games = env.get_attr({Basket: "unwrapped", in_turns: "unwrapped"}.get(kind, "game"))
        assert env.observation_space("agent_1").contains(obs)
        for table, game in zip(obs["items"], games, strict=True):
            items = game.items["agent_1"].tolist()
            assert table.tolist() == [[*item, 1] for item in items] + [[0, 0, 0]] * (5 - len(items))
            sizes.add(len(items))
    assert sizes == {0, 1, 2, 3, 4}


def test_workers_give_the_same_tables_and_states():
    with make_vec_env(Basket, 2, workers=1, env_kwargs={"in_state": 3}) as apart:
        pairs = zip(play(apart), play(make_vec_env(Basket, 2, env_kwargs={"in_state": 3})), strict=True)
    for theirs, ours in pairs:
        assert np.array_equal(theirs.obs["agent_0"]["items"], ours.obs["agent_0"]["items"])
        assert theirs.state[..., -1].tolist() == [[1] * 3 + [0] * 61] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"limit": 3},
            r"Basket, env \d: observation of agent 'agent_\d': .* most 3 .* found 4 at \['items'\]",
        ),
        ({"limit": 4, "in_state": 6}, r"Basket, env 0: state\(\): .* most 4 .*max_entities.* found 6"),
    ],
)
def test_too_long_a_set_is_an_error(options, message):
    with pytest.raises(EnvError, match=message):
        play(make_vec_env(Basket, 2, env_kwargs=options))


@pytest.mark.parametrize("limit", [0, 2.5, "8", 10**6])
def test_the_limit_is_checked(limit):
    with pytest.raises(UsageError, match=r"max_entities.* from 1 to 10,000"):
        make_vec_env(Basket, env_kwargs={"limit": limit})


@pytest.mark.parametrize("given", [None, 3.0, "ab", [[1, 2, 3]], [[1, 2], [3]], np.ones(2), {"a": 1}])
def test_what_is_no_sequence_of_entities_is_not_padded(given):
    with pytest.raises(Mismatch):
        PaddedSequence(spaces.Sequence(ITEM), 4).pad(given)


@pytest.mark.parametrize(
    "entity", [spaces.Box(0, 9, ()), spaces.Box(0, 9, (2, 3), np.uint8), spaces.Box(0, 1, (2,), bool)]
)
def test_entities_of_any_shape_and_dtype_come_back_as_they_were(entity):
    space = space_from_json(json.loads(json.dumps(space_to_json(PaddedSequence(spaces.Sequence(entity), 4)))))
    entities = tuple(entity.sample() for _ in range(3))
    assert space.contains(table := space.pad(entities))
    assert np.array_equal(space.unpad(table), entities)


@pytest.mark.parametrize(
    ("keyword", "space", "instead"),
    [
        ("observation_space", spaces.Graph(ITEM, None), "nodes as a Sequence of Boxes"),
        ("observation_space", spaces.Text(4), "token numbers"),
        ("observation_space", spaces.OneOf([ITEM, ITEM]), "which case holds"),
        ("observation_space", spaces.Sequence(spaces.Discrete(3)), "must be of Boxes"),
        ("action_space", spaces.Sequence(ITEM), "a fixed length"),
    ],
)
def test_a_refused_space_says_what_to_use(keyword, space, instead):
    with pytest.raises(UsageError, match=f"space of agent 'a' holds .*{instead}"):
        make_vec_env(Clock, env_kwargs={keyword: space})


def test_tables_stay_tables_in_wrappers_and_files():
    stacked = FrameStack(make_vec_env(Basket, env_kwargs={"limit": 5}), 3).spec.observation_spaces["agent_0"]
    assert isinstance(stacked["items"], EntityTable) and stacked["items"].shape == (3, 5, 3)
    table = EntityTable(0, 1, (4, 3), valid_column=0)
    assert make_vec_env(Clock, env_kwargs={"observation_space": table}).spec.observation_spaces["a"] == table
    assert space_from_json(space_to_json(table)) == table
    assert table not in (EntityTable(0, 1, (4, 3)), spaces.Box(0, 1, (4, 3)))
    with pytest.raises(UsageError, match="a set is an EntityTable"):
        TransformObservation(make_vec_env(Basket), lambda obs: obs, spaces.Sequence(ITEM))


def test_the_checker_holds_only_real_entities_to_their_bounds():
    class Heavy(Basket):
        def _look(self):
            return {agent: x | {"items": [[5, 12]]} for agent, x in super()._look().items()}

    assert check_env(lambda n: make_vec_env(Basket, n), 20).works
    assert "was 12, outside [1, 9]" in check_env(lambda n: make_vec_env(Heavy, n), 20).findings[0].problem


def test_the_sequences_of_knights_archers_zombies_are_read():
    env = make_vec_env(knights_archers_zombies.parallel_env, env_kwargs={"obs_method": "vector-sequence"})
    sizes = {frame.obs["archer_0"][0, :, -1].sum() for frame in play(env, 30)}
    assert len(sizes) > 1 and min(sizes) >= 4
