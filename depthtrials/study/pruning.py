"""When to stop a trial early, given the learning curves of the others in its search."""

import statistics
from collections.abc import Sequence

from depthtrials.common.directions import badness
from depthtrials.study.tables import COMPLETE, DIVERGED, Slot

REDUCTION = 4
FEWEST_COMPLETE = 5  # before the median counts


def is_judged_after(pruner: str, epoch: int) -> bool:
    if pruner == "halving":
        return epoch in (REDUCTION**rung for rung in range(epoch.bit_length()))
    return pruner == "median"


def is_hopeless(pruner: str, metric: str, curve: Sequence[float], others: Sequence[Slot]) -> bool:
    """Optuna's rules. Its pruners would also count the attempts of workers that died."""
    epoch, ours = len(curve), [badness(metric, value) for value in curve]
    rivals = [slot for slot in others if len(slot.curve) >= epoch and slot.state != DIVERGED]
    if pruner == "median":
        rivals = [slot for slot in rivals if slot.state == COMPLETE]
    theirs = [badness(metric, slot.curve[epoch - 1]) for slot in rivals]
    if pruner == "median":
        return len(theirs) >= FEWEST_COMPLETE and min(ours) > statistics.median(theirs)
    places = max(1, (len(theirs) + 1) // REDUCTION)
    return sum(value < ours[-1] for value in theirs) >= places
