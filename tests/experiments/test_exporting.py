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
        feed["action_mask"] = np.array([info.get("action_mask", 0) for info in infos], bool)
        outputs = self.session.run(None, {name: feed[name] for name in self.takes})
        named = dict(zip((each.name for each in self.session.get_outputs()), outputs, strict=True))
        self.kept["memory"] = named.pop("next_memory", None)
        return named


@pytest.mark.parametrize("batch", [1, 4])
def test_onnxruntime_plays_whole_episodes_as_load_policy_does(exported, batch):
    run, files = exported
    envs, teams = [Menagerie() for _ in range(batch)], [load_policy(run) for _ in range(batch)]
    players = {agent: OnnxAgent(path, agent, batch) for agent, path in files.items()}
    seen, distinct = [env.reset(seed) for seed, env in enumerate(envs)], {agent: set() for agent in files}
    while envs[0].agents:
        expected = [team.act(*each) for team, each in zip(teams, seen, strict=True)]
        for agent, player in players.items():
            found = player.act([obs[agent] for obs, _ in seen], [infos[agent] for _, infos in seen])
            for row, actions in enumerate(expected):
                wanted = flat("action", actions[agent])
                assert found.keys() == wanted.keys()
                for name, leaf in wanted.items():
                    np.testing.assert_allclose(found[name][row], leaf, atol=1e-4)
                    assert found[name].dtype == np.asarray(leaf).dtype
            distinct[agent].add(repr(found))
        seen = [env.step(actions)[::4] for env, actions in zip(envs, expected, strict=True)]
    assert all(len(actions) > 2 for actions in distinct.values())


def test_each_network_is_one_file_inside_the_folder(exported):
    run, files = exported
    assert files.keys() == {"twin_0", "twin_1", "../<mixed>", "camera"}
    assert files["twin_0"] == files["twin_1"]
    assert set(files.values()) == set((run.path / "onnx").iterdir())
    assert not any(torch.__path__[0].encode() in path.read_bytes() for path in files.values())
