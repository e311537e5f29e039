"""The slot queue: however many workers join or die, each slot gets exactly one result."""

import logging
import math
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from depthtrials.common.directions import badness
from depthtrials.common.files import remove
from depthtrials.study import roster
from depthtrials.study.attempts import Attempt
from depthtrials.study.outages import patiently
from depthtrials.study.plan import Plan
from depthtrials.study.protocol import Protocol
from depthtrials.study.storage import Storage
from depthtrials.study.tables import (
    DIVERGED,
    FAILED,
    RUNNING,
    SCORING,
    SEARCH,
    WAITING,
    Scores,
    Slot,
    Study,
)
from depthtrials.study.trials import Trials

log = logging.getLogger(__name__)

MOST_ERRORS = 3
MOST_DEATHS = 10  # more, since a pre-empted machine says nothing about the slot


class StudyChangedError(Exception):
    """Another `run` began the study anew, or added what this worker has not prepared for."""


class SlotLostError(Exception):
    """The worker was silent for so long that its slot went to another."""


@dataclass
class Claim:
    slot: Slot
    attempt: Attempt
    unscored: list[tuple[Slot, str]]  # the work of a scoring slot
    curve: Sequence[float] = ()  # so far; the next heartbeat stores it
    is_lost: bool = False


@dataclass(frozen=True)
class Outcome:
    state: str
    fields: dict[str, Any] = field(default_factory=dict)  # columns of the slot
    model: Path | None = None  # this attempt's own file, which gets its name if it is accepted
    picture: Path | None = None
    scores: list[Scores] = field(default_factory=list)


class Queue:
    """One worker's access. While it is open, the worker is alive and holds at most one slot."""

    def __init__(self, storage: Storage, study: Study, device: str = "cpu") -> None:
        self.storage, self.label, self.plan = storage, study.label, Plan.parse(study.plan)
        self.trials = patiently(Trials)(storage, study.label)
        self.member = roster.Member(storage, device)
        self.held: Claim | None = None
        self.closing = threading.Event()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.member)
            patiently(self._beat)()
            (heart := threading.Thread(target=self._keep_beating, daemon=True)).start()
            stack.callback(self._leave, heart)
            self.stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    @patiently
    def claim(self) -> Claim | None:
        """The next slot, or None if none is waiting."""
        with self.storage.locked() as session:
            label, plan = self._stored(session)
            if _scope(label, plan) != _scope(self.label, self.plan):
                raise StudyChangedError
            self._give_back(session)  # a claim may have committed just as the connection broke
            alive = self.member.survivors(session)
            for slot in self.storage.slots(
                session, Slot.state == RUNNING, Slot.worker.not_in(alive)
            ):
                self._bury(session, slot)
            if (chosen := self._next(session, plan, len(alive))) is None:
                return None
            chosen.trial = self.trials.start(session, plan, chosen, str(self.member))
            chosen.state, chosen.worker, chosen.curve = RUNNING, self.member.id, []
            chosen.attempts += 1
            protocol = Protocol(self.storage, session, plan, chosen.arm)
            unscored = protocol.unscored() if chosen.phase == SCORING else []
        self.held = Claim(chosen, Attempt(self.storage.folder, label, chosen), unscored)
        self.held.attempt.take_over()
        return self.held

    @patiently
    def finish(self, claim: Claim, outcome: Outcome) -> bool:
        """Stores the outcome, unless the slot has since gone to another attempt. Says which."""
        self.held = None
        with self.storage.locked() as session:
            if (slot := self._still_held(session, claim)) is None:
                claim.attempt.discard()
                return False
            self.trials.report(session, slot, outcome.fields.get("curve", claim.curve))
            slot.state, slot.message = outcome.state, None
            for name, content in outcome.fields.items():
                setattr(slot, name, content)
            if outcome.state == FAILED:
                slot.errors += 1
                slot.state = FAILED if slot.errors >= MOST_ERRORS else WAITING
                self.trials.end(session, slot)
                return True
            obsolete = self._accept(session, slot, outcome)
            if not self.storage.has_slot(session, Slot.state.in_([WAITING, RUNNING, FAILED])):
                obsolete.append(self.storage.folder.attempts)  # whatever the dead left behind
        for path in [claim.attempt.folder, *obsolete]:
            remove(path)
        return True

    @patiently
    def is_busy(self) -> bool:
        """Whether any slot is waiting, or running and so may add more or come back."""
        with self.storage.snapshot() as session:
            return self.storage.has_slot(session, Slot.state.in_([WAITING, RUNNING]))

    def _accept(self, session: Session, slot: Slot, outcome: Outcome) -> list[Path]:
        """Returns the files to remove once the transaction has committed."""
        folder, (_, plan) = self.storage.folder, self._stored(session)
        # The worst value, since Optuna takes NaN for a crash.
        value = badness(plan.metric, math.inf) if slot.state == DIVERGED else slot.validation
        self.trials.end(session, slot, value, outcome.picture)
        if outcome.model:
            slot.model = folder.model_name(slot)
            (folder.path / slot.model).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # a repeat finds it already moved
                outcome.model.replace(folder.path / slot.model)
        for scores in outcome.scores:
            if (scored := session.get(Slot, scores.slot_id)) and scored.model:
                session.merge(scores)
        protocol = Protocol(self.storage, session, plan, slot.arm)
        protocol.advance_after(slot)
        return [folder.path / name for name in protocol.obsolete]

    def _next(self, session: Session, plan: Plan, workers: int) -> Slot | None:
        first = self.storage.first_slot(session, Slot.state == WAITING)
        # Final runs wait for their search. The last ones are held back, to give every worker
        # something to do while the last searches end.
        if first and (len(plan.arms) - 1 - first.priority) * plan.search.seeds < workers:
            trial = self.storage.first_slot(session, Slot.state == WAITING, Slot.phase == SEARCH)
            return trial or first
        return first

    def _bury(self, session: Session, slot: Slot) -> None:
        slot.deaths += 1
        slot.state, slot.message = WAITING, "Its worker died or fell silent."
        if slot.deaths >= MOST_DEATHS:
            slot.state = FAILED
            slot.message = (
                f"Its worker died {slot.deaths} times. The usual cause is that the machine runs "
                "out of memory: use fewer workers on it, or a larger one."
            )
        self.trials.end(session, slot)

    def _give_back(self, session: Session) -> None:
        mine = Slot.state == RUNNING, Slot.worker == self.member.id
        for slot in self.storage.slots(session, *mine):
            slot.state, slot.message = WAITING, "Its worker was stopped."
            self.trials.end(session, slot)

    def _still_held(self, session: Session, claim: Claim) -> Slot | None:
        slot = session.get(Slot, claim.slot.id)
        is_held = slot and (slot.state, slot.attempts) == (RUNNING, claim.slot.attempts)
        return slot if is_held else None

    def _stored(self, session: Session) -> tuple[str, Plan]:
        query = select(Study.label, Study.plan).where(Study.id == self.storage.folder.id)
        label, plan = session.execute(query).one()
        return label, Plan.parse(plan)

    def _beat(self) -> None:
        with self.storage.locked() as session:
            self.member.beat(session)
            if claim := self.held:
                if slot := self._still_held(session, claim):
                    self.trials.report(session, slot, claim.curve)
                claim.is_lost = slot is None

    def _keep_beating(self) -> None:
        while not self.closing.wait(roster.HEARTBEAT):
            try:
                self._beat()
            except Exception:
                log.debug("A heartbeat failed", exc_info=True)

    def _leave(self, heart: threading.Thread) -> None:
        self.closing.set()
        heart.join(timeout=2)
        try:
            with self.storage.locked() as session:
                self._give_back(session)
                self.member.leave(session)
        except Exception:  # the others will notice the silence
            log.debug("The worker could not sign off", exc_info=True)


def _scope(label: str, plan: Plan) -> tuple[object, ...]:
    """What a worker has prepared for. More seeds or trials need nothing new of it."""
    return label, set(plan.arms), set(plan.test_sets)
