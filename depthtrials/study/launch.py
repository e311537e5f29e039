"""Running a study file: check it, register it, and work on it."""

import logging
from pathlib import Path

from filelock import FileLock

from depthtrials.common.errors import InputError
from depthtrials.common.progress import Progress, duration
from depthtrials.study import resume
from depthtrials.study.description import description
from depthtrials.study.folder import Folder, file_name
from depthtrials.study.queue import Claim, Outcome, Queue
from depthtrials.study.registration import discard_if_empty, has_results, register
from depthtrials.study.settings import Settings, read_settings
from depthtrials.study.status import read_status
from depthtrials.study.storage import Storage
from depthtrials.study.worker import work
from depthtrials.study.workshop import Workshop

log = logging.getLogger(__name__)


def launch(
    file: Path,
    out: Path | None,
    url: str | None,
    workers: int,
    device: str | None,
    progress: Progress,
) -> Path:
    """Returns the study's folder. With no workers, the study is only registered."""
    settings = read_settings(file)
    out = out or file.parent / "runs" / file_name(settings.name)
    try:
        (out / "cache").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out} cannot be made ({error.strerror}). Name another.") from None
    # One process checks the study and builds the cache, while any others wait.
    with (
        FileLock(out / "cache" / "preparing.lock") as preparing,
        Storage(Folder.open(out, url, new=True)) as storage,
    ):
        workshop = _register(settings, storage, device, progress)
        if workers and not read_status(storage).finished:
            workshop.prepare()
            preparing.release()
            _work(storage, workshop, progress)
    return out


def _register(
    settings: Settings, storage: Storage, device: str | None, progress: Progress
) -> Workshop:
    folder, study, changes = storage.folder, storage.find_study(), []
    if study is None:
        folder.require_unused()
    elif not has_results(storage):
        changes = resume.changed_settings(settings, study)
    else:
        settings = resume.with_plain_condition(settings, study)
        if changes := resume.changed_settings(settings, study):
            raise resume.refusal(changes, folder.path)  # at once, before any frame is read
    workshop = Workshop(settings, folder, device, progress)
    fingerprints = workshop.fingerprints()
    if study and (changes := changes or resume.changed_content(fingerprints, study)):
        if not discard_if_empty(storage):
            raise resume.refusal(changes, folder.path)
        study = None
    register(
        storage,
        settings.plan,
        workshop.test_sets(),
        settings=settings.model_dump(mode="json"),
        fingerprints=fingerprints,
        description=description(settings, workshop.datasets),
        floors=workshop.floors(study.floors if study else {}),
    )
    return workshop


def _work(storage: Storage, workshop: Workshop, progress: Progress) -> None:
    settings, hardware = workshop.settings, workshop.bench.hardware
    done, planned = read_status(storage).runs
    log.info("%d of %d runs to train, on %s.", planned - done, planned, hardware)
    progress("Training", done, planned)

    def on_epoch(epoch: int, value: float) -> None:
        progress("Training", done + epoch / settings.training.epochs, planned)

    def on_finish(claim: Claim, outcome: Outcome) -> None:
        nonlocal done, planned
        status = read_status(storage)
        done, planned = status.runs
        result = outcome.state
        if "validation" in outcome.fields:
            result = f"validation {settings.metric} {outcome.fields['validation']:.4f}"
        elif "message" in outcome.fields:
            result += f" ({outcome.fields['message']})"
        left = f"; about {duration(status.seconds_left)} left" if status.seconds_left else ""
        log.info("[%d/%d] %s: %s%s", done, planned, claim.slot, result, left)
        progress("Training", done, planned)

    with Queue(storage) as queue:
        work(queue, workshop.perform, on_epoch, on_finish)
