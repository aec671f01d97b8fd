"""Groups of ranks, as the nodes cut them."""

from dataclasses import dataclass
from functools import lru_cache

from kelisim.network.links import Ints


@dataclass(frozen=True)
class Shape:
    """How many consecutive members of a group each of its nodes holds."""

    cells: tuple[int, ...]
    members: int
    is_even: bool

    @property
    def nodes(self) -> int:
        return len(self.cells)

    @property
    def per_node(self) -> int:
        """Of a shape that is even."""
        return self.cells[0]

    def in_nodes(self, rows: Ints) -> Ints:
        """Groups of an even shape, with a row for each node of each."""
        return rows.reshape(-1, self.per_node)

    def on_rails(self, rows: Ints) -> Ints:
        """Groups of an even shape, with a row for the i-th members of each one's nodes."""
        by_node = rows.reshape(len(rows), self.nodes, self.per_node)
        return by_node.transpose(0, 2, 1).reshape(-1, self.nodes)


def by_shape(rows: Ints, devices_per_node: int) -> list[tuple[Shape, Ints]]:
    """Sibling groups sorted into those of the same shape."""
    nodes = rows // devices_per_node
    cuts = nodes[:, 1:] != nodes[:, :-1]
    sorts: list[tuple[Shape, Ints]] = []
    while True:
        first = cuts[0].tobytes()
        if cuts.tobytes() == first * len(cuts):
            return [*sorts, (_shape(first), rows)]
        alike = (cuts == cuts[0]).all(axis=1)
        sorts.append((_shape(first), rows[alike]))
        rows, cuts = rows[~alike], cuts[~alike]


@lru_cache(maxsize=256)
def _shape(cuts: bytes) -> Shape:
    """From a byte for each member but the last, which is 1 if the next lies in another node."""
    cells = tuple(len(run) + 1 for run in cuts.split(b"\1"))
    return Shape(cells, len(cuts) + 1, min(cells) == max(cells))
