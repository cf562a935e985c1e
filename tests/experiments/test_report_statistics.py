"""The comparison across tasks, against numbers worked out on paper."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu, trim_mean

from marl_runtime.experiments.reports.aggregates import aggregate
from marl_runtime.experiments.reports.options import ReportOptions, read_ranges
from marl_runtime.experiments.reports.statistics import estimate_across_tasks, probability_of_improvement
from tests.experiments.logs import read_tasks, write_run


def tasks_of(*scores):
    return [np.array(task, float) for task in scores]


def test_the_runs_of_all_tasks_are_pooled_before_they_are_trimmed():
    # Of 0 1 2 3 4 10 20 100 the middle half is 2 3 4 10. The tasks' own IQMs, 1.5 and 15, would give 8.25.
    assert estimate_across_tasks(tasks_of([0, 1, 2, 3], [4, 10, 20, 100])).centre == pytest.approx(4.75)


def test_a_task_with_more_seeds_weighs_no_more():
    # Weights of 1/4 each for 0 and 2, and 1/12 for each 10. The middle half is half 2, half 10.
    assert estimate_across_tasks(tasks_of([0, 2], [10] * 6)).centre == pytest.approx(6)


def test_the_bootstrap_draws_within_each_task():
    assert estimate_across_tasks(tasks_of([0, 0, 0], [1, 1, 1])) == pytest.approx((0.5, 0.5, 0.5))
    # The middle two are the larger draw of the first task and the smaller of the second: 0 and 4 with a
    # chance of 3/16, and 2 and 10 likewise.
    assert estimate_across_tasks(tasks_of([0, 2], [4, 10])) == pytest.approx((3, 2, 6))
    assert np.isnan(estimate_across_tasks(tasks_of([0, 2], [4])).low)


def test_the_probability_of_improvement_counts_ties_half_and_averages_over_tasks():
    # First task: 1 loses twice, 2 ties and loses, 5 wins twice, so 2.5 of 6. Second task: 4 of 4.
    ours, theirs = tasks_of([1, 2, 5], [7, 8]), tasks_of([2, 3], [0, 6])
    assert probability_of_improvement(ours, theirs).centre == pytest.approx((2.5 / 6 + 1) / 2)
    # Both draws of the first task lose a quarter of the time, and both win as often. The second always wins.
    assert probability_of_improvement(tasks_of([0, 2], [5, 5]), tasks_of([1, 1], [4, 4])) == (0.75, 0.5, 1)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(1, 4), st.integers(1, 5), st.integers(0, 1000))
def test_equal_seeds_give_the_trimmed_mean_and_the_u_statistic(tasks, seeds, seed):
    ours, theirs = np.random.default_rng(seed).integers(0, 5, (2, tasks, seeds)).astype(float)
    assert estimate_across_tasks(list(ours)).centre == pytest.approx(trim_mean(ours, 0.25, axis=None))
    wins = mannwhitneyu(ours, theirs, axis=1, method="asymptotic").statistic.mean() / seeds**2
    assert probability_of_improvement(list(ours), list(theirs)).centre == pytest.approx(wins)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        # mappo scores 0.5 and 1 on the first task, and 0.25 and 1 on the second; iql 0 and 0.1, 0 and 0.5.
        ({}, {"mappo": 0.75, "iql": 0.05}),
        ({"lower_is_better": True}, {"iql": 0.95, "mappo": 0.25}),
        # Now the second task gives mappo 0.125 and 0.5, and iql 0 and 0.25.
        ({"ranges": read_ranges(["two=-800,0"])}, {"mappo": 0.5, "iql": 0.05}),
    ],
)
def test_scores_are_normalised_within_each_task(tmp_path, caplog, options, expected):
    finals = {
        "one": {"mappo": (5, 10), "iql": (0, 1), "vdn": (99,)},
        "two": {"mappo": (-700, -400), "iql": (-800, -600)},
    }
    for scenario, algos in finals.items():
        for algo, seeds in algos.items():
            for seed, final in enumerate(seeds):
                folder = tmp_path / f"{scenario}-{algo}-{seed}"
                write_run(folder, final, evaluates=False, scenario=scenario, algo=algo, seed=seed)
    found = aggregate(read_tasks(tmp_path, **options), ReportOptions(**options))
    assert {method.label: method.score.centre for method in found.methods} == pytest.approx(expected)
    ((better, _, probability),) = found.improvements
    assert (better.label, probability.centre) == (next(iter(expected)), (1 + 3 / 4) / 2)
    assert "not compared across scenarios: vdn" in caplog.text
