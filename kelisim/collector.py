"""Keeping Python's cycle collector out of the way of a timeline."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS_BETWEEN_COLLECTIONS = 2_000_000


def collect_seldom() -> None:
    """In a process of our own. Searching a played timeline for garbage finds none."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS, 0, 0)


@contextmanager
def collection_paused() -> Iterator[None]:
    """A step's spans are made by the million and none is garbage, so looking only costs time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
