"""The project's own tables, which share a database with Optuna's and never refer to them."""

from typing import Any, ClassVar

from sqlalchemy import JSON, Double, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from depthtrials.study.plan import Arm

FORMAT = 1

SEARCH, FINAL, SCORING = "search", "final", "scoring"
WAITING, RUNNING, FAILED = "waiting", "running", "failed"
COMPLETE, DIVERGED = "complete", "diverged"
RESULTS = (COMPLETE, DIVERGED)  # a failure is an error, not a result


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {
        dict[str, Any]: JSON(none_as_null=True),
        list[float]: JSON,
        float: Double,
    }


class Format(Base):
    __tablename__ = "depthtrials_format"

    version: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)


class Study(Base):
    __tablename__ = "depthtrials_studies"

    id: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[str]  # starts the names of its Optuna studies
    plan: Mapped[dict[str, Any]]
    settings: Mapped[dict[str, Any]]
    fingerprints: Mapped[dict[str, Any]]  # of the data and weights, by study-file key
    test_sets: Mapped[dict[str, Any]]  # each one's counts and scoring rule
    floors: Mapped[dict[str, Any]]  # the mean training map's scores, by condition and test set
    was_finished: Mapped[bool] = mapped_column(default=False)
    extended: Mapped[bool] = mapped_column(default=False)  # by seeds or trials, once finished


class Slot(Base):
    """One unit of the budget. Each attempt at it is an Optuna trial; it keeps one result."""

    __tablename__ = "depthtrials_slots"
    __table_args__ = (
        UniqueConstraint("study_id", "condition", "loss", "phase", "number"),
        Index("depthtrials_queue", "study_id", "state", "priority", "id"),
        {"sqlite_autoincrement": True},  # a replaced slot's id must not come back
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[str] = mapped_column(ForeignKey(Study.id))
    condition: Mapped[str]
    loss: Mapped[str]
    phase: Mapped[str]
    number: Mapped[int]
    priority: Mapped[int]  # lowest first, so that losses finish one after another
    seed: Mapped[int]
    parameters: Mapped[dict[str, Any]]

    state: Mapped[str] = mapped_column(default=WAITING)
    trial: Mapped[int | None]  # the latest attempt's number in its Optuna study
    worker: Mapped[str | None]
    message: Mapped[str | None]  # why it failed or diverged

    validation: Mapped[float | None]
    best_epoch: Mapped[int | None]
    curve: Mapped[list[float]] = mapped_column(default=list)
    clipped: Mapped[float | None]
    seconds: Mapped[float | None]
    model: Mapped[str | None]  # relative to the study's folder

    @property
    def arm(self) -> Arm:
        return Arm(self.condition, self.loss)

    def __str__(self) -> str:
        job = {SEARCH: f"trial {self.number}", FINAL: f"seed {self.seed}", SCORING: "test"}
        return f"{self.loss} ({self.condition}), {job[self.phase]}"


class Scores(Base):
    __tablename__ = "depthtrials_scores"

    slot_id: Mapped[int] = mapped_column(ForeignKey(Slot.id), primary_key=True)
    test_set: Mapped[str] = mapped_column(primary_key=True)
    # image, group and each metric, as columns. NULL where the prediction was not finite.
    columns: Mapped[dict[str, Any] | None]
