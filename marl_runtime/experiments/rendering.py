"""A GIF of a saved team at play. No screen is needed."""

import logging
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from marl_runtime.config.plan import make_env
from marl_runtime.envs.contract import AgentID, Step, VectorEnv
from marl_runtime.envs.trees import Tree
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.envs.values import describe
from marl_runtime.envs.wrappers.base import VectorWrapper
from marl_runtime.errors import EnvError, UsageError
from marl_runtime.experiments.evaluating import saved_teams
from marl_runtime.experiments.extras import require_extra
from marl_runtime.experiments.lineups import AgentTables
from marl_runtime.experiments.outputs import write_file
from marl_runtime.experiments.saved_runs import Folder, Scenario
from marl_runtime.runs.folder import RunFolder
from marl_runtime.training.evaluation import evaluate

MOST_FRAMES = 2000
# Browsers show anything shorter than the first as 0.1 s; the format cannot hold more than the second.
_SHORTEST_FRAME, _LONGEST_FRAME = 0.02, 600.0


class _FilmIsFull(Exception):
    pass


class _Filmed(VectorWrapper):
    """Takes a picture before each step."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.pictures: list[Any] = []

    def _step(self, actions: Mapping[AgentID, Tree]) -> Step:
        from PIL import Image

        if len(self.pictures) == MOST_FRAMES:
            raise _FilmIsFull
        pixels = self.env.render()
        is_bytes = isinstance(pixels, np.ndarray) and pixels.dtype == np.uint8
        if not (is_bytes and pixels.ndim == 3 and pixels.shape[2] in (3, 4)):
            raise EnvError(
                f"{self.spec.name}: with render_mode='rgb_array', render() must return a uint8 array "
                f"(height, width, 3), but returned {describe(pixels)}."
            )
        # A palette at once, which takes a quarter of the memory.
        self.pictures.append(Image.fromarray(pixels[..., :3]).quantize(method=Image.Quantize.MAXCOVERAGE))
        return self.env.step(actions)


def render_run(
    run: Folder,
    out: Folder | None = None,
    *,
    episodes: int = 3,
    seconds_per_frame: float = 0.1,
    which: str = "last",
    seed: int = 0,
    env_options: Mapping[str, Any] | None = None,
    greedy: bool | None = None,
    scenario: Scenario | None = None,
    compiled: bool | None = None,
    agents: AgentTables | None = None,
    trust: bool = False,
) -> Path:
    """Film evaluation episodes, one frame a step, into `out`: by default the run's render.gif.

    The other arguments are as in `evaluate_run`.
    """
    require_extra("report", "PIL")
    path = (RunFolder(run).path / "render.gif" if out is None else Path(out)).expanduser()
    if path.suffix.lower() != ".gif":
        raise UsageError(f"The film is a GIF, so its name must end in .gif; found {str(path)!r}.")
    check_whole_number("episodes", episodes, 1, MOST_FRAMES)
    check_whole_number("seed", seed, 0)
    if not 0 <= seconds_per_frame <= _LONGEST_FRAME:
        raise UsageError(f"A frame lasts from 0 to {_LONGEST_FRAME:.0f} seconds, found {seconds_per_frame}.")
    with (
        saved_teams([run], which, scenario, env_options, trust, compiled, agents=agents) as saved,
        _Filmed(make_env(saved.settings, 1, workers=0, render=True)) as env,
    ):
        try:
            team = saved.teams[0].acting(greedy).replaced_by(saved.stand_ins)
            evaluate(team, env, episodes, seed=seed, cut=saved.cut)
        except _FilmIsFull:
            logging.getLogger("marl_runtime").warning("The GIF ends at its limit of %d frames.", MOST_FRAMES)
    first, *rest = env.pictures
    milliseconds, film = round(1000 * max(seconds_per_frame, _SHORTEST_FRAME)), BytesIO()
    first.save(film, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)
    return write_file(path, film.getvalue())
