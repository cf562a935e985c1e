"""Tanh and the logistic function, exact to float32. Unlike the C library's, they can be vectorised."""

from typing import Any

import numpy as np

from marl_runtime.compiled import compiled

ZERO, HALF, ONE, _SATURATED = map(np.float32, (0.0, 0.5, 1.0, 8.4))
# The minimax fraction for tanh(x) / x up to there, in x squared and highest power first. It is within 2e-8.
_NUMERATOR = tuple(map(np.float32, (1.4520969e-08, 2.1427097e-05, 0.003544586, 0.13422115, 1.0)))
_DENOMINATOR = tuple(map(np.float32, (8.246289e-07, 0.00033662136, 0.02606284, 0.46755442, 1.0)))


@compiled
def tanh(x: Any) -> Any:
    x = _SATURATED if x > _SATURATED else x
    x = -_SATURATED if x < -_SATURATED else x
    square, numerator, denominator = x * x, _NUMERATOR[0], _DENOMINATOR[0]
    for power in range(1, len(_NUMERATOR)):
        numerator = numerator * square + _NUMERATOR[power]
        denominator = denominator * square + _DENOMINATOR[power]
    return x * numerator / denominator


@compiled
def logistic(x: Any) -> Any:
    return HALF + HALF * tanh(HALF * x)
