"""What a study has stored, as data frames. Every table and test is computed from these."""

import json
from dataclasses import dataclass

import pandas as pd
from sqlalchemy import select

from depthtrials.study.plan import SCORED_TRIALS, Plan
from depthtrials.study.protocol import ranked
from depthtrials.study.status import Status, status_of
from depthtrials.study.storage import Storage
from depthtrials.study.tables import FAILED, FINAL, RESULTS, SCORING, Scores, Slot

TRIALS = "condition loss phase slot seed state validation best_epoch seconds parameters"
SCORES = "condition test_set loss seed image group"
BEST_TRIALS = "condition test_set loss trials rank metric score"


@dataclass(frozen=True)
class Records:
    status: Status
    extended: bool
    trials: pd.DataFrame
    scores: pd.DataFrame  # of the finished arms; a diverged final run's rows have no numbers
    best_trials: pd.DataFrame  # the mean test scores of each search's best trials, by rank
    test_sets: pd.DataFrame
    floors: pd.DataFrame
    clipped: dict[str, float]  # per condition, the share of noisy labels that were clipped
    untested: dict[tuple[str, str, str], str]  # by condition, test set and loss: why, if no scores


def read_records(storage: Storage) -> Records:
    with storage.lock():  # so that the tables are of one moment
        study = storage.study()
        with storage.transaction() as session:
            slots = storage.slots(session)
            query = select(Scores).join(Slot).where(Slot.study_id == study.id)
            stored = {(row.slot_id, row.test_set): row.columns for row in session.scalars(query)}
    plan = Plan.parse(study.plan)
    status = status_of(plan, slots)
    metrics = list(study.floors[plan.conditions[0]][plan.test_sets[0]])

    scores, best_trials = [], []
    untested: dict[tuple[str, str, str], str] = {}
    for arm_status in status.arms:
        arm = arm_status.arm
        own = [slot for slot in slots if slot.arm == arm]
        finals = [slot for slot in own if slot.phase == FINAL]
        best = ranked(own, plan.metric)[:SCORED_TRIALS]
        trained = all(slot.state in RESULTS for slot in own if slot.phase != SCORING)
        for name in plan.test_sets:
            reason = "all its trials diverged" if arm_status.finished else "it is not finished"
            untested[arm.condition, name, arm.loss] = reason
            if not (trained and finals and all((s.id, name) in stored for s in own if s.model)):
                continue
            place = {"condition": arm.condition, "test_set": name, "loss": arm.loss}
            images = {key: study.test_sets[name][key] for key in ("image", "group")}
            for slot in finals:
                columns = stored.get((slot.id, name)) or images
                scores.append(pd.DataFrame(place | {"seed": slot.seed} | columns))
            for rank, slot in enumerate(best, start=1):
                if tested := stored[slot.id, name]:
                    best_trials += [
                        (*place.values(), plan.trials(arm.loss), rank, metric, mean)
                        for metric, mean in pd.DataFrame(tested)[metrics].mean().items()
                    ]

    all_scores = pd.concat(scores, ignore_index=True) if scores else pd.DataFrame()
    rules = [{"test_set": name} | study.test_sets[name] for name in plan.test_sets]
    floors = [
        {"condition": condition, "test_set": name} | study.floors[condition][name]
        for condition in plan.conditions
        for name in plan.test_sets
    ]
    return Records(
        status=status,
        extended=study.extended,
        trials=_trials(plan, slots),
        scores=all_scores.reindex(columns=SCORES.split() + metrics),
        best_trials=pd.DataFrame(best_trials, columns=BEST_TRIALS.split()),
        test_sets=pd.DataFrame(rules).drop(columns=["image", "group"]),
        floors=pd.DataFrame(floors),
        clipped={slot.condition: slot.clipped for slot in slots if slot.clipped},
        untested=untested,
    )


def _trials(plan: Plan, slots: list[Slot]) -> pd.DataFrame:
    order = {arm: position for position, arm in enumerate(plan.arms)}
    runs = [slot for slot in slots if slot.phase != SCORING and slot.state in (*RESULTS, FAILED)]
    runs.sort(key=lambda slot: (order[slot.arm], slot.phase == FINAL, slot.number))
    rows = [
        (
            *slot.arm,
            *(slot.phase, slot.number, slot.seed, slot.state),
            *(slot.validation, slot.best_epoch, slot.seconds, json.dumps(slot.parameters)),
        )
        for slot in runs
    ]
    types = {"validation": float, "best_epoch": "Int64", "seconds": float}
    return pd.DataFrame(rows, columns=TRIALS.split()).astype(types)
