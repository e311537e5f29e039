"""How long jobs tell whoever is watching how far they are."""

from collections.abc import Callable

Progress = Callable[[str, float, int], None]  # job, done, total


def silent(job: str, done: float, total: int) -> None:
    """Progress that nobody watches."""


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
