"""Importing torch and timm in half the time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Their objects live as long as the process, so the collector need never look through them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
