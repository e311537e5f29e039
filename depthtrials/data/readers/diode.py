"""DIODE (Vasiljevic et al., 2019). Its public `val` split is the test set."""

from pathlib import Path
from typing import Literal

from depthtrials.data import decoding
from depthtrials.data.sample import Arrays, Frame
from depthtrials.data.source import FileSource

ENDINGS = (".png", "_depth.npy", "_depth_mask.npy")


class Diode(FileSource):
    kind: str = "diode"
    scenes: Literal["indoors", "outdoor"] = "indoors"

    splits = ("test", "val", "train")
    layout = "val/indoors/scene_*/scan_*/ for the test split, or train/indoors/... for training"
    encoding = "metres"

    def find(self) -> list[Frame]:
        folder = decoding.below(self.path, "val" if self.is_test else "train", self.scenes)
        if folder is None:
            return []
        # The devkit's own list misses a third of the views, so the folders are walked.
        views = {
            (path.parent, path.name.removesuffix(ending))
            for ending in ENDINGS
            for path in decoding.files_in(folder, f"scene_*/scan_*/*{ending}")
        }
        return [
            Frame(name, scan.name, tuple(scan / (name + ending) for ending in ENDINGS), _decode)
            for scan, name in views
        ]


def _decode(image: Path, depth: Path, mask: Path) -> Arrays:
    metres = decoding.masked(decoding.stored_depth(depth), decoding.mask(mask), mask)
    return decoding.colour(image), metres
