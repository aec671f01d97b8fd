"""From a list that marks some layers to the regular pattern that a `Model` can hold."""

from collections.abc import Sequence
from typing import NamedTuple


class Pattern(NamedTuple):
    """Counting from 1, layer n is marked if it is past `skipped` and a multiple of `every`."""

    skipped: int
    every: int

    def marks(self, layers: int) -> list[bool]:
        return [n > self.skipped and n % self.every == 0 for n in range(1, layers + 1)]

    def count(self, layers: int) -> int:
        return layers // self.every - self.skipped // self.every


def _nearest_period(marks: Sequence[bool]) -> Pattern:
    """Of the patterns that skip nothing, the one nearest in its number of marks."""
    layers, wanted = len(marks), sum(marks)
    first = Pattern(0, marks.index(True) + 1)
    others = (Pattern(0, every) for every in range(1, layers + 1))
    return min((first, *others), key=lambda pattern: abs(pattern.count(layers) - wanted))


def _same_count(marks: Sequence[bool]) -> Pattern:
    """The pattern of these marks if they have one, else one with as many."""
    layers, wanted = len(marks), sum(marks)
    first = marks.index(True)
    gap = marks.index(True, first + 1) - first if wanted > 1 else first + 1
    for pattern in (Pattern(0, gap), Pattern(first, gap)):
        if pattern.marks(layers) == list(marks):
            return pattern
    spread = _nearest_period(marks)
    return spread if spread.count(layers) == wanted else Pattern(layers - wanted, 1)


def moe_placement(marks: Sequence[bool]) -> tuple[dict[str, int], list[str]]:
    """A model's keys for experts in the marked layers, and a warning if they had to be moved."""
    pattern = _same_count(marks)
    keys = {"dense_layers": pattern.skipped} if pattern.skipped else {}
    keys |= {"moe_every": pattern.every} if pattern.every > 1 else {}
    if pattern.marks(len(marks)) == list(marks):
        return keys, []
    where = "the last" if pattern.every == 1 else f"the last of every {pattern.every}"
    return keys, [
        f"its {sum(marks)} layers with experts are taken to be {where}, "
        "so pipeline stages may differ in their shares."
    ]


def full_attention_period(full: Sequence[bool]) -> tuple[int, list[str]]:
    """A model's `full_attention_every`, and a warning if the marked layers have no such period."""
    pattern = _nearest_period(full)
    if pattern.marks(len(full)) == list(full):
        return pattern.every, []
    return pattern.every, [
        f"full attention is taken to be in one layer of every {pattern.every}: "
        f"{pattern.count(len(full))} in all, for the {sum(full)} that are placed otherwise."
    ]
