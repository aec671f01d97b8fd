"""What a profiler records of one rank's GPU. A simulated rank is put in the same form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Edges = NDArray[np.float64]
"""A row of start and end for each interval."""

US_PER_S = 1e6


class Operation(NamedTuple):
    """A kernel or a copy, apart from when it ran. Only newer profilers describe collectives."""

    name: str
    stream: int
    collective: str = ""
    """PyTorch's name for it, such as `allreduce`."""
    group: str = ""
    """The same on all members of its process group."""
    elements: int = 0


@dataclass(frozen=True, eq=False)
class RankTrace:
    rank: int
    operations: Sequence[Operation]
    index: NDArray[np.int64]
    """Which operation each event is. Events are in the order of their starts."""
    edges_us: Edges
    steps_us: Edges = field(default_factory=lambda: np.empty((0, 2)))
    """The host's `ProfilerStep` marks."""
    origin_us: int = 0
    """What the rank's clock showed at time 0."""
    world_size: int | None = None
    device: str = ""

    def where(self, wanted: Callable[[Operation], object]) -> NDArray[np.bool_]:
        """For each event, whether its operation is wanted."""
        return np.array([bool(wanted(each)) for each in self.operations], bool)[self.index]
