"""SUN RGB-D (Song et al., CVPR 2015)."""

import os
from pathlib import Path
from typing import Literal

from depthtrials.common.errors import InputError
from depthtrials.data import decoding
from depthtrials.data.sample import Arrays, Frame
from depthtrials.data.source import FileSource

# Lienen et al. skip this test frame as broken.
BROKEN = "black_batch1/2016-02-15T13.43.10.008-0000053860"


class SunRgbd(FileSource):
    kind: str = "sunrgbd"
    depth: Literal["filled", "raw"] = "filled"

    splits = ("train", "test")
    layout = "SUNRGBD/ for training or SUNRGBDv2Test/ for the test, with image/ in each sample"
    encoding = "16-bit millimetres, rotated left by 3 bits"

    def find(self) -> list[Frame]:
        root = decoding.below(self.path, "SUNRGBDv2Test" if self.is_test else "SUNRGBD")
        if root is None:
            return []
        depth = "depth_bfx" if self.depth == "filled" and not self.is_test else "depth"
        frames = []
        for parent, folders, _ in os.walk(root, followlinks=True):
            if "image" not in folders:
                continue
            folders.clear()
            sample = Path(parent)
            name = sample.relative_to(root).as_posix()
            images, depths = (decoding.files_in(sample / part, "*") for part in ("image", depth))
            if name == BROKEN or not (images or depths):
                continue
            if len(images) != 1 or len(depths) != 1:
                raise InputError(
                    f"{sample} has {len(images)} files in image/ and {len(depths)} in {depth}/, "
                    "but needs one in each. Unpack the data set again."
                )
            frames.append(Frame(name, "", (images[0], depths[0]), _decode))
        return frames


def _decode(image: Path, depth: Path) -> Arrays:
    values = decoding.sixteen_bits(depth)
    return decoding.colour(image), (values >> 3 | values << 13) / 1000
