"""Being told to stop, in the middle of work that keeps patient data in scratch files."""

import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOPS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """A signal to stop first unwinds the block, so that it cleans up, and then has its usual effect.

    That holds whatever error a library has made of the interruption. DuckDB makes it a RuntimeError.
    """
    received: list[int] = []
    at_start = sys.exception()

    def unwind(number: int, _frame: object) -> None:
        received.append(number)
        if sys.exception() is at_start:  # otherwise the block is cleaning up already
            raise KeyboardInterrupt

    stops = _STOPS if _gets_signals() else []
    usual = {
        stop: signal.signal(stop, unwind)
        for stop in stops
        if signal.getsignal(stop) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for stop, handler in usual.items():
            signal.signal(stop, handler)
        if received:
            signal.raise_signal(received[0])
            raise KeyboardInterrupt from None


@contextmanager
def interrupting_on_signals(interrupt: Callable[[], object]) -> Iterator[None]:
    """Calls `interrupt` from another thread, since no handler runs while this one waits inside a library."""
    if not _gets_signals():
        yield
        return
    listener, bell = socket.socketpair()

    def listen() -> None:
        while number := listener.recv(1):
            if number[0] in _STOPS:
                interrupt()

    with listener, bell:
        bell.setblocking(False)
        thread = threading.Thread(target=listen, daemon=True)
        thread.start()
        usual = signal.set_wakeup_fd(bell.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(usual)
            bell.shutdown(socket.SHUT_WR)
            thread.join()


def _gets_signals() -> bool:
    return threading.current_thread() is threading.main_thread()
