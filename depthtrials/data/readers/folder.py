"""A user's own frames: `rgb/` and `depth/` with matching names."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, field_validator

from depthtrials.common.errors import InputError, some_of, unknown
from depthtrials.data import decoding
from depthtrials.data.sample import Arrays, Frame
from depthtrials.data.source import FileSource

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}


class Folder(FileSource):
    kind: str = "folder"
    unit: float = Field(gt=0)  # metres per stored unit; no file tells it, so it is never guessed
    max_depth: float | None = Field(None, gt=0)

    layout = "a folder with rgb/ and depth/, whose files have matching names"

    @field_validator("unit", mode="before")
    @classmethod
    def _in_metres(cls, unit: Any) -> Any:
        if isinstance(unit, str) and unit not in UNITS:
            raise unknown("unit", unit, UNITS)
        return UNITS[unit] if isinstance(unit, str) else unit

    def unit_in_words(self) -> str:
        return f"{self.unit:g} m per stored unit"

    def find(self) -> list[Frame]:
        images, depths = _by_name(self.path / "rgb"), _by_name(self.path / "depth")
        if unmatched := sorted(images.keys() ^ depths.keys()):
            files = [(images | depths)[name] for name in unmatched]
            raise InputError(
                f"No file of the same name in the other folder for {some_of(files)}. "
                "Add the partner, or remove the file."
            )
        decode = partial(_decode, unit=self.unit)
        return [
            Frame(name, name.rpartition("/")[0], (images[name], depths[name]), decode)
            for name in images
        ]


def _by_name(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for parent, _, _ in os.walk(folder, followlinks=True):  # splits are often built from links
        for path in decoding.files_in(Path(parent), "*"):
            name = path.relative_to(folder).with_suffix("").as_posix()
            if files.setdefault(name, path) != path:
                raise InputError(f"{files[name]} and {path} name the same frame. Remove one.")
    return files


def _decode(image: Path, depth: Path, unit: float) -> Arrays:
    values = decoding.stored_depth(depth)
    if np.issubdtype(values.dtype, np.integer):  # sensors write the largest value for "no reading"
        values = np.where(values == np.iinfo(values.dtype).max, 0, values)
    return decoding.colour(image), values.astype(np.float64) * unit
