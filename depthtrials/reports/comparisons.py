"""Each loss against the baseline, from per-image scores."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from depthtrials.common.directions import DIRECTIONS, badness
from depthtrials.common.errors import InputError, some_of, unknown
from depthtrials.common.groups import blocks
from depthtrials.reports import significance

PLACE = ["condition", "test_set"]
NO_PLACE = dict.fromkeys(PLACE, "")
COLUMNS = [
    *PLACE,
    *("metric", "loss", "baseline", "difference", "low", "high", "p", "p_adjusted"),
    *("verdict", "note"),
]
LEVEL = 0.05
EXTENDED_LEVEL = 0.01  # adding seeds until a verdict appears would otherwise give too many


@dataclass(frozen=True)
class Contender:
    """One loss's scores on one metric, as (seeds, images), or the reason why it has none."""

    name: str
    scores: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    seeds: tuple[object, ...] = ()
    search_sd: float = math.nan
    absence: str = ""

    @property
    def obstacle(self) -> str:
        if self.absence:
            return f"{self.name} has no scores: {self.absence}"
        if np.isnan(self.scores).any():
            return f"a final run of {self.name} diverged"
        return ""


def compare(
    scores: pd.DataFrame,
    baseline: str,
    metric: str | None = None,
    search_luck: pd.DataFrame | None = None,
    *,
    margin: float = 0.02,
    level: float = LEVEL,
    untested: Mapping[tuple[str, str, str], str] | None = None,
) -> pd.DataFrame:
    """A row per condition, test set, metric and loss, as in comparisons.csv.

    `scores` needs the columns `loss`, `seed`, `image` and a metric; without `metric`, every ranked
    one is compared. `untested` gives, by condition, test set and loss, the reason for any missing
    scores. Such a loss still counts in the correction for the number of comparisons.
    """
    untested = untested or {}
    metrics = _metrics(scores, metric)
    luck = _luck(search_luck, [key for key in PLACE if key in scores])
    scores = scores.assign(**{key: "" for key in PLACE if key not in scores}).fillna(NO_PLACE)
    if baseline not in (known := [*scores["loss"].unique(), *(key[2] for key in untested)]):
        raise unknown("baseline", baseline, map(str, dict.fromkeys(known)))
    tables = dict(list(scores.groupby(PLACE, sort=False)))

    rows = []
    for condition, test_set in dict.fromkeys([*(key[:2] for key in untested), *tables]):
        table = tables.get((condition, test_set), scores[:0])
        reasons = {key[2]: why for key, why in untested.items() if key[:2] == (condition, test_set)}
        names = dict.fromkeys([baseline, *reasons, *table["loss"].unique()])
        groups, cubes = _arrange(table, metrics)
        scenes = significance.Scenes(groups)
        for index, name in enumerate(metrics):
            place = {"condition": condition, "test_set": test_set, "metric": name}
            base, *others = [
                Contender(
                    loss,
                    cubes[loss][1][..., index],
                    cubes[loss][0],
                    luck(place | {"loss": loss}),
                )
                if loss in cubes
                else Contender(loss, absence=reasons.get(loss, "none were given"))
                for loss in names
            ]
            family = [_test(other, base, scenes, margin) for other in others]
            # One that cannot be tested counts with p = 1.
            p = np.nan_to_num([row.get("p", math.nan) for row in family], nan=1.0)
            for row, adjusted in zip(family, significance.holm(p), strict=True):
                if adjusted < level:
                    row["verdict"] = "better" if badness(name, row["difference"]) < 0 else "worse"
                rows.append(place | row | {"p_adjusted": adjusted})
    numbers = dict.fromkeys(["difference", "low", "high", "p", "p_adjusted"], float)
    return pd.DataFrame(rows, columns=COLUMNS).astype(numbers)


def _test(loss: Contender, base: Contender, scenes: significance.Scenes, margin: float) -> dict:
    """One comparison, with the verdict that it keeps unless its adjusted p is small enough."""
    row = {"loss": loss.name, "baseline": base.name, "verdict": "undecided"}
    if obstacle := loss.obstacle or base.obstacle:
        return row | {"note": obstacle}
    if min(len(loss.seeds), len(base.seeds)) < 2:
        mean = loss.scores.mean() - base.scores.mean()
        return row | {"difference": mean, "note": "one seed cannot show how much runs vary"}

    luck = np.square([loss.search_sd, base.search_sd])
    result = significance.difference(
        loss.scores, base.scores, scenes, loss.seeds == base.seeds, float(np.nansum(luck))
    )
    if math.isnan(result.p):
        return row | {"difference": result.mean, "note": "the scores show no variance to judge by"}
    if max(map(abs, result.interval(0.90))) <= margin * abs(base.scores.mean()):
        row["verdict"] = "equivalent"
    limits = {
        "holds for this scene only": len(scenes) == 1,
        "covers these configurations, not their tuning": np.isnan(luck).any(),
    }
    low, high = result.interval()
    note = "; ".join(limit for limit, applies in limits.items() if applies)
    return row | {"difference": result.mean, "low": low, "high": high, "p": result.p, "note": note}


def _metrics(scores: pd.DataFrame, metric: str | None) -> list[str]:
    if missing := [column for column in ("loss", "seed", "image") if column not in scores]:
        raise InputError(f"The scores lack the column {some_of(missing)}. Add it.")
    ranked = [column for column in scores if column in DIRECTIONS]
    if not ranked:
        raise InputError(f"The scores need a column named as a metric: {', '.join(DIRECTIONS)}.")
    if metric is not None and metric not in ranked:
        raise unknown("metric", metric, ranked)
    return [metric] if metric else ranked


def _luck(search_luck: pd.DataFrame | None, places: list[str]) -> Callable[[dict], float]:
    """Looks up a row's search luck, by those of its keys that both tables have."""
    if search_luck is None:
        return lambda row: math.nan
    if missing := [column for column in ("metric", "loss", "sd") if column not in search_luck]:
        raise InputError(f"The search luck lacks the column {some_of(missing)}. Add it.")
    keys = [*(key for key in places if key in search_luck), "metric", "loss"]
    sds = search_luck.fillna(NO_PLACE).set_index(keys)["sd"]
    if sds.index.has_duplicates:
        raise InputError(
            f"The search luck has several rows for {sds.index[sds.index.duplicated()][0]}. "
            "Give both tables their condition and test_set columns."
        )
    by_key = sds.to_dict()
    return lambda row: by_key.get(tuple(row[key] for key in keys), math.nan)


def _arrange(
    table: pd.DataFrame, metrics: list[str]
) -> tuple[np.ndarray, dict[str, tuple[tuple, np.ndarray]]]:
    """Each image's group and, per loss, its seeds and its (seeds, images, metrics) scores."""
    if len(twice := table[table.duplicated(["loss", "seed", "image"])]):
        loss, seed, image = twice.iloc[0][["loss", "seed", "image"]]
        raise InputError(f"{loss}, seed {seed} has two scores for image {image}. Remove one.")
    first = table.drop_duplicates("image").set_index("image").sort_index()
    images = first.index
    if "group" in table:
        groups = first["group"].astype(str).to_numpy()
    else:
        groups = images.astype(str).map(blocks(images.astype(str))).to_numpy()

    cubes = {}
    for loss, own in table.groupby("loss", sort=False):
        runs = dict(list(own.groupby("seed")))
        for seed, run in runs.items():
            if len(run) < len(images):
                raise InputError(
                    f"{loss}, seed {seed} has no score for image "
                    f"{some_of(images.difference(run['image']))}. "
                    "Every run must be scored on the same images."
                )
        cube = [
            run.set_index("image").loc[images, metrics].to_numpy(float) for run in runs.values()
        ]
        cubes[loss] = tuple(runs), np.where(np.isfinite(cube), cube, math.nan)
    return groups, cubes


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
