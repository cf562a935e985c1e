"""Picks the faster of two programs that give one result. Lanes lose to one thread on cores that are busy."""

from collections import deque
from statistics import median

_TRIAL_CALLS = 3  # The first finds its memory cold, and any one may be interrupted.
_LEAST_CALLS, _MOST_CALLS = 8, 512
_SLOWDOWN = 1.5


class Race:
    """The leader runs, and now and then the other gets a trial: ever more seldom while it loses."""

    def __init__(self) -> None:
        self._seconds = [deque[float](maxlen=_TRIAL_CALLS) for _ in range(2)]
        self._leader, self._wait = 0, _LEAST_CALLS
        self._left = _TRIAL_CALLS
        """The leader's calls before the next trial. Below 1, the trial is on."""

    @property
    def turn(self) -> int:
        return self._leader ^ (self._left < 1)

    def report(self, seconds: float) -> None:
        """How long the program whose turn it was has taken."""
        self._seconds[self.turn].append(seconds)
        self._left -= 1
        leader, other = (median(self._seconds[self._leader ^ side] or [seconds]) for side in (0, 1))
        if self._left == -_TRIAL_CALLS:
            self._leader ^= other < leader
            self._left = self._wait = _LEAST_CALLS if other < leader else min(2 * self._wait, _MOST_CALLS)
        elif self._left > 0 and leader > _SLOWDOWN * other:
            self._left = 0
