"""Tanh and the logistic function, exact to float32. Unlike the C library's, they can be vectorised."""

from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from marl_runtime.compiled import compiled

ZERO, HALF, ONE, _SATURATED = map(np.float32, (0.0, 0.5, 1.0, 9.0))


def _tanh_fraction(depth: int) -> tuple[tuple[np.float32, ...], ...]:
    """Lambert's continued fraction for tanh(x) / x as two polynomials in x squared, highest power first."""
    above, below = np.array([2.0 * depth - 1]), np.array([1.0])
    for odd in range(2 * depth - 3, 0, -2):
        above, below = polynomial.polyadd(odd * above, polynomial.polymulx(below)), above
    return tuple(tuple((part / above[0]).astype(np.float32)[::-1]) for part in (below, above))


_NUMERATOR, _DENOMINATOR = _tanh_fraction(13)


@compiled
def tanh(x: Any) -> Any:
    x = _SATURATED if x > _SATURATED else x
    x = -_SATURATED if x < -_SATURATED else x
    square, numerator, denominator = x * x, ZERO, ZERO
    for coefficient in _NUMERATOR:
        numerator = numerator * square + coefficient
    for coefficient in _DENOMINATOR:
        denominator = denominator * square + coefficient
    return x * numerator / denominator


@compiled
def logistic(x: Any) -> Any:
    return HALF + HALF * tanh(HALF * x)
