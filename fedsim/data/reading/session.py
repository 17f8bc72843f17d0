"""What is known about the files while one source is being read."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Event
from typing import TYPE_CHECKING

from fedsim.data.reading.cells import Spelling

if TYPE_CHECKING:
    from fedsim.data.reading.header import Layout


@dataclass
class Session:
    layouts: dict[str, "Layout"] = field(default_factory=dict)  # by path, to find a fault's line
    checks: dict[str, Future[None]] = field(default_factory=dict)  # by path; they run beside the queries
    checker: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    ended: Event = field(default_factory=Event)
    decimals: set[str] = field(default_factory=set)
    date_orders: set[str] = field(default_factory=set)
    moments: dict[bool, str] = field(default_factory=dict)  # a column with UTC offsets, and one without


_SESSION: ContextVar[Session] = ContextVar("reading session")


def current_session() -> Session:
    return _SESSION.get(None) or Session()


@contextmanager
def new_session() -> Iterator[Session]:
    session = Session()
    token = _SESSION.set(session)
    try:
        yield session
    finally:
        _SESSION.reset(token)
        session.ended.set()
        session.checker.shutdown(cancel_futures=True)


def shown_spelling() -> Spelling:
    """The decimal mark and the order of dates in the columns read so far, where they all agree."""
    session = current_session()
    shown = {"decimal": session.decimals, "dates": session.date_orders}
    return Spelling.model_validate({key: min(found) for key, found in shown.items() if len(found) == 1})
