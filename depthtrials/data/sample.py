"""One RGB-D frame: where it lies, and what it holds once read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np

from depthtrials.common.errors import InputError

Arrays = tuple[np.ndarray, np.ndarray]


class Sample(NamedTuple):
    name: str
    group: str  # the room or scan; frames of one group are not independent
    image: np.ndarray  # (H, W, 3) uint8
    depth: np.ndarray  # (H, W) float32 metres, 0 in the holes
    mask: np.ndarray  # (H, W) bool, True where there is a reading


@dataclass(frozen=True)
class Frame:
    name: str
    group: str  # empty where the layout does not tell
    files: tuple[Path, ...]  # the picture, then its depth and any masks
    decode: Callable[..., Arrays]  # the files, to an image and metres
    part: str = ""  # tells apart frames that share their files

    @property
    def identity(self) -> object:
        """The same for its raw and its filled depth."""
        return self.files[:1], self.part

    def read(self) -> Sample:
        image, depth = self.decode(*self.files)
        if depth.ndim != 2 or image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8:
            raise InputError(
                f"{self.files[0]}: expected 8-bit colour and a depth map, but found arrays of "
                f"shape {image.shape} ({image.dtype}) and {depth.shape}."
            )
        with np.errstate(over="ignore"):
            depth = depth.astype(np.float32)
        mask = np.isfinite(depth) & (depth > 0)
        return Sample(self.name, self.group, image, np.where(mask, depth, 0), mask)


@dataclass(frozen=True)
class Samples(Sequence[Sample]):
    """A data set whose frames are read when they are asked for."""

    frames: Sequence[Frame]

    def __len__(self) -> int:
        return len(self.frames)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: int | slice) -> "Sample | Samples":
        if isinstance(index, slice):
            return Samples(self.frames[index])
        return self.frames[index].read()
