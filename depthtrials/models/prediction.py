"""Depth for image files, written as files."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from depthtrials.common.choices import Format
from depthtrials.common.errors import InputError, refuse, some_of
from depthtrials.common.files import atomically
from depthtrials.common.painting import DEPTH_COLOURS, painted, span
from depthtrials.common.progress import Progress, silent
from depthtrials.models.network import DepthNetwork

log = logging.getLogger(__name__)

PICTURES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm", ".heic"}
PREVIEW = ".preview.jpg"
PREVIEW_SIDE = 1024
FARTHEST_PNG = 65.534  # metres; the next value would mean "no reading"


def predict_files(
    network: DepthNetwork,
    paths: Sequence[Path],
    out: Path,
    kind: Format,
    progress: Progress = silent,
) -> int:
    """Every image that can be read is written, and the rest are then refused together."""
    jobs, problems = _by_output(paths, out, kind), []
    for done, (name, image) in enumerate(jobs.items(), start=1):
        try:
            _write(network.predict(image), image, out / name, kind)
        except InputError as problem:
            problems.append(str(problem))
        progress("Predicting", done, len(jobs))
    refuse(problems)
    return len(jobs)


def _by_output(paths: Sequence[Path], out: Path, kind: Format) -> dict[str, Path]:
    jobs: dict[str, Path] = {}
    others, problems = [], []
    for path in paths:
        for file in _files(path, out):
            name = (file.relative_to(path) if path.is_dir() else Path(file.name)).with_suffix("")
            if path.is_dir() and file.suffix.lower() not in PICTURES:
                others.append(file)
            elif (first := jobs.setdefault(name.as_posix(), file)) != file:
                problems.append(f"{first} and {file} would both become {name}.{kind}. Rename one.")
            elif (out / f"{name}.{kind}").exists() and not (out / f"{name}{PREVIEW}").exists():
                raise InputError(
                    f"{out / name}.{kind} is no earlier prediction, and would be overwritten. "
                    "Name another --out."
                )
            elif file.resolve().parent == (out / name).resolve().parent:
                raise InputError(f"{out} holds the images themselves. Name another --out.")
    refuse(problems)
    if others:
        log.warning("These are not pictures, and are left out: %s.", some_of(others))
    if not jobs:
        raise InputError(f"There is no picture in {some_of(paths)}.")
    return jobs


def _files(path: Path, out: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = []
    for parent, folders, names in os.walk(path, followlinks=True):
        # The output folder may lie within, from an earlier call.
        folders[:] = [
            f for f in folders if f[0] != "." and Path(parent, f).resolve() != out.resolve()
        ]
        files += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(files)


def _write(depth: np.ndarray, image: Path, stem: Path, kind: Format) -> None:
    if not np.isfinite(depth).all():
        raise InputError(f"{image}: the model's depth is not finite.")
    if kind == "png" and depth.max() > FARTHEST_PNG:
        raise InputError(f"{image}: {depth.max():.0f} m is too far for a PNG. Use --format npy.")
    step = -(-max(depth.shape) // PREVIEW_SIDE)
    small = depth[::step, ::step]
    near, far = span(small)
    with atomically(Path(f"{stem}{PREVIEW}")) as path:
        Image.fromarray(painted(small, near, far, DEPTH_COLOURS)).save(path, "JPEG", quality=90)
    # After the preview, by which a later call knows this file for a prediction.
    with atomically(Path(f"{stem}.{kind}")) as path, path.open("wb") as file:
        if kind == "npy":
            np.save(file, depth)
        else:
            millimetres = (1000 * depth).round().clip(min=1).astype(np.uint16)
            Image.fromarray(millimetres).save(file, "PNG", compress_level=1)
