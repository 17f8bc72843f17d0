"""Flower's SuperLink, as a process that ends with its parent, however the parent ends."""

import os
import sys
import threading


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns once the parent's end of the pipe is closed
    os._exit(0)  # its state is all in memory


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    from fedsim.protocol.flower import become_superlink

    become_superlink(sys.argv[1:])
