"""Groups of ranks, as the nodes cut them."""

from dataclasses import dataclass

import numpy as np

from kelisim.network.links import Ints, run_starts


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
    sorts = []
    while True:
        cells = np.diff(run_starts(nodes[0]), append=rows.shape[1]).tolist()
        shape = Shape(tuple(cells), rows.shape[1], min(cells) == max(cells))
        same = cuts == cuts[0]
        if same.all():
            return [*sorts, (shape, rows)]
        alike = same.all(axis=1)
        sorts.append((shape, rows[alike]))
        rows, nodes, cuts = rows[~alike], nodes[~alike], cuts[~alike]
