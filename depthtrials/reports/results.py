"""Results, and the files that they are written to."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from depthtrials.common.errors import InputError
from depthtrials.common.files import atomically
from depthtrials.common.records import Records
from depthtrials.reports import lookups, tables
from depthtrials.reports.analysis import Analysis
from depthtrials.reports.tidying import FORMULA


@dataclass(frozen=True, repr=False)
class Results:
    """Each data frame is the CSV file of its name. Outside scores have no `records`."""

    name: str
    analysis: Analysis
    records: Records | None = None
    folder: Path = Path()

    @property
    def scores(self) -> pd.DataFrame:
        return self.records.scores if self.records else self.analysis.scores

    @property
    def comparisons(self) -> pd.DataFrame:
        return self.analysis.comparisons

    @property
    def search_luck(self) -> pd.DataFrame | None:
        return self.analysis.search_luck

    @property
    def trials(self) -> pd.DataFrame | None:
        return self.records.runs.loc[:, :"parameters"] if self.records else None

    @property
    def floors(self) -> pd.DataFrame | None:
        return self.records.floors if self.records else None

    @property
    def data_sets(self) -> pd.DataFrame | None:
        if not self.records:
            return None
        return pd.DataFrame(
            {"data_set": key} | facts | {"left_out": "; ".join(facts["left_out"])}
            for key, facts in self.records.data.items()
        )

    @property
    def models(self) -> dict[str, Path]:
        """For each condition, the file of the final run that is best on validation."""
        if not self.records:
            return {}
        best = lookups.best_runs(self.records).drop_duplicates("condition")
        return {run.condition: self.folder / run.model for run in best.itertuples()}

    @property
    def unfinished(self) -> list[str]:
        return self.records.unfinished if self.records else []

    def write(self, folder: Path, keep: Collection[Path] = ()) -> None:
        """Writes the report. A file in `keep`, which it was made from, is left as it is."""
        from depthtrials.reports.page import Page  # plotly is slow to import

        analysis, records = self.analysis, self.records
        results = [tables.results_table(analysis, records, place) for place in analysis.places]
        texts = {
            "index.html": Page(self.name, analysis, records).render(),
            "table.tex": tables.latex(results),
            "table.md": tables.markdown(results),
        }
        try:
            for name, text in texts.items():
                with atomically(folder / name) as path:
                    path.write_text(text, encoding="utf-8")
            for name in ("scores", "trials", "search_luck", "comparisons", "floors", "data_sets"):
                file = folder / f"{name}.csv"
                is_source = file.exists() and any(map(file.samefile, keep))
                if (table := getattr(self, name)) is not None and not is_source:
                    write_table(table, file)
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise InputError(f"{folder} cannot be written ({error.strerror}).") from None

    def __repr__(self) -> str:
        return f"<Results of {self.name}: .scores, .trials, .search_luck, .comparisons>"


def write_table(table: pd.DataFrame, file: Path) -> None:
    with atomically(file) as path:
        _as_text(table).to_csv(path, index=False)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet would run a name such as =1+1 as a formula."""

    def quoted(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(FORMULA, cell) else cell

    texts = table.select_dtypes(exclude=["number", "bool"])
    escaped = {name: texts[name].astype("category").map(quoted, "ignore") for name in texts}
    return table.assign(**escaped).rename(columns=quoted)
