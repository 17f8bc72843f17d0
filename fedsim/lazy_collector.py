"""Imported first by the processes that fedsim owns, to make their garbage collector less eager.

The libraries' imports create half a million objects that never die. By default, the collector spends a
second on them: some as they are made, and the rest at exit.
"""

import atexit
import gc

gc.set_threshold(20_000)
atexit.register(gc.freeze)
