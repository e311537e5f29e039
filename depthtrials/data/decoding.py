"""Files to arrays, with errors that name the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from depthtrials.common.errors import InputError, first_line


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Restore it, or unpack the data set again.") from None
    except Exception as error:  # each decoder has its own errors for a damaged file
        raise InputError(
            f"{path} cannot be read ({first_line(error)}). Replace it with a whole copy."
        ) from error


def colour(path: Path) -> np.ndarray:
    with reading(path), Image.open(path) as image:
        return np.array(image.convert("RGB"))


def stored_depth(path: Path) -> np.ndarray:
    """The (H, W) numbers in a depth file, in their own type and unit."""
    with reading(path):
        if path.suffix.lower() == ".npy":
            values = np.load(path)
        else:
            with Image.open(path) as image:
                values = np.array(image.convert("RGB") if image.mode == "P" else image)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if values.ndim != 2:
        raise InputError(
            f"{path} is a picture of shape {values.shape}, not depth. "
            "Give the sensor's one-channel file."
        )
    return values


def sixteen_bits(path: Path) -> np.ndarray:
    values = stored_depth(path)
    if values.dtype != np.uint16:
        hint = " (8-bit depth is usually in steps of 10/255 m)" if values.dtype == np.uint8 else ""
        raise InputError(
            f"{path} holds {values.dtype} values, but this layout has 16-bit depth{hint}. "
            'Use the original file, or kind = "folder" with its unit.'
        )
    return values


def mask(path: Path) -> np.ndarray:
    with reading(path):
        if path.suffix.lower() == ".npy":
            return np.load(path) != 0
        with Image.open(path) as image:
            return np.array(image.convert("L")) != 0


def masked(depth: np.ndarray, kept: np.ndarray, path: Path) -> np.ndarray:
    if kept.shape != depth.shape:
        raise InputError(
            f"{path}: the mask is {kept.shape} but its depth is {depth.shape}. "
            "Use the original files."
        )
    return np.where(kept, depth, 0)


def files_in(folder: Path, pattern: str) -> list[Path]:
    """The matching files, without those that file managers leave behind."""
    return sorted(
        path
        for path in folder.glob(pattern)
        if not path.is_dir()  # a broken link stays, to be reported as missing
        and not path.name.startswith(".")
        and path.name.lower() not in ("thumbs.db", "desktop.ini")
    )


def below(root: Path, *names: str) -> Path | None:
    """The folder at `root/names...`, also when `root` already points part of the way into it."""
    for taken in range(len(names) + 1):
        folder = root.joinpath(*names[taken:])
        if folder.parts[-len(names) :] == names and folder.is_dir():
            return folder
    return None
