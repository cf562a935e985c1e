"""The old launch scripts' arguments, and short ways to try a command line."""

import json
from pathlib import Path

from marl_runtime.cli.marlbenchmark.layers import build_config
from marl_runtime.cli.marlbenchmark.parsing import read_flags
from marl_runtime.cli.marlbenchmark.train import main
from marl_runtime.config.overrides import parse_assignments
from marl_runtime.config.plan import make_plan

ROOT = Path(__file__).parents[2]
SCRIPTS = json.loads(Path(__file__).with_name("launch_arguments.json").read_text())
TINY = "--episode_length 5 --hidden_size 8 --use_wandb"
TINY_OFF = (
    f"{TINY} --batch_size 2 --buffer_size 50 --num_random_episodes 1 --train_interval 5 --log_interval 20"
)
TINY_ON = f"{TINY} --n_rollout_threads 2 --ppo_epoch 1 --log_interval 2"


def script(name):
    side = "on" if name in ("comm", "reference", "spread") else "off"
    return SCRIPTS[f"{side}/train_mpe_{name}.sh"]


def config_of(line, file=None, assignments=(), has_gpu=False):
    return build_config(read_flags(line.split()), file or {}, parse_assignments(assignments), has_gpu)


def plan_of(line, file=None, assignments=()):
    return make_plan(config_of(line, file, assignments))


def train(line, results, *words):
    """Returns the newest run folder."""
    before = set(results.rglob("run[0-9]*"))
    main([*line.split(), *map(str, words)], results)
    (folder,) = {path for path in results.rglob("run[0-9]*") if path.is_dir()} - before
    return folder


def summary(run):
    """`summary.json` by metric, after checking that each name is `<logs>/<key>/<key>`."""
    points = {}
    for name, values in json.loads((run / "logs/summary.json").read_text()).items():
        twice = name.removeprefix(f"{run}/logs/")
        key = twice[: len(twice) // 2]
        assert twice == f"{key}/{key}"
        points[key] = [(step, value) for _, step, value in values]
    return points
