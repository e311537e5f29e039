"""A worker: claims slots and carries them out until the study needs no more."""

import logging
import time
from collections.abc import Callable

from depthtrials.common.errors import first_line
from depthtrials.study.queue import Claim, Outcome, Queue
from depthtrials.study.tables import FAILED, WAITING

log = logging.getLogger(__name__)

POLL = 0.5  # seconds between looks at a queue whose last slots are with other workers
OnEpoch = Callable[[int, float], None]


def work(
    queue: Queue,
    perform: Callable[[Claim, OnEpoch], Outcome],
    on_epoch: OnEpoch = lambda epoch, value: None,
    on_finish: Callable[[Claim, Outcome], None] = lambda claim, outcome: None,
) -> None:
    while queue.is_busy():
        if claim := queue.claim():
            on_finish(claim, _attempt(queue, claim, perform, on_epoch))
        else:
            time.sleep(POLL)


def _attempt(
    queue: Queue, claim: Claim, perform: Callable[[Claim, OnEpoch], Outcome], on_epoch: OnEpoch
) -> Outcome:
    def report(epoch: int, value: float) -> None:
        queue.report(claim, epoch, value)
        on_epoch(epoch, value)

    outcome = Outcome(WAITING)  # an interrupted attempt gives its slot back
    with queue.beating(claim):
        try:
            outcome = perform(claim, report)
        except Exception as error:
            log.debug("%s failed", claim.slot, exc_info=True)
            outcome = Outcome(FAILED, {"message": f"{type(error).__name__}: {first_line(error)}"})
        finally:
            queue.finish(claim, outcome)
            if outcome.model:  # still there only if the outcome was not accepted
                outcome.model.unlink(missing_ok=True)
    return outcome
