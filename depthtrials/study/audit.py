"""The mistakes in data that would otherwise stay silent: no depth, a wrong unit, and leaks."""

import logging
from collections.abc import Mapping

from depthtrials.common.errors import InputError, some_of, under
from depthtrials.common.groups import is_block
from depthtrials.data import likeness, units
from depthtrials.data.source import Source
from depthtrials.study.datasets import TRAIN, VALIDATION, DataSet

log = logging.getLogger(__name__)

ODD = 30  # times the set's median; 8-bit steps and millimetres differ by 39


def audit(datasets: Mapping[str, DataSet]) -> None:
    for key, dataset in datasets.items():
        with under(key):
            audit_depth(dataset)
    for position, dataset in enumerate(datasets.values()):
        for earlier in (TRAIN, VALIDATION)[:position]:
            _require_other_pictures(datasets[earlier], dataset)
            if datasets[earlier].source.origin == dataset.source.origin:
                _require_other_groups(datasets[earlier], dataset)
                _require_one_unit(datasets[earlier], dataset)


def audit_depth(dataset: DataSet) -> None:
    records, source = dataset.frames.records, dataset.source
    example = max(records, key=lambda record: record.readings)
    if not example.readings:
        raise InputError(f"No frame holds a depth reading: {example.file} has only holes.")
    empty = [record.name for record in records if not record.valid]
    seen = (
        f"Read as {source.unit_in_words()}, {example.file} runs from {example.low:g} to "
        f"{example.high:g} m. {_likely_unit(dataset)}"
    )
    if len(empty) == len(records):
        nearest, farthest = source.depth_range
        raise InputError(
            f"No depth lies between {nearest:g} and {farthest:g} m. {seen}"
            "If the depth is right, set min_depth and max_depth."
        )
    is_stated = source.min_depth != Source.model_fields["min_depth"].default
    nearest_stated = source.min_depth if is_stated else None
    # A public layout fixes the unit, and DIODE's outdoor half is far by nature.
    is_doubtful = hasattr(source, "unit") or dataset.median < units.USUAL[0]
    if is_doubtful and not units.is_believable(dataset.median, nearest_stated, source.max_depth):
        cap = 2 * max(record.high for record in records)
        cap = (
            min(cap, units.ROOM - 1, 40 * dataset.median)
            if dataset.median < units.USUAL[0]
            else cap
        )
        raise InputError(
            f"The median depth, {dataset.median:.3g} m, is implausible. {seen}If it is right, "
            f"state the range, as in max_depth = {float(f'{cap:.2g}'):g}."
        )
    if hasattr(source, "unit"):
        _require_frames_alike(dataset)
    if empty:
        log.warning(
            "%s: %d of %d frames have no valid depth and do not count: %s.",
            *(dataset.key, len(empty), len(records), some_of(empty)),
        )


def _require_frames_alike(dataset: DataSet) -> None:
    median, records = dataset.median, dataset.frames.records
    odd = [r for r in records if r.readings and not 1 / ODD <= r.median / median <= ODD]
    if odd:
        listing = some_of(f"{record.name} ({record.median:.3g} m)" for record in odd)
        raise InputError(
            f"The median depth is {median:.3g} m, but these seem to be in another unit: {listing}. "
            'Convert them, or leave them out with exclude = ["NAME"].'
        )


def _likely_unit(dataset: DataSet) -> str:
    if (unit := getattr(dataset.source, "unit", None)) is None:
        return ""
    largest = max(record.high for record in dataset.frames.records)
    if not (guesses := units.likely(dataset.median / unit, largest / unit)):
        return "Correct the unit. "
    doubt = " Values under 256 may also be a grey picture, not depth." * (1 < largest / unit < 256)
    return f"The likely unit is {'; or else '.join(guesses[:2])}.{doubt} "


def _require_other_pictures(first: DataSet, second: DataSet) -> None:
    # Where one recording was cut into blocks, the frames on both sides of a cut look alike.
    is_cut = second.source.share and first.source.origin == second.source.origin
    if is_cut and is_block(second.frames.records[0].group):
        near = {name for _, name in likeness.alike(second.frames, first.frames)}
        if len(near) <= len(first.frames) / 2:
            if near:
                message = "%s: %d frames look like their neighbours in %s, and do not count."
                log.warning(message, first.key, len(near), second.key)
            first.frames.leave_out(near)
            return
    if pairs := likeness.alike(first.frames, second.frames):
        shared = (a if a == b else f"{a} is {b}" for a, b in pairs)
        raise InputError(
            f"{first.key} and {second.key} share {len(pairs)} frames ({some_of(shared, 3)}), so "
            "the scores would flatter. Give one of them another path, split or seed; hold out "
            'a part with share = 0.2; or leave frames out with exclude = ["NAME"].'
        )


def _require_other_groups(first: DataSet, second: DataSet) -> None:
    records = [each.frames.records for each in (first, second)]
    named = [{r.group for r in own if not is_block(r.group)} for own in records]
    # A list of one subfolder is cut into blocks, but that subfolder may be the other's group.
    folders = [{r.name.rpartition("/")[0] for r in own if is_block(r.group)} for own in records]
    if shared := sorted(named[0] & (named[1] | folders[1]) | named[1] & folders[0]):
        raise InputError(
            f"{first.key} and {second.key} both have frames of {some_of(shared)}, so the scores "
            "would flatter. Keep each group on one side, as `share` does."
        )


def _require_one_unit(first: DataSet, second: DataSet) -> None:
    if not 0.1 <= first.median / second.median <= 10:
        raise InputError(
            f"The median depth is {first.median:.3g} m in {first.key} but {second.median:.3g} m "
            f"in {second.key}, so one is stored in another unit than it is read in "
            f"({second.source.unit_in_words()}). Use the original files, or correct the unit."
        )
