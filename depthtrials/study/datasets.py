"""A study's data sets: chosen, cached, and checked before anything trains."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from depthtrials.common.errors import InputError, some_of, under
from depthtrials.common.groups import is_block
from depthtrials.common.images import Size
from depthtrials.common.progress import Progress
from depthtrials.data import subsets
from depthtrials.data.cache import Cached, cached
from depthtrials.data.sample import Frame
from depthtrials.data.source import Source
from depthtrials.study.settings import Settings

log = logging.getLogger(__name__)

TRAIN, VALIDATION = "data.train", "data.validation"


def test_key(name: str) -> str:
    return f"data.test.{name}"


@dataclass(frozen=True)
class DataSet:
    key: str  # its table in the study file
    source: Source
    frames: Cached

    def facts(self) -> dict[str, Any]:
        """What a reader of the scores must know: the frames, and the rule that scored them."""
        records = self.frames.records
        kept = [record for record in records if record.valid]
        crop = "none"
        if self.source.crop and self.key != TRAIN:
            rows, columns = self.source.window(*records[0].shape)
            crop = f"rows {rows.start}:{rows.stop}, columns {columns.start}:{columns.stop}"
        return {
            "kind": self.source.kind,
            "images": len(kept),
            "groups": len({record.group for record in kept}),
            "groups_are_blocks": any(is_block(record.group) for record in kept),
            "min_depth": self.source.min_depth,
            "max_depth": self.source.max_depth,
            "crop": crop,
            "capped_share": sum(r.capped for r in records) / sum(r.readings for r in records),
            "left_out": [record.name for record in records if not record.valid],
        }

    def images(self) -> dict[str, list[str]]:
        """The name and group of each frame that is scored."""
        kept = [record for record in self.frames.records if record.valid]
        return {"image": [r.name for r in kept], "group": [r.group for r in kept]}

    @property
    def median(self) -> float:
        return float(np.median([r.median for r in self.frames.records if r.readings]))

    def progress(self, progress: Progress) -> Progress:
        return _labelled(progress, self.key)


def load_datasets(
    settings: Settings, cache: Path, label_size: Size, progress: Progress
) -> dict[str, DataSet]:
    """By their keys. The training set is shuffled: a condition's subset is its first frames."""
    sources = {TRAIN: settings.data.train, VALIDATION: settings.data.validation}
    sources |= {test_key(name): source for name, source in settings.data.test.items()}
    frames: dict[str, list[Frame]] = {}
    for key, source in sources.items():  # all are listed first, since that is quick
        with under(key):
            frames[key] = source.frames()
            if source.share:
                frames[key] = subsets.held_out(frames[key], source.share, settings.search.seed)
    frames[TRAIN] = _training_frames(settings, frames[TRAIN], frames[VALIDATION])

    datasets = {}
    for key, source in sources.items():
        with under(key):
            sizes = settings.training.size, label_size if key == TRAIN else None
            held = cached(source, frames[key], cache, *sizes, _labelled(progress, key))
            datasets[key] = DataSet(key, source, held)
            _require_depth(datasets[key])
    for name, condition in settings.conditions.items():
        if not any(r.valid for r in datasets[TRAIN].frames.records[: condition.train_size]):
            raise InputError(f"conditions.{name}.train_size: these frames hold no depth. Raise it.")
    for key, dataset in datasets.items():
        for earlier in (TRAIN, VALIDATION)[: list(datasets).index(key)]:
            _require_separate(datasets[earlier], dataset)
            _require_one_unit(datasets[earlier], dataset)
    return datasets


def _training_frames(
    settings: Settings, frames: list[Frame], validation: list[Frame]
) -> list[Frame]:
    if settings.data.validation.share:
        held = {(frame.files[:1], frame.part) for frame in validation}
        frames = [frame for frame in frames if (frame.files[:1], frame.part) not in held]
    if not frames:
        raise InputError(f"{TRAIN}: all its frames are held out for validation. Lower share.")
    sizes = {name: c.train_size or len(frames) for name, c in settings.conditions.items()}
    for name, size in sizes.items():
        if size > len(frames):
            raise InputError(
                f"conditions.{name}.train_size: {size} is more than the {len(frames)} "
                "training frames. Lower it."
            )
    return subsets.shuffled(frames, settings.search.seed)[: max(sizes.values())]


def _require_depth(dataset: DataSet) -> None:
    records = dataset.frames.records
    empty = [record.name for record in records if not record.valid]
    if len(empty) < len(records):
        if empty:
            log.warning(
                "%s: %d of %d frames have no valid depth and do not count: %s.",
                *(dataset.key, len(empty), len(records), some_of(empty)),
            )
        return
    example = max(records, key=lambda record: record.readings)
    if not example.readings:
        raise InputError(f"No frame holds a depth reading: {example.file} has only holes.")
    nearest, farthest = dataset.source.depth_range
    raise InputError(
        f"No depth lies between {nearest:g} and {farthest:g} m. Read as "
        f"{dataset.source.unit_in_words()}, {example.file} runs from {example.low:g} to "
        f"{example.high:g} m. Correct the unit, or set min_depth and max_depth."
    )


def _require_separate(first: DataSet, second: DataSet) -> None:
    pictures = {record.picture for record in first.frames.records}
    if shared := [record.name for record in second.frames.records if record.picture in pictures]:
        raise InputError(
            f"{first.key} and {second.key} share {len(shared)} frames ({some_of(shared, 3)}), "
            "so the scores would flatter. Give one of them another path, split or seed."
        )


def _require_one_unit(first: DataSet, second: DataSet) -> None:
    ratio = first.median / second.median
    if first.source.kind == second.source.kind and not 0.1 <= ratio <= 10:
        raise InputError(
            f"The median depth is {first.median:.3g} m in {first.key} but {second.median:.3g} m "
            f"in {second.key}, so one is stored in another unit than it is read in "
            f"({second.source.unit_in_words()}). Use the original files, or correct the unit."
        )


def _labelled(progress: Progress, key: str) -> Progress:
    return lambda job, done, total: progress(f"{job} {key}", done, total)
