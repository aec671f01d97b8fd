"""A recorded stream of requests."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

MOST_REQUESTS = 10_000_000
MOST_TOKENS = 2**27
TOKENS_PER_HASH = 512
"""What one of Mooncake's `hash_ids` stands for."""

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class RequestTrace:
    """In order of arrival. Two traces are equal if their requests are."""

    path: str
    input_len: Ints = field(repr=False)
    output_len: Ints = field(repr=False)
    arrival_s: Floats | None = field(default=None, repr=False)
    """From the first arrival; a trace of lengths alone has none."""
    hashes: Ints | None = field(default=None, repr=False)
    """The names of every prompt's segments, end to end."""
    hash_ranges: Ints | None = field(default=None, repr=False)
    """Where each request's begin and end."""
    notes: tuple[str, ...] = ()
    """What the reader had to assume."""

    def __len__(self) -> int:
        return len(self.input_len)

    @cached_property
    def _digest(self) -> bytes:
        digest = hashlib.sha256()
        for column in (self.input_len, self.output_len, self.arrival_s, self.hashes):
            digest.update(b"-" if column is None else column.tobytes())
        return digest.digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RequestTrace) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)
