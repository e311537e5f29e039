"""How far a study is. Reading it imports neither torch nor Optuna."""

import statistics
from collections import Counter
from dataclasses import dataclass

from depthtrials.study.plan import Arm, Plan
from depthtrials.study.protocol import ranked
from depthtrials.study.storage import Storage
from depthtrials.study.tables import (
    COMPLETE,
    DIVERGED,
    FAILED,
    FINAL,
    RESULTS,
    RUNNING,
    SCORING,
    SEARCH,
    Slot,
)


@dataclass(frozen=True)
class ArmStatus:
    arm: Arm
    trials: tuple[int, int]  # done, planned
    finals: tuple[int, int]
    diverged: int
    best: float | None  # of the search, on validation
    finished: bool

    def __str__(self) -> str:
        counts = "{} of {} trials, {} of {} seeds".format(*self.trials, *self.finals)
        return f"{self.arm.loss} ({self.arm.condition}): {counts}"


@dataclass(frozen=True)
class Status:
    plan: Plan
    arms: list[ArmStatus]
    running: list[Slot]
    failed: list[Slot]
    seconds_left: float | None  # None until one run has been timed

    @property
    def finished(self) -> bool:
        return all(arm.finished for arm in self.arms)

    @property
    def runs(self) -> tuple[int, int]:
        """Done, planned."""
        counts = [count for arm in self.arms for count in (arm.trials, arm.finals)]
        return sum(done for done, _ in counts), sum(planned for _, planned in counts)


def read_status(storage: Storage) -> Status:
    plan = Plan.parse(storage.study().plan)
    with storage.transaction() as session:
        return status_of(plan, storage.slots(session))


def status_of(plan: Plan, slots: list[Slot]) -> Status:
    by_arm: dict[Arm, list[Slot]] = {arm: [] for arm in plan.arms}
    for slot in slots:
        by_arm[slot.arm].append(slot)
    arms = [_arm_status(plan, arm, own) for arm, own in by_arm.items()]
    running = [slot for slot in slots if slot.state == RUNNING]
    failed = [slot for slot in slots if slot.state == FAILED]
    work_left = _work_left(arms, slots)
    seconds_left = None if work_left is None else work_left / max(1, len(running))
    return Status(plan, arms, running, failed, seconds_left)


def _arm_status(plan: Plan, arm: Arm, slots: list[Slot]) -> ArmStatus:
    done = Counter(slot.phase for slot in slots if slot.state in RESULTS)
    best = ranked(slots, plan.metric)
    finished = all(slot.state in RESULTS for slot in slots)
    return ArmStatus(
        arm,
        trials=(done[SEARCH], plan.trials(arm.loss)),
        finals=(done[FINAL], done[FINAL] if finished else plan.search.seeds),
        diverged=sum(slot.state == DIVERGED for slot in slots),
        best=best[0].validation if best else None,
        finished=finished,
    )


def _work_left(arms: list[ArmStatus], slots: list[Slot]) -> float | None:
    timed = [slot for slot in slots if slot.state == COMPLETE]
    if not (runs := [slot for slot in timed if slot.phase != SCORING]):
        return None
    # Conditions differ in size, so each is timed by its own runs once it has any.
    per_run = {
        condition: _median([slot for slot in runs if slot.condition == condition] or runs)
        for condition in {status.arm.condition for status in arms}
    }
    per_scoring = _median([slot for slot in timed if slot.phase == SCORING] or runs)
    return sum(
        per_scoring
        + per_run[status.arm.condition]
        * sum(planned - done for done, planned in (status.trials, status.finals))
        for status in arms
        if not status.finished
    )


def _median(slots: list[Slot]) -> float:
    return statistics.median(slot.seconds or 0 for slot in slots)
