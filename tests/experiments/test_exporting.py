import json

import numpy as np
import onnxruntime
import pytest
import torch

from marl_runtime import load_policy, train
from marl_runtime.experiments.exporting import export_run
from tests.experiments.toys import Menagerie

AGENTS = {
    "twin_*": {"rnn": "gru", "agent_id": True, "layer_norm": True},
    "../<mixed>": {"algo": "iql", "rnn": "lstm", "rnn_layers": 2, "input_norm": True},
    "camera": {"algo": "isac"},
    "idler": {"algo": "random"},
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    # A large output gain, so that what is observed and remembered decides the action.
    settings = {
        "hidden": [16],
        "output_gain": 2.0,
        "steps": 96,
        "num_envs": 2,
        "workers": 0,
        "eval_episodes": 0,
    }
    settings |= {"agents": AGENTS, "buffer_size": 200, "rollout_length": 12, "threads": 1}
    run = train(Menagerie, out=tmp_path_factory.mktemp("export") / "run", quiet=True, **settings)
    return run, export_run(run)


def flat(name, value):
    if not isinstance(value, dict | tuple):
        return {name: value}
    branches = value.items() if isinstance(value, dict) else enumerate(value)
    return {path: leaf for key, inner in branches for path, leaf in flat(f"{name}.{key}", inner).items()}


class OnnxAgent:
    """One agent in several envs, with nothing but its file."""

    def __init__(self, path, agent, envs):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.takes = {each.name: each for each in self.session.get_inputs()}
        slot = json.loads(self.session.get_modelmeta().custom_metadata_map["agents"])[agent]
        self.kept = {"agent_id": np.full(envs, slot)}
        if "memory" in self.takes:
            self.kept["memory"] = np.zeros((envs, self.takes["memory"].shape[1]), np.float32)

    def act(self, observations, infos):
        rows = [flat("obs", obs) for obs in observations]
        feed = {name: np.stack([row[name] for row in rows]) for name in rows[0]} | self.kept
        if "action_mask" in self.takes:
            free = np.ones(self.takes["action_mask"].shape[1])
            feed["action_mask"] = np.array([info.get("action_mask", free) for info in infos], bool)
        outputs = self.session.run(None, {name: feed[name] for name in self.takes})
        named = dict(zip((each.name for each in self.session.get_outputs()), outputs, strict=True))
        self.kept["memory"] = named.pop("next_memory", None)
        return named


@pytest.mark.parametrize("batch", [1, 4])
def test_onnxruntime_plays_whole_episodes_as_load_policy_does(exported, batch):
    run, files = exported
    envs, teams = [Menagerie() for _ in range(batch)], [load_policy(run, greedy=True) for _ in range(batch)]
    players = {agent: OnnxAgent(path, agent, batch) for agent, path in files.items()}
    seen, distinct = [env.reset(seed) for seed, env in enumerate(envs)], {agent: set() for agent in files}
    while envs[0].agents:
        expected = [team.act(*each) for team, each in zip(teams, seen, strict=True)]
        for agent, player in players.items():
            found = player.act([obs[agent] for obs, _ in seen], [infos[agent] for _, infos in seen])
            for row, actions in enumerate(expected):
                wanted = flat("action", actions[agent])
                assert {name for name in found if name.startswith("action")} == wanted.keys()
                for name, leaf in wanted.items():
                    np.testing.assert_allclose(found[name][row], leaf, atol=1e-4)
                    assert found[name].dtype == np.asarray(leaf).dtype
            distinct[agent].add(repr(found))
        seen = [env.step(actions)[::4] for env, actions in zip(envs, expected, strict=True)]
    assert all(len(actions) > 2 for actions in distinct.values())


def test_a_file_gives_the_distribution_that_the_team_samples_from(exported):
    run, files = exported
    (obs, infos), team, draws = Menagerie().reset(0), load_policy(run), []
    for _ in range(400):
        team.reset()
        draws.append(team.act({agent: obs[agent] for agent in ("twin_1", "camera")}, infos))
    found = {
        agent: OnnxAgent(path, agent, 2).act([obs[agent]] * 2, [infos[agent]] * 2)
        for agent, path in files.items()
    }
    shares = np.bincount([draw["twin_1"] - 2 for draw in draws], minlength=5) / len(draws)
    np.testing.assert_allclose(found["twin_1"]["probabilities"][1], shares, atol=0.08)
    low, middle, high = np.quantile([draw["camera"]["move"] for draw in draws], [0.16, 0.5, 0.84], axis=0)
    spread = found["camera"]["std.move"][1]
    assert (abs(found["camera"]["mean.move"][1] - middle) < 0.3 * spread).all()
    np.testing.assert_allclose(spread, (high - low) / 2, rtol=0.25)
    assert sorted(found["../<mixed>"]["probabilities"][0]) == [0] * 5 + [1] * 2


def test_agents_that_are_told_apart_by_default_each_get_a_file_that_needs_no_id(tmp_path):
    settings = {"steps": 4, "num_envs": 4, "eval_episodes": 0, "hidden": [8], "output_gain": 2.0}
    files = export_run(train("mpe/simple_spread", out=tmp_path, agent_id="auto", quiet=True, **settings))
    obs, found = np.zeros((3, 18), np.float32), []
    for slot, path in enumerate(files.values()):
        own = onnxruntime.InferenceSession(path).run(["probabilities"], {"obs": obs})
        shared = onnxruntime.InferenceSession(tmp_path / "onnx/agent.onnx")
        np.testing.assert_allclose(
            own, shared.run(["probabilities"], {"obs": obs, "agent_id": np.full(3, slot)})
        )
        found.append(repr(own))
    assert len(set(found)) == 3


def test_each_network_is_one_file_inside_the_folder(exported):
    run, files = exported
    assert files.keys() == {"twin_0", "twin_1", "../<mixed>", "camera"}
    assert files["twin_0"] == files["twin_1"]
    assert set(files.values()) == set((run.path / "onnx").iterdir())
    assert not any(torch.__path__[0].encode() in path.read_bytes() for path in files.values())
