"""Keeping freed memory for the next step, where the C library is glibc.

It gives each large tensor back to the system at once, and every page of the next one then faults.
"""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # mallopt(3)
KEEPING = {TRIM_THRESHOLD: -1, MMAP_MAX: 0}
# Where glibc's own tuning ends up in a process that frees large blocks.
USUAL = {TRIM_THRESHOLD: 64 << 20, MMAP_THRESHOLD: 32 << 20, MMAP_MAX: 65536}

_outermost = threading.Lock()


@contextmanager
def reusing_memory() -> Iterator[None]:
    if platform.libc_ver()[0] != "glibc" or not _outermost.acquire(blocking=False):
        yield
        return
    libc = ctypes.CDLL(None)
    for setting in KEEPING.items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in USUAL.items():
            libc.mallopt(*setting)
        _outermost.release()
