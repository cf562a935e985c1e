"""Statistics over seeds, with percentile bootstrap intervals, as Agarwal et al. (2021) recommend."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.stats import bootstrap, trim_mean

from marl_runtime.experiments.reports.runs import AXES, LoggedRun

FEWEST_TRIMMED = 4
"""With fewer seeds, the interquartile mean is the plain mean."""

_FEWEST_POINTS, _MOST_POINTS = 80, 1000
_RESAMPLES, _PAIR_RESAMPLES, _CURVE_RESAMPLES = 10_000, 2_000, 500
_MOST_NUMBERS_AT_ONCE = 2_000_000


class Estimate(NamedTuple):
    """Numbers, or one array for each along a curve. One seed gives no interval: NaN."""

    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Curve(NamedTuple):
    x: np.ndarray
    y: Estimate


def interquartile_mean(samples: np.ndarray) -> np.ndarray:
    return trim_mean(samples, 0.25, axis=-1)


def estimate(samples: np.ndarray, resamples: int = _RESAMPLES) -> Estimate:
    """The interquartile mean over the last axis, which holds the seeds."""
    return _bootstrapped(interquartile_mean, [samples], resamples)


def estimate_across_tasks(scores: Sequence[np.ndarray]) -> Estimate:
    """The interquartile mean of the runs of all tasks. Each task weighs the same, whatever its seeds."""
    weights = np.concatenate([np.full(len(task), 1 / (len(task) * len(scores))) for task in scores])
    trimmed = len(weights) // 4 / len(weights)

    def pooled(*tasks: np.ndarray) -> np.ndarray:
        runs = np.concatenate(tasks, -1)
        order = runs.argsort(-1)
        kept = np.diff(weights[order].cumsum(-1).clip(trimmed, 1 - trimmed), prepend=trimmed)
        return (np.take_along_axis(runs, order, -1) * kept).sum(-1) / kept.sum(-1)

    return _bootstrapped(pooled, scores, _RESAMPLES)


def probability_of_improvement(scores: Sequence[np.ndarray], rivals: Sequence[np.ndarray]) -> Estimate:
    """That on a random task a random run scores higher than a random run of the rival. A tie counts half."""

    def chance(*tasks: np.ndarray) -> np.ndarray:
        pairs = zip(tasks[: len(scores)], tasks[len(scores) :], strict=True)
        margins = [np.sign(one[..., :, None] - other[..., None, :]).mean((-2, -1)) for one, other in pairs]
        return (1 + np.mean(margins, 0)) / 2

    return _bootstrapped(chance, [*scores, *rivals], _PAIR_RESAMPLES)


def _bootstrapped(
    statistic: Callable[..., np.ndarray], strata: Sequence[np.ndarray], resamples: int
) -> Estimate:
    """Each stratum's seeds are resampled by themselves. The same samples always give the same interval."""
    centre = statistic(*strata)
    if min(samples.shape[-1] for samples in strata) < 2:
        return Estimate(centre, centre * np.nan, centre * np.nan)
    drawn = bootstrap(
        strata,
        lambda *samples, axis: statistic(*samples),
        n_resamples=resamples,
        batch=max(_MOST_NUMBERS_AT_ONCE // sum(x.size * x.shape[-1] for x in strata), 1),
        vectorized=True,
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return Estimate(centre, *drawn.confidence_interval)


def curve(runs: Sequence[LoggedRun], metric: str, axis: str, smooth: float) -> Curve | None:
    """Over the span that every run covers, so that no seed joins or leaves on the way.

    A finished run keeps its last value, which lets it cover the steps and seconds that other seeds took.
    """
    if not all(metric in run.series for run in runs):
        return None
    places = [run.series[metric][:, AXES.index(axis)] for run in runs]
    open_ends = [x[-1] for run, x in zip(runs, places, strict=True) if not run.is_finished]
    first, last = max(x[0] for x in places), min(open_ends, default=max(x[-1] for x in places))
    if first > last:
        return None
    # Two points to a window, so that no line goes unused.
    points = max(round(2 / max(smooth, 2 / _MOST_POINTS)), _FEWEST_POINTS)
    shared = np.unique(np.concatenate(places).clip(first, last))
    shared = shared if len(shared) <= points else np.linspace(first, last, points)
    values = [
        np.interp(shared, x, _smoothed(run.series[metric][:, -1], smooth))
        for run, x in zip(runs, places, strict=True)
    ]
    return Curve(shared, estimate(np.stack(values, -1), _CURVE_RESAMPLES))


def window(lines: int, smooth: float) -> int:
    """How many lines a point averages over. It is odd, so that the mean is centred."""
    return int(lines * smooth) | 1


def _smoothed(values: np.ndarray, smooth: float) -> np.ndarray:
    return uniform_filter1d(values, window(len(values), smooth), mode="nearest")
