"""The interquartile mean over seeds, with a percentile bootstrap interval."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.stats import bootstrap, trim_mean

from marl_runtime.experiments.reports.runs import AXES, LoggedRun

_POINTS = 80
_SMOOTHED_SHARE = 0.025
_RESAMPLES, _CURVE_RESAMPLES = 10_000, 500
_MOST_NUMBERS_AT_ONCE = 2_000_000


class Estimate(NamedTuple):
    """Numbers, or one array for each along a curve. One seed gives no interval: NaN."""

    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(samples: np.ndarray, axis: int = -1) -> np.ndarray:
    return trim_mean(samples, 0.25, axis=axis)


def estimate(samples: np.ndarray, resamples: int = _RESAMPLES) -> Estimate:
    """Over the last axis, which holds the seeds. The same samples always give the same interval."""
    centre = interquartile_mean(samples)
    if samples.shape[-1] < 2:
        return Estimate(centre, centre * np.nan, centre * np.nan)
    drawn = bootstrap(
        (samples,),
        interquartile_mean,
        n_resamples=resamples,
        batch=max(_MOST_NUMBERS_AT_ONCE // samples.size, 1),
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return Estimate(centre, *drawn.confidence_interval)


def curve(runs: Sequence[LoggedRun], metric: str, axis: str) -> tuple[np.ndarray, Estimate] | None:
    """Over the span that every run covers, so that no seed joins or leaves on the way.

    A finished run keeps its last value, which lets it cover the seconds that slower seeds took.
    """
    if not all(metric in run.series for run in runs):
        return None
    places = [run.series[metric][:, AXES.index(axis)] for run in runs]
    open_ends = [x[-1] for run, x in zip(runs, places, strict=True) if not run.is_finished]
    first, last = max(x[0] for x in places), min(open_ends, default=max(x[-1] for x in places))
    if first > last:
        return None
    shared = np.unique(np.concatenate(places).clip(first, last))
    shared = shared if len(shared) <= _POINTS else np.linspace(first, last, _POINTS)
    values = [
        np.interp(shared, x, _smoothed(run.series[metric][:, -1]))
        for run, x in zip(runs, places, strict=True)
    ]
    return shared, estimate(np.stack(values, -1), _CURVE_RESAMPLES)


def _smoothed(values: np.ndarray) -> np.ndarray:
    """A centred mean. It also takes in the lines between two points of a curve, which would go unused."""
    return uniform_filter1d(values, int(len(values) * _SMOOTHED_SHARE) | 1, mode="nearest")
