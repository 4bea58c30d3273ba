"""Changes to a model as data, so that all are worked out before any is made, and all can be taken back."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple


class Assignment(NamedTuple):
    owner: object
    name: str
    value: object


@contextmanager
def applied(assignments: Iterable[Assignment]) -> Iterator[None]:
    """Make the assignments. If the block fails or is interrupted, the old values return."""
    with ExitStack() as undo:
        for owner, name, value in assignments:
            if hasattr(owner, name):
                undo.callback(setattr, owner, name, getattr(owner, name))
            else:
                undo.callback(delattr, owner, name)
            setattr(owner, name, value)
        yield
        undo.pop_all()
