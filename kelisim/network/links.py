"""Directed links by number, and the bytes that traffic puts on them."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Cables = Callable[[int], Sequence[tuple[str, str]]]

# Routes are added and taken away in floating point; a load this far below the largest is residue.
_RESIDUE = 1e-11
_FEW_ENTRIES = 1500


@dataclass(frozen=True, eq=False)
class Pattern:
    """The bytes on each directed link, for each byte of a leg. `links` is sorted."""

    links: Ints
    weights: Floats


@dataclass(frozen=True)
class Grade:
    """What the links of one bank have in common."""

    link_class: str
    nominal: float
    efficiency: float
    latency_s: float


@dataclass(frozen=True)
class Bank:
    """Like links with consecutive numbers.

    `cables` gives the ends of the i-th: none if it is not there, and several if it is a bundle
    over which traffic is spread evenly.
    """

    first: int
    count: int
    grade: Grade
    cables: Cables
    absent: int = 0
    """How many of its numbers have no cable, as at the edge of a mesh."""


class Links:
    """Every link of a fabric, kept as banks so that nothing here grows with the fabric."""

    def __init__(self) -> None:
        self.banks: list[Bank] = []
        self.count = 0
        self._slow: dict[int, tuple[float, float]] = {}

    def add(self, count: int, grade: Grade, cables: Cables, absent: int = 0) -> int:
        """Number a new bank; the result is its first link."""
        self.banks.append(Bank(self.count, count, grade, cables, absent))
        self.count += count
        return self.banks[-1].first

    def count_by_class(self) -> dict[str, int]:
        counts: dict[str, int] = defaultdict(int)
        for bank in self.banks:
            counts[bank.grade.link_class] += bank.count - bank.absent
        return dict(counts)

    def slow_down(self, links: Ints, slowdown: float, latency_factor: float) -> None:
        for link in links.tolist():
            before = self.slowness(link)
            self._slow[link] = (before[0] * slowdown, before[1] * latency_factor)

    def slowness(self, link: int) -> tuple[float, float]:
        """What a link's bandwidth is divided by, and its latency multiplied by."""
        return self._slow.get(link, (1.0, 1.0))

    @property
    def slow_links(self) -> list[int]:
        return list(self._slow)

    def bank_of(self, link: int) -> Bank:
        return self.banks[bisect_right(self.banks, link, key=lambda bank: bank.first) - 1]

    def name(self, link: int) -> str:
        bank = self.bank_of(link)
        cables = bank.cables(link - bank.first)
        if len(cables) == 1:
            return " to ".join(cables[0])
        sources, targets = ({cable[end] for cable in cables} for end in (0, 1))
        lower = min(sources, targets, key=len)
        if len(lower) > 1:
            return f"{cables[0][0]} to {cables[0][1]}, and the cables beside it"
        return f"{min(lower)} {'uplinks' if lower is sources else 'downlinks'}"

    def per_bank(self, pattern: Pattern) -> Ints:
        """How many of a pattern's links lie in each bank."""
        edges = pattern.links.searchsorted(self._table[0])
        return edges[1:] - edges[:-1]

    def capacity(self, links: Ints) -> Floats:
        """Achievable bytes a second of sorted links."""
        firsts, capacities = self._table
        edges = np.searchsorted(links, firsts)
        capacity = np.repeat(capacities, edges[1:] - edges[:-1])
        for place, link in self._slow_among(links):
            capacity[place] /= self._slow[link][0]
        return capacity

    def seconds_per_byte(self, pattern: Pattern) -> float:
        """How long a pattern's busiest link takes for each byte of a leg."""
        if self._slow or not len(pattern.links):
            return float((pattern.weights / self.capacity(pattern.links)).max(initial=0.0))
        firsts, capacities = self._table
        edges = pattern.links.searchsorted(firsts)
        used = edges[1:] != edges[:-1]
        busiest = np.maximum.reduceat(pattern.weights, edges[:-1][used])
        seconds: list[float] = (busiest / capacities[used]).tolist()
        return max(seconds)

    def added_latency_s(self, pattern: Pattern) -> float:
        """The most latency that any slow link of a pattern adds."""
        added = (
            self.bank_of(link).grade.latency_s * (self._slow[link][1] - 1)
            for _, link in self._slow_among(pattern.links)
        )
        return max(added, default=0.0)

    def _slow_among(self, links: Ints) -> list[tuple[int, int]]:
        if not self._slow or not len(links):
            return []
        slow = np.array(self.slow_links)
        places = np.searchsorted(links, slow).clip(max=len(links) - 1)
        found = links[places] == slow
        return list(zip(places[found].tolist(), slow[found].tolist(), strict=True))

    @cached_property
    def _table(self) -> tuple[Ints, Floats]:
        firsts = [bank.first for bank in self.banks] + [self.count]
        capacities = [bank.grade.nominal * bank.grade.efficiency for bank in self.banks]
        return np.array(firsts), np.array(capacities)


class Loads:
    """Bytes being added up on links, and the longest detour among their routes."""

    def __init__(self) -> None:
        self.detour_s = 0.0
        self._parts: dict[int, list[tuple[Ints, Floats]]] = defaultdict(list)
        self._entries = 0

    def add(self, first: int, index: Ints, weights: Floats) -> None:
        """Put `weights` on the links `first + index`, which may repeat."""
        if len(index):
            self._parts[first].append((index, weights))
            self._entries += len(index)

    def detour(self, seconds: float) -> None:
        self.detour_s = max(self.detour_s, seconds)

    def pattern(self) -> Pattern:
        if not self._parts:
            return Pattern(np.empty(0, np.int64), np.empty(0))
        banks = sorted(self._parts.items())
        if self._entries <= _FEW_ENTRIES:
            links, weights = _sorted_sums(
                np.concatenate([index + first for first, parts in banks for index, _ in parts]),
                np.concatenate([weights for _, parts in banks for _, weights in parts]),
            )
        else:
            # Several banks often take the very same arrays: a device's PCIe link and its NIC, say.
            distinct = {_identity(parts): parts for _, parts in banks}
            sums = {key: _sums(parts) for key, parts in distinct.items()}
            of_bank = [(first, *sums[_identity(parts)]) for first, parts in banks]
            links = np.concatenate([index + first for first, index, _ in of_bank])
            weights = np.concatenate([weights for _, _, weights in of_bank])
        kept = weights > _RESIDUE * weights.max(initial=0.0)
        return Pattern(links, weights) if kept.all() else Pattern(links[kept], weights[kept])


def _identity(parts: list[tuple[Ints, Floats]]) -> tuple[int, ...]:
    return tuple(id(array) for part in parts for array in part)


def _sums(parts: list[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    """The distinct indices in order, each with the sum of its weights."""
    index, weights = parts[0]
    if len(parts) > 1:
        index = np.concatenate([part[0] for part in parts])
        weights = np.concatenate([part[1] for part in parts])
    least = index.min()
    if index.max() - least >= 8 * len(index):
        return _sorted_sums(index, weights)
    dense = add_up(index - least, weights)
    used = (dense != 0).nonzero()[0]
    return used + least, dense if len(used) == len(dense) else dense[used]


def _sorted_sums(index: Ints, weights: Floats) -> tuple[Ints, Floats]:
    order = index.argsort(kind="stable")
    index = index[order]
    starts = run_starts(index)
    return index[starts], np.add.reduceat(weights[order], starts)


def add_up(index: Ints, weights: Floats, length: int = 0) -> Floats:
    return np.bincount(index, weights, length).astype(np.float64, copy=False)


def run_starts(values: NDArray[np.int64 | np.uint64]) -> Ints:
    """Where each run of equal values begins."""
    changes = np.empty(len(values), np.bool_)
    changes[:1] = True
    np.not_equal(values[1:], values[:-1], out=changes[1:])
    return changes.nonzero()[0]
