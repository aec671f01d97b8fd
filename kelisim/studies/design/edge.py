"""Where a figure stops meeting a target time, found by playing on either side of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from scipy.optimize import brentq

from kelisim.studies.design.probe import Played, Probe, Settings, rounded

_PRECISION = 0.02
_FIRST_STRIDE = 1.15
_LONGEST_STRIDE = 16.0


class Edge(NamedTuple):
    inside: float | None
    """The worst value that meets the target; None if not even the best does."""
    outside: float | None
    """The next worse that was played, which misses it; None if even the worst meets it."""


@dataclass
class Dial:
    """One figure to turn, between its best and its worst value, with the runs made so far."""

    probe: Probe
    settings: Callable[[float], Settings]
    best: float
    worst: float
    runs: dict[float, Played] = field(default_factory=dict)

    def at(self, value: float) -> Played:
        if value not in self.runs:
            self.runs[value] = self.probe.play(self.settings(value))
        return self.runs[value]

    def edge(self, target_s: float, guess: float) -> Edge:
        """Strides away from the guess until the target is crossed, and then closes in."""

        def excess_s(burden: float) -> float:
            return self.at(self._value(burden)).time_s - target_s

        lightest, heaviest = self._burden(self.best), self._burden(self.worst)
        near = far = min(max(self._burden(guess), lightest), heaviest)
        meets, stride = excess_s(near) <= 0, _FIRST_STRIDE
        while (excess_s(far) <= 0) == meets:
            if far == (heaviest if meets else lightest):
                return Edge(self.worst, None) if meets else Edge(None, self.best)
            near, far = far, min(far * stride, heaviest) if meets else max(far / stride, lightest)
            stride = min(stride**3, _LONGEST_STRIDE)
        brentq(excess_s, near, far, xtol=lightest, rtol=_PRECISION)
        ordered = sorted(self.runs, key=self._burden)
        last = max(at for at, value in enumerate(ordered) if self.runs[value].time_s <= target_s)
        return Edge(ordered[last], next(iter(ordered[last + 1 :]), None))

    def _burden(self, value: float) -> float:
        """Time is nearly linear in a latency, and in the inverse of a bandwidth."""
        return value if self.best < self.worst else 1 / value

    def _value(self, burden: float) -> float:
        return rounded(self._burden(burden))
