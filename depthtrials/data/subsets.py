"""Seeded parts of a data set."""

import numpy as np

from depthtrials.common.errors import InputError
from depthtrials.data.sample import Frame


def shuffled(frames: list[Frame], seed: int) -> list[Frame]:
    """An order whose first n frames are the subset of size n, so that subsets nest."""
    return [frames[index] for index in np.random.default_rng(seed).permutation(len(frames))]


def held_out(frames: list[Frame], share: float, seed: int) -> list[Frame]:
    """Whole groups that come nearest to `share` of the frames: at least one, and never all."""
    groups, sizes = np.unique([frame.group for frame in frames], return_counts=True)
    if len(groups) < 2:
        raise InputError(
            "All its frames show one room, so none can be held out. Name another validation set."
        )
    order = np.random.default_rng(seed).permutation(len(groups))
    count = 1 + np.abs(sizes[order].cumsum()[:-1] - share * len(frames)).argmin()
    chosen = set(groups[order[:count]])
    return [frame for frame in frames if frame.group in chosen]
