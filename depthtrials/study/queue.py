"""The slot queue: however many workers ask, each slot gets exactly one result."""

import math
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import optuna
import tenacity
from optuna.exceptions import StorageInternalError, UpdateFinishedTrialError
from sqlalchemy.exc import OperationalError

from depthtrials.common.directions import badness
from depthtrials.common.errors import UnfinishedError
from depthtrials.study import attempts
from depthtrials.study.plan import Plan
from depthtrials.study.protocol import Protocol
from depthtrials.study.storage import Storage
from depthtrials.study.tables import (
    COMPLETE,
    DIVERGED,
    RUNNING,
    SCORING,
    WAITING,
    Scores,
    Slot,
    Study,
)

OUTAGES = (OperationalError, StorageInternalError)
patiently = tenacity.retry(
    retry=tenacity.retry_if_exception_type(OUTAGES),
    wait=tenacity.wait_exponential(max=10),
    stop=tenacity.stop_after_delay(300),
    reraise=True,
)


@dataclass(frozen=True)
class Claim:
    slot: Slot
    trial: optuna.Trial
    trial_id: int
    unscored: list[tuple[Slot, str]]  # the work of a scoring slot


@dataclass(frozen=True)
class Outcome:
    state: str
    fields: dict[str, Any] = field(default_factory=dict)  # columns of the slot
    model: Path | None = None  # this attempt's own file, which gets its name if it is accepted
    scores: list[Scores] = field(default_factory=list)


class Queue:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        study = storage.study()
        self.plan, self.scope = Plan.parse(study.plan), _scope(study)
        with storage.lock():
            self.attempts = attempts.Attempts(storage, study.label, self.plan)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.attempts.close()

    @patiently
    def claim(self) -> Claim | None:
        """The next slot, or None if none is waiting."""
        # No transaction stays open around Optuna's calls: SQLite has one writer at a time.
        with self.storage.lock():
            for running in self._slots(RUNNING):
                if not self.attempts.is_alive(running):
                    self._update(running, state=WAITING)
            if not (waiting := self._slots(WAITING, limit=1)):
                return None
            slot, unscored = waiting[0], []
            if _scope(self.storage.study()) != self.scope:
                raise UnfinishedError(
                    "Another `run` added to this study or began it anew. "
                    "Give the command again, with that study file, to go on."
                )
            trial = self.attempts.start(slot)
            worker = f"{socket.gethostname()}:{os.getpid()}"
            self._update(slot, state=RUNNING, trial=trial.number, worker=worker)
            if slot.phase == SCORING:
                with self.storage.transaction() as session:
                    unscored = Protocol(self.storage, session, self.plan, slot.arm).unscored()
            return Claim(slot, trial, self.attempts.trial_id(slot, trial.number), unscored)

    @patiently
    def finish(self, claim: Claim, outcome: Outcome) -> None:
        """Stores the outcome, unless the slot has since gone to another attempt."""
        folder = self.storage.folder
        with self.storage.lock():
            with self.storage.transaction() as session:
                now = session.get(Slot, claim.slot.id)
            is_mine = now and (now.state, now.trial) == (RUNNING, claim.trial.number)
            value = self._value(claim.slot, outcome) if is_mine else None
            self.attempts.end(claim.slot, claim.trial.number, value)
            if not is_mine:
                return
            with self.storage.transaction() as session:
                slot = session.get_one(Slot, claim.slot.id)
                slot.state, slot.message = outcome.state, None
                for name, content in outcome.fields.items():
                    setattr(slot, name, content)
                if outcome.model:
                    slot.model = folder.model_name(slot)
                    if outcome.model.exists():  # a retry finds it already moved
                        outcome.model.replace(folder.path / slot.model)
                for scores in outcome.scores:
                    if (scored := session.get(Slot, scores.slot_id)) and scored.model:
                        session.merge(scores)
                plan = Plan.parse(session.get_one(Study, folder.id).plan)
                protocol = Protocol(self.storage, session, plan, slot.arm)
                protocol.advance()
            folder.remove_models(protocol.obsolete)

    @patiently
    def is_busy(self) -> bool:
        """Whether any slot is waiting, or running and so may add more or come back."""
        with self.storage.transaction() as session:
            unsettled = self.storage.select_slots(Slot.state.in_([WAITING, RUNNING]))
            return session.scalar(unsettled.limit(1)) is not None

    def report(self, claim: Claim, epoch: int, value: float) -> None:
        # Only the dashboard's live curve: the slot stores the whole curve when it finishes.
        with suppress(*OUTAGES, UpdateFinishedTrialError):
            claim.trial.report(value, epoch)

    @contextmanager
    def beating(self, claim: Claim) -> Iterator[None]:
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(attempts.HEARTBEAT):
                with suppress(*OUTAGES):
                    self.attempts.beat(claim.trial_id)

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _value(self, slot: Slot, outcome: Outcome) -> float | None:
        if outcome.state == DIVERGED:  # the worst value, since Optuna takes NaN for a crash
            return badness(self.plan.metric, math.inf)
        if outcome.state == COMPLETE:
            return outcome.fields["seconds" if slot.phase == SCORING else "validation"]
        return None

    def _slots(self, state: str, limit: int | None = None) -> list[Slot]:
        with self.storage.transaction() as session:
            query = self.storage.select_slots(Slot.state == state)
            return list(session.scalars(query.limit(limit)))

    def _update(self, slot: Slot, **columns: object) -> None:
        with self.storage.transaction() as session:
            session.add(slot)
            for name, value in columns.items():
                setattr(slot, name, value)


def _scope(study: Study) -> tuple[object, ...]:
    """What a worker has prepared for. More seeds or trials need nothing new of it."""
    plan = Plan.parse(study.plan)
    return study.label, set(plan.arms), set(plan.test_sets)
