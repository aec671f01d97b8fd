"""Requests that decode together, kept as sums so that a step need not visit them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kelisim.schedules.kv_pool import KvPool, Request


class _Seat(NamedTuple):
    offset: int
    """The request's cached tokens, less the lane's clock."""
    blocks: int
    """When it sat down."""
    pages_per_block: int
    inside_window: bool
    due: int
    """The tick at which it ends, or one of the figures above changes."""


class Lane:
    """One batch in flight. Its clock counts the tokens that each of its members has gained."""

    def __init__(self, pool: KvPool, window: int, lookahead: int, *, grows: bool) -> None:
        """A request holds room for `lookahead` tokens more than it has, and `grows` as it goes."""
        self.size = 0
        self.measured = 0
        self.clock = 0
        self.members: dict[Request, _Seat] = {}
        """In the order in which they joined."""
        self._pool = pool
        self._block_size = pool.shape.block_size
        self._window = window
        self._lookahead = lookahead
        self._grows = grows
        self._offsets = 0
        self._inside = self._inside_offsets = 0
        self._pages_by_tick = [0] * self._block_size
        self._due: dict[int, dict[Request, None]] = {}

    def cached(self, ahead: int = 0) -> tuple[int, int]:
        """The tokens that the next query of every member sees: all, and within the window."""
        after = self.clock + 1 + ahead
        inside = self._inside_offsets + self._inside * after
        return self._offsets + self.size * after, inside + (self.size - self._inside) * self._window

    def lengths(self) -> Iterator[int]:
        return (seat.offset + self.clock + 1 for seat in self.members.values())

    def pages_to_advance(self, tokens: int) -> int:
        if tokens == 1:
            return self._pages_by_tick[self.clock % self._block_size]
        ticks = range(self.clock, self.clock + tokens)
        return sum(self._pages_by_tick[tick % self._block_size] for tick in ticks)

    def quiet_steps(self) -> int:
        """How many single tokens the members can gain before one ends or its seat changes."""
        return min(self._due) - self.clock - 1

    def pages_ahead(self, steps: int) -> NDArray[np.int64]:
        """Taken by each of the next steps in all, beyond those that the first has taken."""
        ticks = np.arange(self.clock, self.clock + steps) % self._block_size
        taken: NDArray[np.int64] = np.array(self._pages_by_tick)[ticks].cumsum()
        return taken - taken.item(0)

    def advance(self, tokens: int) -> list[Request]:
        """Give every member `tokens` more, and return those that have then ended."""
        self.clock += tokens
        ended: list[Request] = []
        if tokens == 1 and self.clock not in self._due:
            return ended
        for tick in range(self.clock - tokens + 1, self.clock + 1):
            for request in list(self._due.get(tick, ())):
                self._stand(request)
                if request.generated < request.output:
                    self.join(request)
                else:
                    del self.members[request]
                    ended.append(request)
        return ended

    def join(self, request: Request) -> None:
        shape, computed = self._pool.shape, request.computed
        blocks = shape.blocks(computed + self._lookahead)
        left = [request.output - request.generated]
        pages_per_block = shape.full_layers
        if blocks < shape.local_blocks:
            pages_per_block += shape.local_layers
            left.append(shape.local_blocks * shape.block_size - computed - self._lookahead)
        if inside := computed < self._window:
            left.append(self._window - computed)
        due = self.clock + min(left)
        seat = _Seat(computed - self.clock, blocks, pages_per_block * self._grows, inside, due)
        self.members[request] = seat
        self._due.setdefault(due, {})[request] = None
        self._count(request, seat, +1)

    def remove_newest(self) -> Request:
        request = next(reversed(self.members))
        self._stand(request)
        del self.members[request]
        return request

    def _stand(self, request: Request) -> None:
        """Take a member out of the sums, and bring it up to date."""
        seat = self.members[request]
        self._count(request, seat, -1)
        del self._due[seat.due][request]
        if not self._due[seat.due]:
            del self._due[seat.due]
        request.computed = seat.offset + self.clock
        request.generated = min(request.output, request.computed - request.prompt + 1)
        blocks = self._pool.shape.blocks(request.computed + self._lookahead)
        self._pool.grown(request, (blocks - seat.blocks) * seat.pages_per_block)

    def _count(self, request: Request, seat: _Seat, sign: int) -> None:
        self.size += sign
        self.measured += sign * request.measured
        self._offsets += sign * seat.offset
        if seat.inside_window:
            self._inside += sign
            self._inside_offsets += sign * seat.offset
        opens_a_block = -(seat.offset + self._lookahead) % self._block_size
        self._pages_by_tick[opens_a_block] += sign * seat.pages_per_block
