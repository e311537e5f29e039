"""A table of per-image scores or of summaries, arranged into contests."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from depthtrials.common.directions import DIRECTIONS
from depthtrials.common.errors import InputError, some_of, unknown
from depthtrials.common.records import Key
from depthtrials.reports import tidying
from depthtrials.reports.contenders import from_scores, from_summaries
from depthtrials.reports.contest import Contender, Contest, Rules
from depthtrials.reports.tidying import LABELS, PLACE

MOST_LOSSES = 100
USUAL_METRIC = "rms"
COLUMNS = (
    "condition test_set metric loss baseline difference low high p p_adjusted verdict note advice"
)
Place = tuple[str, str]


@dataclass(frozen=True)
class Analysis:
    scores: pd.DataFrame  # as given, tidied
    search_luck: pd.DataFrame | None
    contests: list[Contest]
    metrics: list[str]  # the primary one first
    ignored: list[str]  # number columns whose direction is not known
    rules: Rules

    @cached_property
    def places(self) -> dict[Place, dict[str, Contest]]:
        places: dict[Place, dict[str, Contest]] = {}
        for contest in self.contests:
            places.setdefault((contest.condition, contest.test_set), {})[contest.metric] = contest
        return places

    def lead(self, place: Place) -> Contest:
        """The contest on the primary metric, or on the first that this place has."""
        contests = self.places[place]
        return contests[next(metric for metric in self.metrics if metric in contests)]

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        rows = [
            (
                *(contest.condition, contest.test_set, contest.metric, each.loss, each.baseline),
                *(each.difference, *each.interval, each.p, each.p_adjusted),
                *(each.verdict, each.note, each.advice),
            )
            for contest in self.contests
            for each in contest.against_baseline
        ]
        columns = COLUMNS.split()
        return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[5:10], float))


def analyse(
    table: pd.DataFrame,
    rules: Rules,
    metrics: Sequence[str] = (),
    search_luck: pd.DataFrame | None = None,
    directions: Mapping[str, int] | None = None,
    untested: Mapping[Key, str] | None = None,
) -> Analysis:
    """Without `metrics`, all of known direction are compared.

    `untested` gives the reason for any missing scores. Such a loss still counts in the correction.
    """
    untested = untested or {}
    columns = set(map(tidying.column_name, table))
    summaries = "image" not in columns and bool({"metric", "mean", "sd", "seeds"} & columns)
    if summaries:
        table = tidying.tidied(table, ["loss", "metric", "mean", "sd", "seeds"], "summaries")
        offered, values = list(table["metric"].unique()), ["mean", "sd", "seeds"]
    else:
        table = tidying.tidied(table, ["loss", "seed", "image"], "scores")
        offered = [name for name in table if name not in (*LABELS, "rule", "alignment")]
    if table.empty and not untested:
        raise InputError("There are no scores: the table has no rows.")
    known = DIRECTIONS | {tidying.column_name(k): v for k, v in (directions or {}).items()}
    chosen = _chosen(list(map(tidying.column_name, metrics)), offered, known)
    values = values if summaries else chosen
    table = table.assign(**{name: tidying.required_numbers(table[name]) for name in values})
    tidying.refuse_duplicates(
        table, [*PLACE, "loss", *(["metric"] if summaries else ["seed", "image"])]
    )
    rules = replace(rules, baseline=_baseline(rules.baseline, table, untested))
    luck = _luck(search_luck, [key for key in PLACE if key in table])

    contests = []
    labelled = table.assign(**{key: "" for key in PLACE if key not in table})
    tables = dict(list(labelled.groupby(PLACE, sort=False, observed=True)))
    for place in dict.fromkeys([*(key[:2] for key in untested), *tables]):
        (condition, test_set), own = place, tables.get(place, table[:0])
        if "rule" in own and len(stated := own["rule"].dropna().unique()) > 1:
            raise InputError(
                f"These scores were made under different rules ({some_of(stated, 3, ' | ')}). "
                "Score all under one."
            )
        reasons = {key[2]: why for key, why in untested.items() if key[:2] == place}
        for metric, scenes, given in (from_summaries if summaries else from_scores)(own, chosen):
            contenders = {}
            for name in dict.fromkeys([rules.baseline, *reasons, *own["loss"].unique()]):
                absence = f"{name} has no scores: {reasons.get(name, 'none were given')}"
                contender = given.get(name, Contender(name, obstacle=absence))
                sd = luck(condition, test_set, metric, name)
                contenders[name] = replace(contender, search_sd=sd)
            contests.append(
                Contest(condition, test_set, metric, known[metric], contenders, scenes, rules)
            )
    if not metrics:
        chosen.sort(key=lambda name: name != USUAL_METRIC)
    unranked = [] if metrics else [name for name in offered if name not in (*known, "scale")]
    ignored = [name for name in unranked if summaries or tidying.numbers(table[name][:99]).any()]
    return Analysis(table, search_luck, contests, chosen, ignored, rules)


def _chosen(asked: list[str], offered: list[str], known: Mapping[str, int]) -> list[str]:
    for name in [*asked, *(known.keys() - DIRECTIONS.keys())]:
        if name not in offered:
            raise unknown("metric", name, offered)
    chosen = list(dict.fromkeys(asked)) or [name for name in offered if name in known]
    if not offered:
        raise InputError("The scores have no metric. Add a column such as rms.")
    if unclear := [name for name in chosen or offered if name not in known]:
        raise InputError(
            f"It is not known which way {some_of(unclear)} is better. Say so with "
            "--lower-is-better NAME or --higher-is-better NAME."
        )
    return chosen


def _baseline(name: str, table: pd.DataFrame, untested: Mapping[Key, str]) -> str:
    losses = {loss.lower(): loss for loss in [*table["loss"].unique(), *(k[2] for k in untested)]}
    if len(losses) > MOST_LOSSES:
        raise InputError(
            f"There are {len(losses)} losses. Compare at most {MOST_LOSSES} at a time."
        )
    if (key := str(name).strip().lower()) not in losses:
        raise unknown("baseline", name, losses.values())
    return losses[key]


def _luck(table: pd.DataFrame | None, places: list[str]) -> Callable[[str, str, str, str], float]:
    """Looks up the search luck, by those of the keys that both tables have."""
    if table is None:
        return lambda *_: math.nan
    table = tidying.tidied(table, ["metric", "loss", "sd"], "search luck's rows")
    keys = [*(key for key in places if key in table), "metric", "loss"]
    tidying.refuse_duplicates(table, keys)
    folded = [tuple(map(str.lower, row)) for row in table[keys].itertuples(index=False)]
    sds = dict(zip(folded, tidying.required_numbers(table["sd"]), strict=True))

    def luck(*labels: str) -> float:
        row = dict(zip([*PLACE, "metric", "loss"], labels, strict=True))
        return sds.get(tuple(row[key].lower() for key in keys), math.nan)

    return luck
