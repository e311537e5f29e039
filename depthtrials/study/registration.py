"""Storing a new or grown study, and queueing what it lacks."""

from typing import Any

from depthtrials.study.plan import Plan
from depthtrials.study.protocol import Protocol
from depthtrials.study.storage import Storage
from depthtrials.study.tables import FAILED, RESULTS, WAITING, Slot, Study


def register(storage: Storage, plan: Plan, **columns: dict[str, Any]) -> None:
    """`columns` are those of the study's row. Failed slots get another try."""
    folder, obsolete = storage.folder, []
    with storage.lock():
        storage.create_schema()
        # First, so that rows are never stored under an id that the folder does not know.
        folder.record()
        with storage.transaction() as session:
            if study := session.get(Study, folder.id):
                study.was_finished |= not storage.slots(session, Slot.state.not_in(RESULTS))
                study.extended |= (
                    study.was_finished and Plan.parse(study.plan).search != plan.search
                )
            else:
                study = Study(id=folder.id, label=f"{plan.name}-{folder.id[:8]}")
            for name, value in (columns | {"plan": plan.model_dump(mode="json")}).items():
                setattr(study, name, value)
            session.add(study)
            for slot in storage.slots(session, Slot.state == FAILED):
                slot.state = WAITING
            for arm in plan.arms:
                protocol = Protocol(storage, session, plan, arm)
                protocol.advance()
                obsolete += protocol.obsolete
        folder.remove_models(obsolete)
