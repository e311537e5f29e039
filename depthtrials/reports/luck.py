"""What a search's trials say beyond its winner."""

import math

import numpy as np
import pandas as pd

from depthtrials.common.spaces import Choice, Range, Value
from depthtrials.reports import significance
from depthtrials.reports.tidying import LABELS, PLACE

EDGE = 0.05  # of a range, on its own scale


def search_luck(best_trials: pd.DataFrame) -> pd.DataFrame:
    """As search_luck.csv. A search with one complete trial shows nothing of its luck."""
    keys = [*PLACE, "metric", "loss"]
    rows = []
    for key, trials in best_trials.groupby(keys, sort=False):
        if len(trials) > 1:
            variance = significance.search_variance(
                trials["rank"].to_numpy(), trials["score"].to_numpy(), trials["trials"].iloc[0]
            )
            rows.append((*key, math.sqrt(variance)))
    return pd.DataFrame(rows, columns=[*keys, "sd"])


def no_luck(scores: pd.DataFrame) -> pd.DataFrame:
    """Where each seed had a search of its own, the seeds' variance already holds its luck."""
    arms = scores[[*PLACE, "loss"]].drop_duplicates()
    metrics = pd.DataFrame({"metric": scores.columns.difference(LABELS, sort=False)})
    return arms.merge(metrics, how="cross")[[*PLACE, "metric", "loss"]].assign(sd=0.0)


def expected_best(values: np.ndarray) -> np.ndarray:
    """Given scores from best to worst: the mean best of 1, 2, ... draws from them."""
    count = len(values)
    ranks = np.arange(1, count + 1)
    return np.array(
        [significance.winning_chances(ranks, count, n) @ values for n in ranks.tolist()]
    )


def edge(value: Value, choice: Choice) -> str | None:
    """The end of its range, if a winner lies so near it that better values may lie beyond."""
    if not isinstance(choice, Range):
        return None
    scale = math.log if choice.log else float
    low, high = scale(choice.low), scale(choice.high)
    position = (scale(float(value)) - low) / (high - low)
    return "lower" if position < EDGE else "upper" if position > 1 - EDGE else None
