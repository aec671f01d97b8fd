"""Collects slices in any order, one by one or by the thousand, and makes tracks of them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kelisim.analysis.tracks import Label, Track
from kelisim.engine.pace import Times


class Slices:
    """Those of one nested track. Slices of no length are left out."""

    def __init__(self) -> None:
        self._numbers: dict[Label, int] = {}
        self._singles: list[tuple[int, float, float, int]] = []
        self._batches: list[Times] = []

    def add(self, label: Label, start_s: float, end_s: float, depth: int = 0) -> None:
        self._singles.append((self._number(label), start_s, end_s, depth))

    def add_copies(self, labels: Sequence[Label], edges_s: Times, depth: int = 0) -> None:
        """`edges_s` has, for each copy and each label, a start and an end."""
        batch = np.empty((*edges_s.shape[:-1], 4))
        batch[..., 0] = [self._number(label) for label in labels]
        batch[..., 1:3] = edges_s
        batch[..., 3] = depth
        self._batches.append(batch.reshape(-1, 4))

    def track(self, name: str) -> Track:
        rows = np.concatenate([np.array(self._singles).reshape(-1, 4), *self._batches])
        rows = rows[rows[:, 2] > rows[:, 1]]
        number, start_s, end_s, depth = rows[np.lexsort((rows[:, 3], rows[:, 1]))].T
        return Track(name, list(self._numbers), _whole(number), start_s, end_s, _whole(depth))

    def _number(self, label: Label) -> int:
        return self._numbers.setdefault(label, len(self._numbers))


def lanes(
    name: str, slices: Sequence[tuple[Label, float, float]]
) -> tuple[list[Track], list[tuple[Track, int]]]:
    """As few flat tracks as hold these slices, and where in them each slice went."""
    members: list[list[int]] = []
    for index in sorted(range(len(slices)), key=lambda i: slices[i][1:]):
        free = (lane for lane in members if slices[lane[-1]][2] <= slices[index][1])
        if (lane := next(free, None)) is None:
            members.append([index])
        else:
            lane.append(index)
    tracks, places = [], {}
    for lane in members:
        numbers: dict[Label, int] = {}
        index_of = [numbers.setdefault(slices[i][0], len(numbers)) for i in lane]
        start_s, end_s = np.array([slices[i][1:] for i in lane]).T
        title = f"{name} ({len(tracks) + 1})" if tracks else name
        track = Track(title, list(numbers), np.array(index_of), start_s, end_s, _whole(0 * start_s))
        tracks.append(track)
        places.update({i: (track, position) for position, i in enumerate(lane)})
    return tracks, [places[i] for i in range(len(slices))]


def _whole(values: Times) -> NDArray[np.int64]:
    return values.astype(np.int64)
