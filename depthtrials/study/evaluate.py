"""Scoring saved models, or another tool's predictions, by a study's rules."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import pandas as pd
import torch

from depthtrials import metrics, models
from depthtrials.common.choices import Alignment
from depthtrials.common.directions import require_extra
from depthtrials.common.errors import DivergenceError, InputError, refuse, some_of, under
from depthtrials.common.files import require_room
from depthtrials.common.images import Size
from depthtrials.common.progress import Progress, silent
from depthtrials.data import units
from depthtrials.data.cache import cached
from depthtrials.data.sample import Frame
from depthtrials.data.source import Source
from depthtrials.models.encoders import Encoder
from depthtrials.models.saving import read_about
from depthtrials.study import predictions
from depthtrials.study.audit import audit_depth
from depthtrials.study.datasets import DataSet
from depthtrials.study.settings import PLAIN
from depthtrials.training.alignment import aligned
from depthtrials.training.evaluation import Pairs, Truth
from depthtrials.training.hardware import Hardware
from depthtrials.training.inputs import Features, Images, Inputs, stored_shape

UNUSED_SIZE = (32, 32)  # of the cached images, where nothing looks at them


@dataclass(frozen=True)
class Options:
    labels: Mapping[str, object]  # condition, loss or seed, in place of a model's own
    alignment: Alignment = "none"
    unit: str | None = None  # of outside predictions
    extra_metrics: Sequence[str] = ()
    network: str | None = None
    device: str | None = None


def evaluate(
    subjects: Sequence[Path],
    sets: Mapping[str, tuple[Source, list[Frame]]],
    options: Options,
    progress: Progress = silent,
) -> pd.DataFrame:
    """As scores.csv, with the alignment and the rule. A subject is a model's file, or a folder."""
    require_extra(options.extra_metrics)
    refuse([f"{path} does not exist. Correct the path." for path in subjects if not path.exists()])
    tables = []
    with tempfile.TemporaryDirectory() as cache:
        for subject in subjects:
            for name, (source, frames) in sets.items():
                with under(name):
                    table = _scores(subject, source, frames, options, Path(cache), progress)
                table.insert(1, "test_set", name)
                tables.append(table)
    scores = pd.concat(tables, ignore_index=True)
    if scores.duplicated(["condition", "test_set", "loss", "seed", "image"]).any():
        raise InputError("Two of these have one name and seed. Score them apart, with --name.")
    return scores


def _scores(
    subject: Path,
    source: Source,
    frames: list[Frame],
    options: Options,
    cache: Path,
    progress: Progress,
) -> pd.DataFrame:
    network = None if subject.is_dir() else models.load(subject, options.network)
    about = read_about(subject) if network else {}
    if not network and options.unit is None and options.alignment == "none":
        raise InputError("Say what unit the predictions are in, as in --prediction-unit mm.")
    files = [] if network else predictions.find(subject, frames)
    hardware = Hardware.choose(options.device, about.get("precision", "float32"))
    size: Size = network.size if network else UNUSED_SIZE
    dataset = DataSet("", source, cached(source, frames, cache, size, None, progress))
    audit_depth(dataset)
    truth, problems = Truth(dataset.frames, source, hardware), list[str]()
    if options.extra_metrics and not truth.is_dense:
        raise InputError(
            f"{some_of(options.extra_metrics)} needs truth that is at least half valid."
        )

    with tempfile.TemporaryDirectory(dir=cache) as scratch, hardware.in_use():
        if network:
            network.to(hardware.device)
            inputs: Inputs = Images(dataset.frames, hardware)
            if about.get("cached_features"):  # whose rounding is part of the study's scores
                path, encoder = Path(scratch, "features"), cast(Encoder, network.encoder)
                shape = stored_shape(dataset.frames, encoder, ())
                require_room(cache, math.prod(shape), "The features")
                inputs = Features(path, dataset.frames, encoder, hardware, (), progress)
            pairs = truth.pairs(truth.predictor(network.placed(hardware.device), inputs))
        else:
            unit = units.in_metres(options.unit) if options.alignment == "none" else None
            pairs = predictions.pairs(files, unit, truth, problems)
        names = [*metrics.NAMES, *dict.fromkeys(options.extra_metrics)]
        try:
            table = truth.score_pairs(_fitted(pairs, truth, options.alignment, progress), names)
        except DivergenceError:
            raise InputError(f"{subject} predicts depth that is not finite.") from None
    refuse(problems)
    if len(wrong := table.index[table["rms"].isna()]):
        named = some_of(frames[number].name for number in wrong)
        raise InputError(f"The prediction is not finite, or cannot be aligned, for {named}.")
    labels = {
        "condition": PLAIN,
        "loss": subject.stem if network else subject.resolve().name,
        "seed": 0,
    }
    labels = {key: options.labels.get(key, about.get(key, value)) for key, value in labels.items()}
    columns = labels | dataset.images() | table.to_dict("list")
    return pd.DataFrame(columns | {"alignment": options.alignment, "rule": dataset.facts()["rule"]})


def _fitted(pairs: Pairs, truth: Truth, how: Alignment, progress: Progress) -> Pairs:
    done = 0
    for predicted, depths in pairs:
        maps = zip(metrics.as_scored(predicted, depths, None), depths, strict=True)
        yield torch.stack([aligned(*each, how, truth.depth_range[1]) for each in maps]), depths
        progress("Scoring", done := done + len(depths), len(truth.cached))
