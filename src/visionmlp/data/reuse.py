"""Lets consecutive runs in one process share a source's listing and decoded pictures."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_slots: ContextVar[dict[Hashable, tuple[object, Any]] | None] = ContextVar("slots", default=None)


@contextmanager
def reusing_data() -> Iterator[None]:
    """Within this block, the sources are taken not to change."""
    token = _slots.set({})
    try:
        yield
    finally:
        _slots.reset(token)


def reused(slot: Hashable, key: object, make: Callable[[], T]) -> T:
    """What `make` gives, or gave for the same key. A slot holds one value, which bounds the memory."""
    slots = _slots.get()
    if slots is None:
        return make()
    if slot not in slots or slots[slot][0] != key:
        slots.pop(slot, None)
        slots[slot] = key, make()
    return slots[slot][1]
