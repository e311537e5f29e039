"""A study's results, and the files that they are written to."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from depthtrials.common.files import atomically

TABLES = ("scores", "trials", "search_luck", "comparisons", "floors", "test_sets")


@dataclass(frozen=True, repr=False)
class Results:
    """Each data frame is the CSV file of its name under `folder / "report"`."""

    folder: Path
    name: str
    metric: str
    baseline: str
    level: float  # the adjusted p under which a difference counts as real
    scores: pd.DataFrame
    trials: pd.DataFrame
    search_luck: pd.DataFrame
    comparisons: pd.DataFrame
    floors: pd.DataFrame
    test_sets: pd.DataFrame
    clipped: dict[str, float]
    unfinished: list[str]
    failures: list[str]

    def write(self) -> None:
        for name in TABLES:
            with atomically(self.folder / "report" / f"{name}.csv") as path:
                table = getattr(self, name)
                texts = table.select_dtypes(exclude="number").map(_as_text)
                table.assign(**texts).to_csv(path, index=False)

    def __repr__(self) -> str:
        return f"<Results of {self.name} in {self.folder}: {', '.join(TABLES)}>"


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name such as =1+1 as a formula."""
    if isinstance(cell, list):
        cell = "; ".join(cell)
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
