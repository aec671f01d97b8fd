"""How an operation stretches while something beside it slows the device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Pace:
    """Which parts of an operation can be slowed, in the time that it takes undisturbed.

    An operation that stands for many, played before, stretches only where its kernels ran alone.
    Elsewhere it was waiting for the host, or one of its own collectives had slowed it already.
    """

    at_s: Times
    pliant_s: Times
    """How much of the time up to each `at_s` can be slowed; linear in between."""

    @classmethod
    def even(cls, seconds: float) -> "Pace":
        whole = np.array([0.0, seconds])
        return cls(whole, whole)

    @classmethod
    def joined(cls, parts: Sequence["Pace"]) -> "Pace":
        return cls(
            np.cumsum(np.concatenate([[0.0], *(np.diff(part.at_s) for part in parts)])),
            np.cumsum(np.concatenate([[0.0], *(np.diff(part.pliant_s) for part in parts)])),
        )

    def scaled(self, factor: float) -> "Pace":
        return Pace(self.at_s * factor, self.pliant_s * factor)

    def seconds_between(self, from_s: float, to_s: float, slowdown: float) -> float:
        before, after = np.interp((from_s, to_s), self.at_s, self.pliant_s).tolist()
        return float(to_s - from_s + (slowdown - 1) * (after - before))

    def reached(self, from_s: float, elapsed_s: float, slowdown: float) -> float:
        """How far an operation gets from `from_s` when it runs slowed for `elapsed_s`."""
        clock = self.at_s + (slowdown - 1) * self.pliant_s
        return float(np.interp(np.interp(from_s, self.at_s, clock) + elapsed_s, clock, self.at_s))

    def stretched(
        self, at_s: Times, slowed: Sequence[tuple[float, float]], slowdown: float
    ) -> Times:
        """When each moment came, given the stretches that ran slowed."""
        stretched_s = at_s
        for from_s, to_s in slowed:
            pliant_s = np.interp(np.clip(at_s, from_s, to_s), self.at_s, self.pliant_s)
            lost_s = pliant_s - np.interp(from_s, self.at_s, self.pliant_s)
            stretched_s = stretched_s + (slowdown - 1) * lost_s
        return stretched_s


class EvenPace:
    """The same for an operation all of which can be slowed, in plain arithmetic."""

    def seconds_between(self, from_s: float, to_s: float, slowdown: float) -> float:
        return (to_s - from_s) * slowdown

    def reached(self, from_s: float, elapsed_s: float, slowdown: float) -> float:
        return from_s + elapsed_s / slowdown


EVEN = EvenPace()
RIGID = Pace(np.zeros(1), np.zeros(1))
"""The pace of an operation that nothing slows."""
