"""The programs that training.py times: `contenders.py FUNCTION ARGUMENT...`. Each runs until it is killed.

A peer runs in its own Python, so nothing else is imported here until it is needed.
"""

import itertools
import multiprocessing
import runpy
import sys
import time
import types
from pathlib import Path


def report(steps: int) -> None:
    print(f"timesteps {steps}")


def ours(scenario: str, *assignments: str) -> None:
    """Reports only after an update, so that the time between two reports holds whole rollouts."""
    import tempfile

    from marl_runtime import Callback, train
    from marl_runtime.config.overrides import parse_assignments

    class Progress(Callback):
        due = 0.0

        def on_update(self, run):
            if time.perf_counter() > self.due:
                self.due = time.perf_counter() + 0.1
                report(run.step)

    settings = parse_assignments(["steps=1e9", "eval_episodes=0", *assignments])
    train(scenario, config=settings, callbacks=[Progress()], out=tempfile.mkdtemp(dir="."), quiet=True)


def _step_for_ever(env_id: str, counts, index: int) -> None:
    import gymnasium
    import numpy as np

    env = gymnasium.make(env_id, disable_env_checker=True)
    actions = np.random.default_rng(index).integers(env.action_space[0].n, size=(997, len(env.action_space)))
    env.reset(seed=index)
    for action in itertools.cycle(actions.tolist()):
        if any(env.step(action)[2:4]):
            env.reset()
        counts[index] += 1


def bare_loops(env_id: str, processes: str) -> None:
    """Random play in a Gymnasium env, with nothing around it."""
    counts = multiprocessing.RawArray("q", int(processes))
    for index in range(len(counts)):
        multiprocessing.Process(target=_step_for_ever, args=(env_id, counts, index)).start()
    while True:
        time.sleep(0.1)
        if all(counts):
            report(sum(counts))


def jaxmarl(checkout: str, script: str, config_name: str) -> None:
    """One of its baselines, with one seed and the sizes of training.py's `EQUAL_WORK`."""
    sys.path.insert(0, checkout)
    import jax
    import wandb
    from omegaconf import OmegaConf

    path, updates = Path(checkout, "baselines", script), itertools.count(1)
    config = OmegaConf.to_container(OmegaConf.load(path.parent / "config" / config_name))
    config |= {"NUM_ENVS": 128, "NUM_STEPS": 25, "UPDATE_EPOCHS": 10, "NUM_MINIBATCHES": 1}
    config |= {"FC_DIM_SIZE": 64, "GRU_HIDDEN_DIM": 64, "TOTAL_TIMESTEPS": 128 * 25 * 10_000}
    wandb.log = lambda metrics: report(128 * 25 * next(updates))
    train = runpy.run_path(str(path))["make_train"](config)
    jax.block_until_ready(jax.jit(train)(jax.random.PRNGKey(0)))


def marlbenchmark(package_folder: str, *flags: str) -> None:
    """Its train_mpe.py, with what it needs of an older NumPy: arrays of unequal observations."""
    package = Path(package_folder)
    sys.path.insert(0, str(package.parent))
    import importlib

    import numpy as np

    def ragged(join):
        def joined(items):
            try:
                return join(items)
            except ValueError:
                rows = np.empty((len(items), len(items[0])), object)
                for env, agent in np.ndindex(rows.shape):
                    rows[env, agent] = items[env][agent]
                return rows

        return joined

    importlib.import_module(f"{package.name}.envs.mpe.core")  # Once, and not in each of its workers.
    wrappers = importlib.import_module(f"{package.name}.envs.env_wrappers")
    wrappers.np = types.SimpleNamespace(**vars(np) | {"array": ragged(np.array), "stack": ragged(np.stack)})
    script = runpy.run_path(str(package / "scripts/train/train_mpe.py"))
    script["main"].__globals__["__file__"] = str(Path.cwd() / "train/train_mpe.py")  # Results go beside it.
    script["main"](flags)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
