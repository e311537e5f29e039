"""Storing a new or grown study, and queueing what it lacks."""

import uuid
from collections.abc import Iterable
from typing import Any

from sqlalchemy import delete

from depthtrials.study.plan import Plan
from depthtrials.study.protocol import Protocol
from depthtrials.study.storage import Storage
from depthtrials.study.tables import RESULTS, Slot, Study, TestSet


def register(
    storage: Storage, plan: Plan, test_sets: Iterable[TestSet], **columns: dict[str, Any]
) -> None:
    """`columns` are those of the study's row. Failed slots get another try."""
    folder, obsolete = storage.folder, []
    with storage.lock():
        storage.create_schema()
        # First, so that rows are never stored under an id that the folder does not know.
        folder.record()
        with storage.transaction() as session:
            if study := session.get(Study, folder.id):
                before = Plan.parse(study.plan)
                deepened = before.model_copy(update={"search": plan.search}).runs > before.runs
                study.was_finished |= not storage.slots(session, Slot.state.not_in(RESULTS))
                study.extended |= study.was_finished and deepened
            else:
                study = Study(id=folder.id, label=f"{plan.name}-{uuid.uuid4().hex[:8]}")
            for name, value in (columns | {"plan": plan.model_dump(mode="json")}).items():
                setattr(study, name, value)
            session.add(study)
            session.flush()
            for test_set in test_sets:
                session.merge(test_set)
            for arm in plan.arms:
                protocol = Protocol(storage, session, plan, arm)
                protocol.repair()
                protocol.advance()
                obsolete += protocol.obsolete
        folder.remove_models(obsolete)


def has_results(storage: Storage) -> bool:
    with storage.transaction() as session:
        return session.scalar(storage.select_slots(Slot.state.in_(RESULTS)).limit(1)) is not None


def discard_if_empty(storage: Storage) -> bool:
    """Removes a study that has no result yet, so that it can begin anew. Says whether it did."""
    with storage.lock():
        if has_results(storage):
            return False
        with storage.transaction() as session:
            for table in (Slot, TestSet):
                session.execute(delete(table).where(table.study_id == storage.folder.id))
            session.execute(delete(Study).where(Study.id == storage.folder.id))
        return True
