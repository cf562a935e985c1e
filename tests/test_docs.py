"""The manual's examples run, its links lead somewhere, and its reference of settings is current."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from docs.write_settings import PAGE, reference
from marl_runtime import train
from tests.projects import own_imports  # noqa: F401

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch, own_imports):  # noqa: F811
    """A page's blocks make one program. A block that begins `# file: NAME` is a file beside it."""
    program = []
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if named := re.match(r"# file: (\S+)", code):
            (tmp_path / named[1]).write_text(code, "utf-8")
        elif language == "python":
            program.append(code)
    (tmp_path / "scenarios").symlink_to(ROOT / "scenarios")
    (tmp_path / "page.py").write_text("\n".join(program), "utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        runpy.run_path("page.py", run_name="__main__")
    finally:
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
                del sys.modules[name]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_of_settings_is_current():
    assert PAGE.read_text("utf-8") == reference(), "Run: python docs/write_settings.py"


@pytest.mark.parametrize("config", sorted(ROOT.glob("scenarios/configs/*.toml")), ids=lambda path: path.name)
def test_the_example_configs_train(config, tmp_path):
    assert train(config=config, out=tmp_path, steps=200, eval_episodes=2, workers=0, quiet=True).steps == 200
