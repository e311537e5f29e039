"""Picking rows from a study's records."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from depthtrials.common.directions import DIRECTIONS
from depthtrials.common.records import Records
from depthtrials.reports.analysis import Place


def rows(table: pd.DataFrame, **values: str) -> pd.DataFrame:
    return table[(table[list(values)] == list(values.values())).all(axis=1)]


def best_runs(records: Records) -> pd.DataFrame:
    """The final runs that have a model, best on validation first."""
    finals = rows(records.runs, phase="final").dropna(subset="model")
    ascending = DIRECTIONS[records.settings["metric"]] < 0
    return finals.sort_values("validation", ascending=ascending, kind="stable")


def floor(records: Records | None, place: Place) -> Mapping[str, Any]:
    """The mean training map's scores."""
    if records is None:
        return {}
    return rows(records.floors, condition=place[0], test_set=place[1]).iloc[0].to_dict()
