"""Merges the links that every pattern loads alike, so that the engine sees a handful."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kelisim.network.fabric import Fabric
from kelisim.network.links import Floats, Ints, Links, Pattern, run_starts

FoldedRoute = tuple[tuple[int, float], ...]

# Loads that agree but for the last 16 of their 52 bits are equal: they differ by rounding.
_ROUNDING_BITS = 16
_SLACK = 1 + 1e-10
_MOST_RIVALS = 64


class FoldedLinks:
    """Classes of links, each of which stands for `copies` real ones. Unused links are in none."""

    def __init__(self, links: Links, patterns: Sequence[Pattern]) -> None:
        self._links = links
        self._starts, self._class_of_run, self._examples = _classes(links, patterns)
        lengths = np.diff(self._starts, append=links.count)
        used = self._class_of_run >= 0
        grades = [links.bank_of(link).grade for link in self._examples.tolist()]
        capacity = links.capacity(self._examples)
        self.capacity: list[float] = capacity.tolist()
        self.nominal: list[float] = [grade.nominal for grade in grades]
        self.link_class: list[str] = [grade.link_class for grade in grades]
        copies = np.bincount(self._class_of_run[used], lengths[used])
        self.copies: list[int] = copies.astype(np.int64).tolist()
        self._routes = {pattern: self._find_route(pattern) for pattern in patterns}

    def _find_route(self, pattern: Pattern) -> FoldedRoute:
        if not len(pattern.links):
            return ()
        places = pattern.links.searchsorted(self._examples)
        found = (pattern.links.take(places, mode="clip") == self._examples).nonzero()[0]
        return tuple(zip(found.tolist(), pattern.weights[places[found]].tolist(), strict=True))

    @cached_property
    def names(self) -> list[str]:
        """One real link of each class."""
        return [self._links.name(link) for link in self._examples.tolist()]

    def route(self, pattern: Pattern) -> FoldedRoute:
        """The folded links that a pattern loads, each with the weight on one of its copies."""
        return self._routes[pattern]

    def binding_route(self, pattern: Pattern) -> FoldedRoute:
        """The route without the links that can fill no sooner than some other."""
        return tuple(step for step in self._routes[pattern] if step[0] in self._binding)

    @cached_property
    def _binding(self) -> set[int]:
        shares: list[dict[int, float]] = [{} for _ in self.capacity]
        for number, route in enumerate(self._routes.values()):
            for link, weight in route:
                shares[link][number] = weight / self.capacity[link]
        binding: set[int] = set()
        binding_for: list[list[dict[int, float]]] = [[] for _ in self._routes]
        # A link can be covered only by one that is at least as busy in all, so those come first.
        for link in sorted(range(len(shares)), key=lambda link: -sum(shares[link].values())):
            own = shares[link]
            rivals = min((binding_for[number] for number in own), key=len)[:_MOST_RIVALS]
            if not any(
                all(rival.get(number, 0.0) * _SLACK >= share for number, share in own.items())
                for rival in rivals
            ):
                binding.add(link)
                for number in own:
                    binding_for[number].append(own)
        return binding

    def unfold(self, values: ArrayLike) -> Floats:
        """A value for each folded link, spread to every real link; unused ones get 0.

        The result is indexed by the `link` of the edges of `Fabric.graph()`.
        """
        padded = np.append(np.asarray(values, np.float64), 0.0)
        return padded[self._class_of_run].repeat(np.diff(self._starts, append=self._links.count))


def fold_links(fabric: Fabric, patterns: Sequence[Pattern]) -> FoldedLinks:
    """Merge the links whose class, capacity and loads are equal for every pattern."""
    return FoldedLinks(fabric.links, list(dict.fromkeys(patterns)))


def _scrambled(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finaliser of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def _classes(links: Links, patterns: Sequence[Pattern]) -> tuple[Ints, Ints, Ints]:
    """Runs of consecutive links that are alike: their starts and classes, and a link of each class.

    A link's fingerprint is the sum, modulo 2^64, of a hash of each load on it. A pattern adds its
    hash where a run of equal loads starts and takes it away where the run stops.
    """
    slow = np.array(links.slow_links, np.int64)
    firsts = np.array([bank.first for bank in links.banks])
    places = [firsts, slow, slow + 1]
    changes = [np.zeros(len(firsts) + 2 * len(slow), np.uint64)]
    if runs := [_runs(pattern) for pattern in patterns if len(pattern.links)]:
        begin, end, loads = (np.concatenate(column) for column in zip(*runs, strict=True))
        numbers = np.arange(1, len(runs) + 1, dtype=np.uint64).repeat([len(r[0]) for r in runs])
        hashes = _scrambled(loads.astype(np.uint64) + _scrambled(numbers))
        places += [begin, end]
        changes += [hashes, -hashes]
    every = np.concatenate(places)
    order = every.argsort(kind="stable")
    cuts = run_starts(every[order])
    starts = every[order[cuts]]
    prints = np.add.reduceat(np.concatenate(changes)[order], cuts).cumsum()
    starts, prints = starts[starts < links.count], prints[starts < links.count]

    used = prints.nonzero()[0]
    grades = [(bank.grade.link_class, bank.grade.nominal) for bank in links.banks]
    number_of = {grade: number for number, grade in enumerate(dict.fromkeys(grades))}
    grade = np.array([number_of[grade] for grade in grades], np.uint64)
    grade = grade[np.searchsorted(firsts, starts[used], side="right") - 1]
    keys = prints[used] + _scrambled(
        _scrambled(grade) + links.capacity(starts[used]).view(np.uint64)
    )
    _, first_runs, classes = np.unique(keys, return_index=True, return_inverse=True)
    class_of_run = np.full(len(starts), -1)
    class_of_run[used] = first_runs.argsort().argsort()[classes]
    return starts, class_of_run, starts[used[np.sort(first_runs)]]


def _runs(pattern: Pattern) -> tuple[Ints, Ints, Ints]:
    """Where each run of consecutive links with one load begins and ends, and the load's bits."""
    links, bits = pattern.links, pattern.weights.view(np.int64)
    breaks = np.ones(len(links) + 1, np.bool_)
    np.logical_or(links[1:] - links[:-1] != 1, bits[1:] != bits[:-1], out=breaks[1:-1])
    edges = breaks.nonzero()[0]
    rounded = (bits[edges[:-1]] + (1 << (_ROUNDING_BITS - 1))) >> _ROUNDING_BITS
    return links[edges[:-1]], links[edges[1:] - 1] + 1, rounded
