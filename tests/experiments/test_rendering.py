import shutil
import sys

import pytest
from PIL import Image, ImageSequence

from marl_runtime import train
from marl_runtime.errors import EnvError
from marl_runtime.experiments import rendering
from tests.experiments.toys import Blind


def frames(path):
    with Image.open(path) as film:
        return [(frame.convert("RGB"), frame.info["duration"]) for frame in ImageSequence.Iterator(film)]


def test_each_step_is_a_frame_in_its_own_colours(marl, relay_runs, tmp_path):
    marl("render", relay_runs / "same", "--out", tmp_path / "new/a.gif", "--seconds-per-frame", 0.25)
    shown = [
        (picture.size, picture.getpixel((0, 0))[0], time) for picture, time in frames(tmp_path / "new/a.gif")
    ]
    assert shown == [((12, 8), 0, 250), ((12, 8), 200, 250)] * 3


def test_a_long_film_ends_at_the_limit_and_says_so(particle_run, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(rendering, "MOST_FRAMES", 4)
    path = rendering.render_run(particle_run, tmp_path / "a.gif", episodes=2, seconds_per_frame=0)
    assert sum(time for _, time in frames(path)) == 4 * 20
    assert len(frames(path)[0][0].getcolors()) > 5
    assert "limit of 4 frames" in caplog.text


def test_an_env_that_draws_nothing_is_named(tmp_path):
    run = train(Blind, out=tmp_path / "run", algo="random", steps=1, workers=0, quiet=True)
    with pytest.raises(EnvError, match=r"Blind.*must return a uint8 array"):
        rendering.render_run(run, tmp_path / "a.gif", episodes=1, seconds_per_frame=0.1)
    assert not (tmp_path / "a.gif").exists()


@pytest.mark.parametrize(
    ("command", "module", "extra"),
    [("render", "PIL", "report"), ("report", "matplotlib", "report"), ("export", "onnxscript", "export")],
)
def test_a_missing_extra_comes_with_its_install_command(
    marl, relay_runs, monkeypatch, command, module, extra
):
    monkeypatch.setitem(sys.modules, module, None)
    result = marl(command, relay_runs / "same")
    assert result.exit_code == 2
    assert f'pip install ".[{extra}]"' in result.stderr


def test_python_has_the_defaults_of_the_command(relay_runs, tmp_path):
    run = shutil.copytree(relay_runs / "same", tmp_path / "run")
    assert rendering.render_run(run) == run / "render.gif"
    assert [time for _, time in frames(run / "render.gif")] == [100] * 6
