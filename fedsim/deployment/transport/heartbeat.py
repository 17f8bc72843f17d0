"""Tells the SuperLink that a run or a node is alive while its process computes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

HEARTBEAT_SECONDS = 10


@contextmanager
def beating(beat: Callable[[], object]) -> Iterator[None]:
    ended = threading.Event()

    def keep_beating() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # the main thread's next call meets the same fault, and handles it
                beat()

    threading.Thread(target=keep_beating, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
