"""Where a study meets its report."""

import os
from dataclasses import replace
from pathlib import Path

from depthtrials.common.errors import InputError, UnfinishedError, some_of
from depthtrials.common.progress import Progress, silent
from depthtrials.reports.analysis import analyse
from depthtrials.reports.contest import EXTENDED_LEVEL, LEVEL, Rules
from depthtrials.reports.luck import search_luck
from depthtrials.reports.results import Results
from depthtrials.study.folder import Folder
from depthtrials.study.records import read_records
from depthtrials.study.storage import Storage

Location = str | os.PathLike[str]


def run(
    study: Location,
    out: Location | None = None,
    *,
    storage: str | None = None,
    workers: int = 1,
    device: str | None = None,
    progress: Progress = silent,
) -> Results:
    """Searches, retrains, tests and writes the report. The same call resumes.

    `out` defaults to runs/NAME beside the study file. `workers=0` only registers the study.
    Raises `InputError` before any training, and `UnfinishedError` if a run failed.
    """
    if workers not in (0, 1):
        raise InputError("workers must be 0 or 1. For more, start the same run several times.")
    from depthtrials.study.launch import launch  # imports torch, which `load` does not need

    folder = launch(Path(study), Path(out) if out else None, storage, workers, device, progress)
    results = load(folder, storage=storage)
    results.write(folder / "report")
    if results.records and results.records.failures:
        failures = some_of(results.records.failures, separator="\n  ")
        raise UnfinishedError(
            f"The study is not finished, because these failed:\n  {failures}\n"
            "Remove the cause and run it again: only what is missing is trained."
        )
    return results


def load(folder: Location, *, storage: str | None = None) -> Results:
    """The results stored so far, also of an unfinished study."""
    with Storage(Folder.open(Path(folder), storage)) as opened:
        records = read_records(opened)
    settings = records.settings
    level = EXTENDED_LEVEL if records.extended else LEVEL
    rules = Rules(records.baseline, settings["margin"], level, settings["search"]["trials"])
    luck = search_luck(records.best_trials)
    analysis = analyse(records.scores, rules, search_luck=luck, untested=records.untested)
    metrics = sorted(analysis.metrics, key=lambda metric: metric != settings["metric"])
    return Results(settings["name"], replace(analysis, metrics=metrics), records, Path(folder))
