"""Numbers and verdicts in words, for the page and the terminal alike."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from depthtrials.common.directions import DIRECTIONS
from depthtrials.common.errors import some_of
from depthtrials.common.records import Records
from depthtrials.reports import luck
from depthtrials.reports.analysis import Analysis, Place
from depthtrials.reports.contest import (
    BETTER,
    EQUIVALENT,
    LEVEL,
    UNDECIDED,
    WORSE,
    Comparison,
    Contest,
)


@dataclass(frozen=True)
class Answer:
    headline: str
    sentences: list[str]
    parameters: str = ""
    pick: str = ""  # the loss that is shown to be better, if any is


def place_name(place: Place) -> str:
    condition, test_set = place
    return ", ".join(filter(None, [condition, test_set and f"tested on {test_set}"]))


def number(value: float, like: float | None = None, sign: str = "") -> str:
    """With three decimals, or as many as show three digits of `like`."""
    if not math.isfinite(value):
        return ""
    size = abs(value if like is None or not math.isfinite(like) else like) or 1
    return f"{value:{sign}.{min(8, max(3, 2 - math.floor(math.log10(size))))}f}"


def p_value(comparison: Comparison) -> str:
    if not comparison.test:
        return ""
    return "< 0.001" if comparison.p_adjusted < 0.001 else f"{comparison.p_adjusted:.3f}"


def difference(contest: Contest, value: float) -> str:
    return number(value, like=contest.baseline.mean / 10, sign="+")


def interval(contest: Contest, comparison: Comparison) -> str:
    ends = [difference(contest, end) for end in comparison.interval]
    return " to ".join(ends) if comparison.test else ""


def parameters(records: Records | None, condition: str, loss: str) -> str:
    """Those of a loss's final runs."""
    if records is None:
        return ""
    finals = rows(records.runs, condition=condition, loss=loss, phase="final")
    winners = [
        ", ".join(f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in values.items())
        for values in map(json.loads, finals["parameters"].unique())
    ]
    return some_of(winners, separator="; ") + " (each seed's own winner)" * (len(winners) > 1)


def answer(contest: Contest, records: Records | None) -> Answer:
    base, metric = contest.baseline, contest.metric
    verdicts = {each.loss: each for each in contest.against_baseline}
    if not contest.ranking:
        return Answer("There is no answer: no loss has scores.", [])
    best = contest.ranking[0]
    if base.obstacle or not verdicts:
        reason = f"There are no verdicts, since {base.obstacle}." if verdicts else ""
        mean = f"{best.name} has a mean {metric} of {number(best.mean)}."
        return Answer("There is nothing to compare with.", [*filter(None, [mean, reason])])

    ranked = [verdicts[each.name] for each in contest.ranking if each is not base]
    by_verdict = {
        verdict: [each.loss for each in ranked if each.verdict == verdict]
        for verdict in (BETTER, EQUIVALENT, WORSE, UNDECIDED)
    }
    sentences = []
    if by_verdict[BETTER]:
        pick, *also = by_verdict[BETTER]
        headline = f"Use {pick}."
        sentences.append(_margin(contest, verdicts[pick]) + ", so the difference is real.")
        rivals = [e.loss for e in ranked if e.loss != pick]
        if tied := [name for name in rivals if contest.between(name, pick).verdict != WORSE]:
            sentences.append(f"It cannot be told from {listing(tied)}.")
        if also:
            sentences.append(f"Also better than {base.name}: {listing(also)}.")
    elif any(each.verdict == UNDECIDED for each in verdicts.values()):
        pick, headline = best.name, f"No loss is shown to beat {base.name}."
        if best is base:
            sentences.append(f"It has the best mean {metric}, {number(base.mean)}.")
        else:
            lead = verdicts[pick]
            outcome = (
                "too little to matter" if lead.verdict == EQUIVALENT else "which could be chance"
            )
            sentences += [f"{pick} has the best mean.", f"{_margin(contest, lead)}, {outcome}."]
            if lead.advice:
                advice = lead.advice.replace("needs", "deciding it needs", 1)
                sentences.append(f"{advice[0].upper()}{advice[1:]}.")
    else:
        pick, headline = base.name, f"Keep {base.name}."
    if by_verdict[EQUIVALENT]:
        within = f"Within {contest.rules.margin * 100:g}% of {base.name}"
        sentences.append(f"{within}: {listing(by_verdict[EQUIVALENT])}.")
    if by_verdict[WORSE]:
        sentences.append(f"Worse than {base.name}: {listing(by_verdict[WORSE])}.")
    if absent := [each.name for each in contest.contenders.values() if each.obstacle]:
        sentences.append(f"Not ranked: {listing(absent)}.")
    chosen = parameters(records, contest.condition, pick)
    return Answer(
        headline,
        sentences,
        chosen and f"{pick} was trained with {chosen}.",
        pick if by_verdict[BETTER] else "",
    )


def best_runs(records: Records) -> pd.DataFrame:
    """The final runs that have a model, best on validation first."""
    finals = rows(records.runs, phase="final").dropna(subset="model")
    ascending = DIRECTIONS[records.settings["metric"]] < 0
    return finals.sort_values("validation", ascending=ascending, kind="stable")


def models_to_use(records: Records | None, condition: str, pick: str) -> Iterator[tuple[str, str]]:
    """Words, and a file within the study's folder. No test score chooses among runs."""
    if records and len(runs := rows(best_runs(records), condition=condition)):
        best = runs.iloc[0]
        yield f"The model that is best on validation ({best.loss}, seed {best.seed})", best.model
        if pick != best.loss and len(own := rows(runs, loss=pick)):
            yield f"The best of {pick}'s on validation", own["model"].iloc[0]


def _margin(contest: Contest, comparison: Comparison) -> str:
    base = contest.baseline
    way = "higher" if comparison.difference > 0 else "lower"
    share = f"{abs(comparison.difference / base.mean):.1%} " if base.mean else ""
    means = f"{number(base.mean + comparison.difference, base.mean)} against {number(base.mean)}"
    words = f"Its {contest.metric} is {share}{way} than that of {base.name} ({means})"
    if not comparison.test:
        return f"{words}, but {comparison.note}"
    return (
        f"{words}. The 95% interval of the difference is {interval(contest, comparison)} "
        f"and the adjusted p is {p_value(comparison)}"
    )


def untuned(analysis: Analysis) -> list[str]:
    """The losses whose search luck is not known."""
    ranked = (each for contest in analysis.contests for each in contest.ranking)
    return list(dict.fromkeys(each.name for each in ranked if math.isnan(each.search_sd)))


def listing(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def remarks(contest: Contest, field: str) -> Iterator[str]:
    """Each distinct note or advice, with the losses that it concerns."""
    by_text: dict[str, list[str]] = {}
    for each in contest.against_baseline:
        if text := getattr(each, field):
            by_text.setdefault(text, []).append(each.loss)
    for text, losses in by_text.items():
        everyone = len(losses) == len(contest.against_baseline) > 2
        yield f"{'Every comparison' if everyone else ', '.join(losses)}: {text}."


def floor(records: Records | None, place: Place) -> Mapping[str, Any]:
    """The mean training map's scores."""
    if records is None:
        return {}
    return rows(records.floors, condition=place[0], test_set=place[1]).iloc[0].to_dict()


def below_floor(analysis: Analysis, records: Records | None, place: Place) -> str:
    if not (scores := floor(records, place)):
        return ""
    lost: dict[str, list[str]] = {}
    # A well-chosen constant can win on the primary metric, but no constant improves `shape`.
    for metric in dict.fromkeys([analysis.lead(place).metric, "shape"]):
        contest = analysis.places[place][metric]
        for each in contest.ranking:
            if contest.direction * (each.mean - scores[metric]) <= 0:
                lost.setdefault(each.name, []).append(metric)
    named = ", ".join(f"{loss} (on {listing(metrics)})" for loss, metrics in sorted(lost.items()))
    return f"Does not beat the mean training map: {named}." if lost else ""


def rule(facts: Mapping[str, Any]) -> str:
    """A data set's counts, and which of its pixels count."""
    blocks = " (blocks of neighbours: the rooms are not known)" * facts["groups_are_blocks"]
    cap = f"to {facts['max_depth']:g} m" if facts["max_depth"] else "up"
    left_out = f" Left out: {some_of(facts['left_out'])}." if facts["left_out"] else ""
    return (
        f"Images: {facts['images']}. Groups: {facts['groups']}{blocks}. "
        f"Valid readings from {facts['min_depth']:g} m {cap}, which removes "
        f"{facts['capped_share']:.1%} of them. Crop: {facts['crop']}.{left_out}"
    )


def condition(settings: Mapping[str, Any]) -> str:
    size = f"{settings['train_size']} frames" if settings["train_size"] else "all frames"
    if not (noise := settings["noise"]):
        return f"{size}, no added noise"
    values = ", ".join(f"{key} {value:g}" for key, value in noise.items() if key != "kind")
    return f"{size}, label noise of kind {noise['kind']} with {values}"


def cautions(analysis: Analysis, records: Records | None) -> Iterator[str]:
    """What a reader must know before trusting any verdict."""
    if records and records.unfinished:
        yield f"The study is not finished. So far: {some_of(records.unfinished, 12, '; ')}."
    if records and records.failures:
        yield f"Failed: {some_of(records.failures, 3, '; ')}"
    if (level := analysis.rules.level) != LEVEL:
        why = (
            "Seeds or trials were added to the finished study, so it" if records else "This report"
        )
        yield f"{why} decides at {level:g}, not {LEVEL:g}."
    if any(each.scenes and each.scenes.are_blocks for each in analysis.contests) and not records:
        yield (
            "The scores name no groups, so the images are cut by name into blocks of neighbours. "
            "Add a group column that names each image's room."
        )
    for column, what in (("rule", "Scored by the rule"), ("alignment", "Aligned to the truth")):
        if column in analysis.scores:
            stated = analysis.scores[["loss", column]].dropna().drop_duplicates()
            for value, own in stated[stated[column] != "none"].groupby(column, sort=False):
                yield f"{what} ({value}): {some_of(own['loss'], 12)}."
    if analysis.ignored:
        yield (
            f"Left out, as it is not known which way is better: {some_of(analysis.ignored)}. "
            "Say so with --lower-is-better or --higher-is-better."
        )


def search_notes(records: Records, condition: str) -> Iterator[str]:
    runs = rows(records.runs, condition=condition)
    for loss, search in rows(runs, phase="search").groupby("loss", sort=False):
        if diverged := len(rows(search, state="diverged")):
            advice = " Try lower learning rates." if diverged == len(search) else ""
            yield f"{loss}: {diverged} of {len(search)} trials diverged.{advice}"
        if pruned := len(rows(search, state="pruned")):
            yield f"{loss}: {pruned} of {len(search)} trials were pruned."
    for final in rows(runs, phase="final").drop_duplicates(["loss", "parameters"]).itertuples():
        for name, value in json.loads(final.parameters).items():
            if end := luck.edge(value, records.spaces[final.loss].get(name, value)):
                yield (
                    f"{final.loss}: the best {name}, {value:.3g}, is at the {end} edge of its "
                    "range. A wider range may do better."
                )
    if (clipped := runs["clipped"].mean()) > 0:
        yield f"{clipped:.1%} of the noisy labels were clipped at the minimum depth."


def rows(table: pd.DataFrame, **values: str) -> pd.DataFrame:
    return table[(table[list(values)] == list(values.values())).all(axis=1)]
