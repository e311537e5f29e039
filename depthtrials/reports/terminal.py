"""The verdicts, for a terminal."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from depthtrials.common.directions import badness
from depthtrials.common.errors import some_of
from depthtrials.reports.comparisons import LEVEL
from depthtrials.reports.results import Results

USUAL_METRICS = ("rel", "rms", "delta1")
STYLES = {"better": "bold green", "worse": "bold red", "equivalent": "cyan", "undecided": "yellow"}


def verdicts(results: Results) -> RenderableType:
    parts: list[RenderableType] = []
    for condition in results.floors["condition"].unique():
        trials = _at(results.trials, condition=condition)
        for rule in results.test_sets.itertuples():
            place = {"condition": condition, "test_set": rule.test_set}
            if len(_at(results.scores, **place)) or not results.unfinished:
                parts += _section(results, place, rule)
        parts += map(Text, _search_notes(trials, results.clipped.get(condition)))
    if results.level != LEVEL:
        why = "Seeds or trials were added to the finished study"
        parts.append(Text(f"{why}, so it decides at {results.level:g}, not {LEVEL:g}."))
    if results.unfinished:
        parts.append(Text(f"Not finished: {some_of(results.unfinished, 12)}.", "yellow"))
    return Group(*parts)


def table(headers: Iterable[str], rows: Iterable[Iterable[str | Text]], left: int = 1) -> Table:
    """The first `left` columns are text, the rest numbers. No cell is read as markup."""
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, header in enumerate(headers):
        result.add_column(header, justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        result.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    return result


def _section(results: Results, place: dict[str, str], rule: Any) -> Iterator[RenderableType]:
    metric = results.metric
    shown = list(dict.fromkeys([*USUAL_METRICS, metric]))
    by_seed = _at(results.scores, **place).groupby(["loss", "seed"], sort=False)
    floor = _at(results.floors, **place).iloc[0]
    rows, no_better = [], []
    for loss, seeds in by_seed.mean(numeric_only=True).groupby("loss", sort=False):
        mean = seeds.mean(skipna=False)
        each = " ".join(_number(value, missing="diverged") for value in seeds[metric])
        rows.append([loss, *map(_number, mean[shown]), each])
        # A well-chosen constant can win on the primary metric, but no constant improves `shape`.
        checked = dict.fromkeys([metric, "shape"])
        if lost := [name for name in checked if badness(name, mean[name] - floor[name]) >= 0]:
            no_better.append(f"{loss} (on {' and '.join(lost)})")
    rows.append([Text(cell, "dim") for cell in ["mean training map", *map(_number, floor[shown])]])

    yield Text(f"\n{results.name}: {place['condition']}, tested on {place['test_set']}", "bold")
    yield Text(_rule_in_words(rule) + "\n", "dim")
    yield table(["loss", *shown, f"{metric} of each seed"], rows)
    if no_better:
        yield Text(f"Does not beat the mean training map: {', '.join(no_better)}.", "bold red")
    if len(compared := _at(results.comparisons, **place, metric=metric)):
        yield Text()
        headers = [Text(f"against {results.baseline}").markup, "verdict", f"Δ {metric}"]
        yield table([*headers, "95% interval", "adjusted p"], map(_row, compared.itertuples()), 2)
        for note, losses in compared[compared["note"] != ""].groupby("note", sort=False)["loss"]:
            yield Text(f"{', '.join(losses)}: {note}.", "dim")
    yield Text()


def _row(comparison: Any) -> list[str | Text]:
    tested = pd.notna(comparison.p)
    p = "<0.001" if comparison.p_adjusted < 0.001 else _number(comparison.p_adjusted)
    return [
        comparison.loss,
        Text(comparison.verdict, STYLES[comparison.verdict]),
        _number(comparison.difference, "+.4f"),
        f"{comparison.low:+.4f} to {comparison.high:+.4f}" if tested else "",
        p if tested else "",
    ]


def _rule_in_words(rule: Any) -> str:
    groups = " (blocks of neighbours: the rooms are not known)" if rule.groups_are_blocks else ""
    cap = "up" if pd.isna(rule.max_depth) else f"to {rule.max_depth:g} m"
    words = (
        f"Images: {rule.images}. Groups: {rule.groups}{groups}. Depth from {rule.min_depth:g} m "
        f"{cap}, which removes {rule.capped_share:.1%} of the readings. Crop: {rule.crop}."
    )
    return words + (f" No valid depth in: {some_of(rule.left_out)}." if rule.left_out else "")


def _search_notes(trials: pd.DataFrame, clipped: float | None) -> Iterator[str]:
    if len(finals := _at(trials, phase="final").drop_duplicates("loss")):
        yield "Parameters of the final runs:"
    for final in finals.itertuples():
        parameters = json.loads(final.parameters).items()
        values = [f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in parameters]
        yield f"  {final.loss}: {', '.join(values)}"
    for loss, search in _at(trials, phase="search").groupby("loss", sort=False):
        if diverged := len(_at(search, state="diverged")):
            condition = search["condition"].iloc[0]
            advice = " Try lower learning rates." if diverged == len(search) else ""
            yield f"{loss} ({condition}): {diverged} of {len(search)} trials diverged.{advice}"
    if clipped:
        yield f"{clipped:.1%} of the noisy labels were clipped at the minimum depth."


def _at(frame: pd.DataFrame, **values: str) -> pd.DataFrame:
    return frame[(frame[list(values)] == list(values.values())).all(axis=1)]


def _number(value: float, form: str = ".3f", missing: str = "") -> str:
    return missing if pd.isna(value) else format(value, form)
