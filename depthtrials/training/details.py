"""What a report shows beyond the scores: error by distance, and pictures of a few test frames."""

import numpy as np
import torch
from PIL import Image

from depthtrials import metrics
from depthtrials.common.images import Size, resize_image
from depthtrials.common.painting import DEPTH_COLOURS, painted
from depthtrials.common.records import Arrays
from depthtrials.data.resize import resize_depth
from depthtrials.models.encoders import resized
from depthtrials.training.evaluation import Predict, Truth

SHOWN = 4  # frames
COLUMNS = 192  # of each picture
BINS = 10


def shown_frames(truth: Truth) -> list[int]:
    """A fixed rule, so that no picture is picked for how it looks: evenly spaced by name."""
    kept = [number for number, record in enumerate(truth.cached.records) if record.valid]
    return [int(part[len(part) // 2]) for part in np.array_split(kept, min(SHOWN, len(kept)))]


def preview(truth: Truth) -> Arrays:
    """The shown frames' names, colour and true depth, and the edges of the distance bins."""
    cached, frames, size = truth.cached, shown_frames(truth), _picture_size(truth)
    return {
        "names": np.array([cached.records[frame].name for frame in frames]),
        "images": np.stack([resize_image(cached.images[frame], size) for frame in frames]),
        "depths": np.stack([resize_depth(cached.depth(frame), size) for frame in frames]),
        "edges": _edges(truth),
    }


@torch.no_grad()
def details(truth: Truth, predict: Predict) -> Arrays:
    """One model's depth for the shown frames, and its mean error in each bin of true distance."""
    inner = torch.from_numpy(_edges(truth)[1:-1]).float()
    sums = torch.zeros(2, BINS, dtype=torch.float64)
    for predicted, depth in truth.pairs(predict):
        error = metrics.as_scored(predicted, depth, truth.depth_range) - depth
        error, depth = error.abs().flatten().cpu(), depth.flatten().cpu()
        bins = torch.bucketize(depth, inner, right=True).where(depth > 0, BINS)
        sums[0] += torch.bincount(bins, error.double(), BINS + 1)[:BINS]
        sums[1] += torch.bincount(bins, minlength=BINS + 1)[:BINS]
    return {"errors": (sums[0] / sums[1]).numpy(), "depths": _shown_depths(truth, predict)}


def picture(truth: Truth, predict: Predict) -> Image.Image:
    """The shown frames in three rows: colour, true depth and predicted depth, on one scale."""
    shown = preview(truth)
    true = np.where(shown["depths"] > 0, shown["depths"], np.nan)
    near, far = np.nanquantile(true, [0.01, 0.99]).tolist()
    maps = painted(np.stack([true, _shown_depths(truth, predict)]), near, far, DEPTH_COLOURS)
    return Image.fromarray(np.vstack([np.hstack(list(row)) for row in [shown["images"], *maps]]))


@torch.no_grad()
def _shown_depths(truth: Truth, predict: Predict) -> np.ndarray:
    frames = torch.tensor(shown_frames(truth), device=truth.hardware.device)
    depths = resized(predict(frames), _picture_size(truth)).clamp(*truth.depth_range)
    return depths[:, 0].half().cpu().numpy()


def _picture_size(truth: Truth) -> Size:
    rows, columns = truth.cached.records[0].shape
    return int(np.clip(round(COLUMNS * rows / columns), 1, 2 * COLUMNS)), COLUMNS


def _edges(truth: Truth) -> np.ndarray:
    """Equal bins up to where most frames end. The last also takes whatever lies beyond."""
    ends = [record.high for record in truth.cached.records if record.valid]
    farthest = min(np.quantile(ends, 0.95), truth.depth_range[1])
    return np.linspace(0, float(f"{farthest:.2g}"), BINS + 1)
