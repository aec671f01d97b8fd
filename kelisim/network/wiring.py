"""What every topology offers: routes for single flows, and for everyone sending to everyone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from kelisim.network.links import Floats, Grade, Ints, Loads, add_up, run_starts

_PAIRS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Site:
    """Where a topology is laid: `copies` separate networks of `size` ends each.

    End e of copy c has the number `c * size + e`.
    """

    size: int
    copies: int
    grade: Grade
    """Of an end's link, or with `shared` of all its links together."""
    shared: bool
    end_name: Callable[[int], str]
    prefix: Callable[[int], str]
    """What the names of one copy's switches begin with."""
    noun: str
    """What the ends are, in the plural."""
    lossless: bool
    ends_per_node: int = 1


@dataclass(frozen=True)
class Exchange:
    """Sets of ends. Within a set, a sends `sends[a] * takes[b]` bytes to every other end b."""

    sets: Ints
    ends: Ints
    sends: Floats
    takes: Floats

    def gathered(self, ends: Ints) -> "Exchange":
        """The same traffic between coarser ends, with one entry for each, ordered by set."""
        span = int(ends.max()) + 1
        keys = self.sets * span + ends
        order = keys.argsort(kind="stable")
        starts = run_starts(keys[order])
        first = order[starts]
        sends, takes = (np.add.reduceat(side[order], starts) for side in (self.sends, self.takes))
        return Exchange(self.sets[first], ends[first], sends, takes)

    def totals(self) -> tuple[Floats, Floats]:
        """The bytes that leave and that enter each entry of a gathered exchange."""
        sent, taken = (add_up(self.sets, side)[self.sets] for side in (self.sends, self.takes))
        return self.sends * (taken - self.takes), self.takes * (sent - self.sends)

    def where(self, kept: NDArray[np.bool_]) -> "Exchange":
        return Exchange(self.sets[kept], self.ends[kept], self.sends[kept], self.takes[kept])

    def pairs(self) -> Iterator[tuple[Ints, Ints, Floats]]:
        """A gathered exchange as sources, targets and bytes, a bounded number at a time."""
        starts = run_starts(self.sets)
        sizes = np.diff(starts, append=len(self.sets))
        for size in np.unique(sizes[sizes > 1]).tolist():
            a, b = (~np.eye(size, dtype=np.bool_)).nonzero()
            alike = starts[sizes == size, None]
            for part in np.array_split(
                alike, min(len(alike), 1 + a.size * len(alike) // _PAIRS_AT_ONCE)
            ):
                sources, targets = (part + a).ravel(), (part + b).ravel()
                weights = self.sends[sources] * self.takes[targets]
                used = weights != 0
                if used.any():
                    yield self.ends[sources[used]], self.ends[targets[used]], weights[used]


class Wiring(Protocol):
    def send(self, loads: Loads, sources: Ints, targets: Ints, weights: Floats) -> None:
        """Route flows, each between two different ends of one copy."""

    def exchange(self, loads: Loads, traffic: Exchange) -> None:
        """Route all the flows of an exchange."""

    def neighbours(self, end: int) -> dict[int, float]:
        """The ends that an end of the first copy is linked to, and at what rate."""
