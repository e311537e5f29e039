"""Running a study file: check it, register it, and work on it."""

import logging
from pathlib import Path

from filelock import FileLock

from depthtrials.common.errors import InputError
from depthtrials.common.progress import Progress, duration
from depthtrials.study import resume
from depthtrials.study.datasets import test_key
from depthtrials.study.folder import MARKER, Folder, file_name
from depthtrials.study.queue import Claim, Outcome, Queue
from depthtrials.study.registration import register
from depthtrials.study.settings import read_settings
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
    with FileLock(out / "cache" / "lock") as preparing:
        folder = Folder.open(out, url, new=True)
        with Storage(folder) as storage:
            study = storage.find_study()
            if study:
                settings = resume.resumed(settings, study, out)
            elif (out / MARKER).exists() and (out / "models").exists():
                storage.study()  # refuses: starting anew would overwrite those models
            workshop = Workshop(settings, folder, device, progress)
            fingerprints = workshop.fingerprints()
            if study:
                resume.require_same_content(fingerprints, study, out)
            register(
                storage,
                settings.plan,
                settings=settings.model_dump(mode="json"),
                fingerprints=fingerprints,
                test_sets={n: workshop.datasets[test_key(n)].facts() for n in settings.data.test},
                floors=workshop.floors(study.floors if study else {}),
            )
            if workers and not read_status(storage).finished:
                workshop.prepare()
                preparing.release()
                _work(storage, workshop, progress)
    return out


def _work(storage: Storage, workshop: Workshop, progress: Progress) -> None:
    settings, hardware = workshop.settings, workshop.bench.hardware
    done, planned = read_status(storage).runs
    precision = str(hardware.dtype).removeprefix("torch.")
    log.info(
        "%d of %d runs to train, on %s in %s.", planned - done, planned, hardware.device, precision
    )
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
