"""Depth losses, each with its formula, parameters and search ranges.

In the formulas p is the prediction and y the target, in metres, and r = p − y.
"""

import itertools

from depthtrials.common.errors import unknown
from depthtrials.common.spaces import Range, Space, extremes
from depthtrials.losses import robust, standard, superset  # noqa: F401  (they register)
from depthtrials.losses.base import REGISTRY, Loss, parameter

__all__ = ["Loss", "Range", "create", "names", "parameter", "search_space"]


def names() -> list[str]:
    return sorted(REGISTRY)


def create(name: str, /, **parameters: object) -> Loss:
    """The named loss, called as `loss(prediction, target, mask)`."""
    return _find(name)(**parameters)


def search_space(name: str, given: Space | None = None) -> Space:
    """What a study draws for this loss. Refuses a space that holds an impossible value."""
    space = _find(name).search_space(given or {})
    for corner in itertools.product(*map(extremes, space.values())):
        create(name, **dict(zip(space, corner, strict=True)))
    return space


def _find(name: str) -> type[Loss]:
    if name not in REGISTRY:
        raise unknown("loss", name, names())
    return REGISTRY[name]
