import atexit
import gc
import os
import shutil
import signal
import tempfile

from hypothesis import Phase, settings

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
# The tests fill every core, where these libraries' spinning threads would only take turns with them.
os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
# The tests' runs stay out of the user's list of trusted runs.
os.environ["XDG_DATA_HOME"] = tempfile.mkdtemp()
atexit.register(shutil.rmtree, os.environ["XDG_DATA_HOME"], ignore_errors=True)
# A shell starts a background job with SIGINT ignored, which the tests and their processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "quick", derandomize=True, deadline=None, phases=[Phase.explicit, Phase.generate, Phase.shrink]
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="add the slow tests and the repeated cases")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--thorough"):
        config.hook.pytest_deselected(items=[item for item in items if not is_usual(item)])
        items[:] = filter(is_usual, items)


def is_usual(item):
    mark = item.get_closest_marker("thorough")
    return mark is None or any(word in item.name.partition("[")[2] for word in mark.kwargs.get("but", ()))


def pytest_collection_finish():
    """Torch and Numba leave millions of objects, which every full collection would walk again."""
    gc.freeze()
    gc.set_threshold(50_000)
