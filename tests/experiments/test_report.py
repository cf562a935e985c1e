import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from marl_runtime.experiments.reports import write_report
from marl_runtime.experiments.reports.figures.curves import curves_figure
from marl_runtime.experiments.reports.figures.panels import group_panels
from marl_runtime.experiments.reports.figures.styles import styles_of
from marl_runtime.experiments.reports.options import ReportOptions
from marl_runtime.experiments.reports.statistics import estimate
from marl_runtime.learners.registry import ALGORITHMS, learns
from tests.experiments.logs import Page, read_tasks, rows, write_run

MARKUP, FORMULA, AGENT = '<b>"x"', "=1+1", "</svg><i>$\\a$"


@pytest.fixture
def logged(tmp_path):
    return lambda name, final, **more: write_run(tmp_path / name, final, **more)


@pytest.fixture
def tasks(tmp_path):
    return lambda: read_tasks(tmp_path)


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert estimate(np.array([1000.0, 1, 2, 3, 4, 5, 6, -1000])).centre == 3.5
    # Resampling two seeds gives each of them alone a quarter of the time.
    assert estimate(np.array([2.0, 6.0])) == (4, 2, 6)
    assert np.isnan(estimate(np.array([2.0])).low)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=12))
def test_an_interval_lies_around_its_centre_and_within_the_seeds(seeds):
    centre, low, high = estimate(np.array(seeds, float), 500)
    assert min(seeds) <= low <= centre <= high <= max(seeds)


def test_runs_are_grouped_by_what_differs_and_scenarios_never_pooled(logged, tasks):
    for seed in (0, 1):
        logged(f"slow/run{seed}", 1 + seed, lr=0.1, seed=seed, threads=seed + 1)
        logged(f"fast/run{seed}", 5 + seed, lr=0.2, seed=seed)
    logged("q", 3, algo="iql", lr=0.3, tau=0.5)
    logged("bigger", 70, lr=0.1, env={"N": 5})
    logged("other", 80, lr=0.1, scenario="/some/where/own.py:make")
    found = {t.title: [(g.label, g.final.centre - 100) for g in t.groups] for t in tasks()}
    assert found == {
        "own.py:make": [("mappo lr=0.1", 80)],
        "toy": [("mappo lr=0.2", 5.5), ("iql", 3), ("mappo lr=0.1", 1.5)],
        "toy N=5": [("mappo lr=0.1", 70)],
    }


def test_a_label_names_the_agents_that_differ(logged, tasks):
    logged("same", 2, lr=0.1)
    logged("own", 1, agents={"cop_0": {"lr": 0.5}, "cop_1": {"lr": 0.5}, "thief": {"lr": 0.1}})
    assert [group.label for group in tasks()[0].groups] == ["mappo lr=0.1", "mappo lr=cop_*: 0.5, thief: 0.1"]


def test_unfinished_and_repeated_seeds_do_not_count_beside_finished_ones(logged, tasks, caplog):
    logged("done", 10)
    logged("copy", 10)
    logged("half", 1000, lines=5, seed=1)
    logged("young", 10, lines=5, algo="iql", evaluates=False)
    logged("younger", 30, lines=3, algo="iql", seed=1, evaluates=False)
    logged("newborn", 0, lines=0, algo="vdn")
    finished, young, newborn = tasks()[0].groups
    assert (finished.final.centre, len(finished.counted), len(finished.runs)) == (110, 1, 2)
    assert "listed but not counted" in caplog.text
    assert (young.final.centre, young.prefix, young.is_finished) == ((5 + 9) / 2, "", False)
    steps, returns = young.curve("return/mean", "step")
    assert (steps.tolist(), returns.centre.tolist()) == ([10, 20, 30], [2, 4, 6])
    assert np.isnan(newborn.final.centre)


def test_a_seed_that_finished_sooner_holds_its_return_over_time(logged, tasks):
    logged("quick", 10)
    logged("slow", 20, seed=1, pace=2.0)
    seconds, returns = tasks()[0].groups[0].curve("return/b", "seconds")
    assert np.interp([2, 10, 20], seconds, returns.centre).tolist() == [3, 11, 16]


def test_every_algorithm_has_its_own_look(logged, tasks):
    for algo in filter(learns, ALGORITHMS):
        logged(algo, 1, algo=algo)
    styles = styles_of(tasks())
    assert len({style[:2] for style in styles.values()}) == len(styles) > 20
    assert styles["rqmix"].colour == styles["qmix"].colour


def test_groups_drawn_one_by_one_share_their_scales(logged, tasks):
    for number in range(9):
        logged(str(number), -(3**number), lr=number)
    found = tasks()
    figure = curves_figure(group_panels(*found), found, styles_of(found), ReportOptions())
    assert len(figure.axes) == 9
    assert len({axes.get_ylim() for axes in figure.axes}) == 1


def test_users_text_stays_text_and_the_page_loads_nothing(marl, logged, tmp_path):
    shared = {"scenario": f"@{MARKUP}", "agent": AGENT, "evaluates": False}
    logged(MARKUP, -4, team=MARKUP, **shared)
    logged(FORMULA, -2, team=FORMULA, lines=5, **shared)
    logged("newborn", 0, lines=0, **shared)
    logged("damaged", 0)
    (tmp_path / "damaged/metrics.jsonl").write_text("[\n")
    result = marl("report", tmp_path)
    assert "damaged is left out" in result.stderr
    page = Page(tmp_path / "report/report.html")
    assert {MARKUP, FORMULA, AGENT, f"mappo team={MARKUP}"} <= set(page.texts)
    assert not {"b", "i"} & set(page.tags)
    assert page.tags.count("script") == 1
    assert all(link.startswith(("#", "data:")) for link in page.links)
    listed = {row["run"]: row for row in rows(tmp_path / "report/runs.csv")}
    assert (listed[f"'{FORMULA}"]["team"], listed[f"'{FORMULA}"]["state"]) == (f"'{FORMULA}", "unfinished")
    assert (listed[MARKUP]["scenario"], listed[MARKUP]["return/mean"]) == (f"'@{MARKUP}", "-4.0")
    assert listed["newborn"]["return/mean"] == ""
    with Image.open(tmp_path / "report/training-by-seconds.png") as picture:
        assert picture.width > 800


def test_a_real_run_is_reported_with_its_final_evaluation(particle_run, tmp_path):
    out = write_report(particle_run, tmp_path, figures="pdf").parent
    (row,) = rows(out / "summary.csv")
    assert (row["group"], row["source"], row["steps"]) == ("rmappo", "evaluation", "1000")
    assert float(row["return/team"]) == particle_run.evaluation["eval/return/team"]
    assert (out / "agents-mpe_simple_speaker_listener.pdf").read_bytes().startswith(b"%PDF")


def test_a_folder_without_runs_is_refused(marl, tmp_path):
    result = marl("report", tmp_path)
    assert result.exit_code == 2
    assert "Found no run" in result.stderr
