"""RGB-D data: readers, generated rooms, label noise, augmentation and the shared cache."""

import os
from typing import Any

from depthtrials.common.errors import refuse, unknown
from depthtrials.data import readers  # noqa: F401  (they register)
from depthtrials.data.sample import Sample, Samples
from depthtrials.data.source import READERS, Source

__all__ = ["Sample", "Samples", "read", "reader"]


def reader(kind: object) -> type[Source]:
    if not isinstance(kind, str) or kind not in READERS:
        raise unknown("kind of data", kind, sorted(READERS))
    return READERS[kind]


def read(kind: str, path: str | os.PathLike[str] | None = None, **options: Any) -> Samples:
    """A data set's samples, before any cap or crop. `options` are the study file's keys."""
    location = {} if path is None else {"path": path}
    frames = reader(kind).parse(location | options).frames()
    files = dict.fromkeys(file for frame in frames for file in frame.files)
    refuse(f"{file} is missing." for file in files if not file.exists())
    return Samples(frames)
