import shutil
import sys

import pytest

from marl_runtime.errors import UsageError
from marl_runtime.references.holding import holding_code
from marl_runtime.references.loading import load_reference
from tests.projects import own_imports, write  # noqa: F401

pytestmark = pytest.mark.usefixtures("own_imports")


@pytest.mark.parametrize(
    "markers",
    [[], ["lab/__init__.py"], ["lab/envs/__init__.py"], ["lab/__init__.py", "lab/envs/__init__.py"]],
)
@pytest.mark.parametrize(
    "imports",
    ["from ..core import SIZE", "from lab.core import SIZE", "import lab.core\nSIZE = lab.core.SIZE"],
)
def test_a_file_loads_with_its_package(tmp_path, markers, imports):
    write(tmp_path, {"lab/core.py": "SIZE = [3]", "lab/envs/maze.py": imports} | dict.fromkeys(markers, ""))
    size = load_reference(f"{tmp_path}/lab/envs/maze.py:SIZE")
    assert size == [3] and size is load_reference("lab.core:SIZE")


@pytest.mark.parametrize("home", ["envs", "utils"])
def test_a_project_whose_root_has_an_init_file_is_imported_from_that_root(tmp_path, home):
    files = {f"src/{home}/core.py": "SIZE = [3]", "src/envs/maze.py": f"from {home}.core import SIZE"}
    write(tmp_path, files | {"src/__init__.py": "", "src/envs/__init__.py": ""})
    assert load_reference(f"{tmp_path}/src/envs/maze.py:SIZE") is load_reference(f"{home}.core:SIZE")


def test_a_package_of_a_taken_name_is_refused_only_where_the_file_needs_it(tmp_path):
    write(tmp_path / "json", {"__init__.py": "", "alone.py": "x = 1", "needy.py": "from .alone import x"})
    assert load_reference(f"{tmp_path}/json/alone.py:x") == 1
    with pytest.raises(UsageError, match="needs its package 'json', but that name is taken"):
        load_reference(f"{tmp_path}/json/needy.py:x")


PROJECTS = {
    "sibling": {"main.py": "from rules import x", "rules.py": "x = 1"},
    "bare folder": {"main.py": "from parts.rules import x", "parts/rules.py": "x = 1"},
    "package": {"lab/__init__.py": "", "lab/main.py": "from .rules import x", "lab/rules.py": "x = 1"},
    "by name": {"main.py": "x = __import__('rules').x", "rules.py": "x = 1"},
}


@pytest.fixture(params=PROJECTS)
def project(request, tmp_path):
    """The folder, and the paths in it of the file to load and of one that this imports."""
    *_, main, rules = PROJECTS[request.param]
    return write(tmp_path / "one", PROJECTS[request.param]), main, rules


def test_a_hold_sees_no_edit_and_the_next_one_does(project):
    folder, main, rules = project
    with holding_code() as code:
        assert load_reference(f"{folder / main}:x") == 1
        write(folder, {rules: "x = 2"})
        assert load_reference(f"{folder / main}:x") == 1
        held = {source.path: source.text for source in code.files().values() if source.text}
        assert held.keys() == {folder / main, folder / rules} and held[folder / rules] == b"x = 1"
    assert load_reference(f"{folder / main}:x") == 2


def test_each_copy_of_a_project_has_its_own_modules(project, tmp_path):
    folder, main, rules = project
    copy = write(shutil.copytree(folder, tmp_path / "two"), {rules: "x = 2"})
    sys.path.insert(0, str(folder))
    assert [load_reference(f"{each / main}:x") for each in (folder, copy, folder)] == [1, 2, 1]


def test_an_import_inside_a_function_is_held_before_it_runs(tmp_path):
    write(tmp_path, {"main.py": "def late():\n    from rules import x\n    return x", "rules.py": "x = 1"})
    with holding_code() as code:
        late = load_reference(f"{tmp_path}/main.py:late")
        code.files()
        (tmp_path / "rules.py").unlink()
        assert late() == 1


def test_a_linked_module_stays_in_its_package(tmp_path):
    write(
        tmp_path,
        {"main.py": "from lab import x", "lab/rules.py": "x = 1", "far/start.py": "from .rules import x"},
    )
    (tmp_path / "lab/__init__.py").symlink_to(tmp_path / "far/start.py")
    assert load_reference(f"{tmp_path}/main.py:x") == 1


def test_a_users_file_hides_no_library(tmp_path):
    write(tmp_path, {"main.py": "from colorsys import ONE_THIRD", "colorsys.py": "ONE_THIRD = 0"})
    sys.modules.pop("colorsys", None)
    with holding_code() as code:
        assert load_reference(f"{tmp_path}/main.py:ONE_THIRD") == 1 / 3
        assert len(code.files()) == 1
