"""The paged KV cache of one replica, with its prefix cache.

A block is `block_size` tokens of one request. A page is one block in one layer, so that a layer
with a sliding window can stop growing while the others go on.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(eq=False, slots=True)
class Request:
    index: int
    prompt: int
    output: int
    prefix: Sequence[int] = ()
    """Names the prompt's leading segments; equal names stand for equal text up to there."""
    measured: bool = True
    """It counts in the statistics."""
    computed: int = 0
    """Tokens in its cache. While it decodes, its lane knows better."""
    generated: int = 0
    found: int = 0
    """Tokens that the prefix cache had when it was last admitted."""
    lost: int = 0
    """The most tokens that it had in its cache when it was preempted."""
    remote: bool = False
    """Its prompt's cache lies on another replica."""

    @property
    def known(self) -> int:
        """The tokens that must be in its cache before it yields the next."""
        return self.prompt + self.generated


class PoolShape(NamedTuple):
    pages: int
    block_size: int
    full_layers: int = 1
    local_layers: int = 0
    local_blocks: int = 0
    """The most blocks that a request keeps in a layer with a window."""
    prefix_cache: bool = False
    segment_tokens: int = 0
    """The tokens that one name of a `Request.prefix` stands for."""

    def blocks(self, tokens: int) -> int:
        return -(-tokens // self.block_size)

    def pages_for(self, tokens: int) -> int:
        blocks = self.blocks(tokens)
        return self.full_layers * blocks + self.local_layers * min(blocks, self.local_blocks)


class _Holding(NamedTuple):
    pages: int
    """Those that are its alone."""
    segments: list[tuple[Hashable, int]]
    """The name and the blocks of each that it shares."""


class KvPool:
    """Blocks that nobody uses stay cached until their pages are needed, oldest first.

    Requests share a prefix's pages only in the layers without a window.
    """

    def __init__(self, shape: PoolShape) -> None:
        self.shape = shape
        self.free = shape.pages
        """Pages that no request holds. A batch that grows subtracts from it directly."""
        self._holdings: dict[Request, _Holding] = {}
        self._users: dict[Hashable, int] = {}
        self._idle: OrderedDict[Hashable, int] = OrderedDict()
        self._idle_blocks = 0

    @property
    def used(self) -> int:
        return self.shape.pages - self.free

    def cached_tokens(self, request: Request) -> int:
        """Hits cover whole blocks, and leave at least one token to compute."""
        if not self.shape.prefix_cache:
            return 0
        self._evict()
        hit = 0
        for name, blocks in self._segments(request):
            found = blocks if name in self._users else self._idle.get(name, 0)
            hit += found
            if found < blocks:
                break
        else:
            hit += self._idle.get(request, 0)
        return min(hit, (request.known - 1) // self.shape.block_size) * self.shape.block_size

    def admit(self, request: Request, tokens: int) -> bool:
        """Give a request room for `tokens`, if there is that much."""
        segments = list(self._segments(request)) if self.shape.prefix_cache else []
        layers = self.shape.full_layers
        own = self.shape.pages_for(tokens) - layers * sum(blocks for _, blocks in segments)
        needed = own + layers * sum(blocks for name, blocks in segments if name not in self._users)
        if needed > self.free:
            return False
        self._evict()
        for name, _ in segments:
            self._users[name] = self._users.get(name, 0) + 1
            self._idle_blocks -= self._idle.pop(name, 0)
        self._idle_blocks -= self._idle.pop(request, 0)
        self._holdings[request] = _Holding(own, segments)
        self.free -= needed
        return True

    def grown(self, request: Request, pages: int) -> None:
        """Book to a request the pages that its batch took for it."""
        own, segments = self._holdings[request]
        self._holdings[request] = _Holding(own + pages, segments)

    def release(self, request: Request, *, returns: bool = False) -> None:
        """If the request `returns`, its own blocks stay cached too."""
        self._evict()
        own, segments = self._holdings.pop(request)
        self.free += own
        filled = request.computed // self.shape.block_size
        end = sum(blocks for _, blocks in segments)
        if returns and self.shape.prefix_cache:
            self._keep(request, filled - end)
        for name, blocks in reversed(segments):  # so that a prefix is evicted from its end
            end -= blocks
            self._users[name] -= 1
            if not self._users[name]:
                del self._users[name]
                self.free += blocks * self.shape.full_layers
                self._keep(name, min(blocks, filled - end))

    def _segments(self, request: Request) -> Iterator[tuple[Hashable, int]]:
        start, shape = 0, self.shape
        for position, name in enumerate(request.prefix, 1):
            end = min(position * shape.segment_tokens, request.prompt) // shape.block_size
            if end > start:
                yield (name, start, end), end - start
            start = end

    def _keep(self, name: Hashable, blocks: int) -> None:
        if blocks > 0:
            self._idle[name] = blocks
            self._idle_blocks += blocks

    def _evict(self) -> None:
        """Pages are only taken between two calls, so evicting late evicts the same blocks."""
        layers = self.shape.full_layers + self.shape.local_layers
        while self._idle and (excess := self._idle_blocks - self.free // layers) > 0:
            name, blocks = next(iter(self._idle.items()))
            self._idle_blocks -= min(blocks, excess)
            if blocks > excess:
                self._idle[name] = blocks - excess
            else:
                del self._idle[name]
