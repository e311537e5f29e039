"""Which way each ranked metric is better. `scale` is shown but not ranked, so it is absent."""

LOWER, HIGHER = -1, 1

DIRECTIONS = {
    "rel": LOWER,
    "log10": LOWER,
    "rms": LOWER,
    "delta1": HIGHER,
    "delta2": HIGHER,
    "delta3": HIGHER,
    "sq_rel": LOWER,
    "rms_log": LOWER,
    "shape": LOWER,
}


def badness(metric: str, value: float) -> float:
    """A sort key that puts the best value first."""
    return -DIRECTIONS[metric] * value
