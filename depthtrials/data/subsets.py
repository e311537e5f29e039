"""Seeded parts of a data set."""

from collections import Counter
from collections.abc import Set

import numpy as np

from depthtrials.common.errors import InputError
from depthtrials.data.sample import Frame


def shuffled(frames: list[Frame], seed: int) -> list[Frame]:
    """An order whose first n frames are the subset of size n, so that subsets nest."""
    return [frames[index] for index in np.random.default_rng(seed).permutation(len(frames))]


def held_out(
    frames: list[Frame], share: float, seed: int, taken: Set[object] = frozenset()
) -> list[Frame]:
    """Whole groups that come nearest to `share` of the frames: at least one.

    `taken` has the identities of frames that are held out already.
    """
    sizes = Counter(frame.group for frame in frames)
    groups, gone = sorted(sizes), {frame.group for frame in frames if frame.identity in taken}
    order = np.random.default_rng(seed).permutation(len(groups))
    free = [groups[at] for at in order if groups[at] not in gone]
    if not (candidates := free if gone else free[:-1]):
        raise InputError(
            f"Its frames show only {len(groups)} room{'s' * (len(groups) > 1)}, so no more can be "
            "held out. Record more rooms, or name another set."
        )
    totals = np.cumsum([sizes[group] for group in candidates])
    chosen = set(candidates[: 1 + np.abs(totals - share * len(frames)).argmin()])
    return [frame for frame in frames if frame.group in chosen]
