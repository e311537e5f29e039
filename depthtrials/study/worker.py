"""A worker: claims slots and carries them out until the study needs no more."""

import logging
import time
from collections.abc import Callable, Sequence

from depthtrials.common.errors import UnfinishedError, cause_of, is_disk_full
from depthtrials.common.progress import Progress, duration, silent
from depthtrials.study.queue import Claim, Outcome, Queue, SlotLostError
from depthtrials.study.status import read_status
from depthtrials.study.tables import FAILED

log = logging.getLogger(__name__)

POLL = 0.5  # seconds between looks at a queue whose last slots are with other workers
Perform = Callable[[Claim, Callable[[Sequence[float]], None]], Outcome]


def work(
    queue: Queue,
    perform: Perform,
    recover: Callable[[], None] = lambda: None,
    progress: Progress = silent,
    epochs: int = 1,
) -> bool:
    """Says whether this worker ended the last slot. `recover` is called after an error."""
    done, planned = read_status(queue.storage).runs
    progress("Training", done, planned)
    was_last = False

    def on_epoch(curve: Sequence[float]) -> None:
        assert claim is not None
        if claim.is_lost:
            raise SlotLostError
        claim.curve = list(curve)
        progress("Training", done + len(curve) / epochs, planned)

    while (claim := queue.claim()) or queue.is_busy():
        was_last = claim is not None
        if claim is None:
            time.sleep(POLL)
            continue
        try:
            outcome, is_fatal = perform(claim, on_epoch), False
        except Exception as error:
            log.debug("%s failed", claim.slot, exc_info=True)
            outcome = Outcome(FAILED, {"message": cause_of(error)})
            is_fatal = is_disk_full(error)  # every other slot would train in vain too
        if not queue.finish(claim, outcome):
            log.info("%s: no longer this worker's.", claim.slot)
            continue
        if is_fatal:
            raise UnfinishedError(f"{claim.slot}: {outcome.fields['message']}")
        status = read_status(queue.storage)
        done, planned = status.runs
        left = f"; about {duration(status.seconds_left)} left" if status.seconds_left else ""
        result = _in_words(outcome, queue.plan.metric)
        log.info("[%d/%d] %s: %s%s", done, planned, claim.slot, result, left)
        progress("Training", done, planned)
        if outcome.state == FAILED:
            recover()
    return was_last


def _in_words(outcome: Outcome, metric: str) -> str:
    if "validation" in outcome.fields:
        return f"validation {metric} {outcome.fields['validation']:.4f}"
    if "message" in outcome.fields:
        return f"{outcome.state} ({outcome.fields['message']})"
    return outcome.state
