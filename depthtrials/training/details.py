"""What a report shows beyond the scores: error by distance, and pictures of a few test frames."""

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from depthtrials import metrics
from depthtrials.common.images import Size, resize_image
from depthtrials.common.painting import DEPTH_COLOURS, painted
from depthtrials.common.records import Arrays
from depthtrials.data.resize import resize_depth
from depthtrials.models.resizing import resized
from depthtrials.training.evaluation import Predict, Truth

SHOWN = 4  # frames
COLUMNS = 192  # of each picture
BINS = 10
ZOOM = 5  # of the crops
JUMP = 0.05  # in log depth, between neighbours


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
        "crop_images": _crops(
            truth, [resize_image(cached.images[n], cached.records[n].shape) for n in frames]
        ),
        "crop_depths": _crops(truth, [cached.depth(frame) for frame in frames]),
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
    frames, records = shown_frames(truth), truth.cached.records
    depths = predict(torch.tensor(frames, device=truth.hardware.device)).cpu()
    sizes = [torch.Size(records[frame].shape) for frame in frames]
    whole = [resized(depth[None], size)[0, 0] for depth, size in zip(depths, sizes, strict=True)]
    return {
        "errors": (sums[0] / sums[1]).numpy(),
        "depths": _shown_depths(truth, predict),
        "crop_depths": _crops(truth, [depth.clamp(*truth.depth_range).numpy() for depth in whole]),
    }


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


def _crops(truth: Truth, maps: list[np.ndarray]) -> np.ndarray:
    """Of each shown frame, the part where its true depth has the most edges, pixel by pixel."""
    crops = []
    for frame, whole in zip(shown_frames(truth), maps, strict=True):
        depth = truth.cached.depth(frame)
        logarithm = np.log(np.where(depth > 0, depth, np.nan))
        jumps = sum(np.abs(np.diff(logarithm, axis=a, append=np.nan)) > JUMP for a in (0, 1))
        size = [max(1, side // ZOOM) for side in depth.shape]
        counts = ndimage.uniform_filter(np.asarray(jumps, float), size, mode="constant")
        centre = np.unravel_index(counts.round(9).argmax(), depth.shape)
        y, x = (
            np.clip(middle - part // 2, 0, side - part) + np.arange(shown) * part // shown
            for middle, part, side, shown in zip(
                centre, size, depth.shape, _picture_size(truth), strict=True
            )
        )
        crops.append(whole[np.ix_(y, x)])
    return np.stack(crops)


def _picture_size(truth: Truth) -> Size:
    rows, columns = truth.cached.records[0].shape
    return int(np.clip(round(COLUMNS * rows / columns), 1, 2 * COLUMNS)), COLUMNS


def _edges(truth: Truth) -> np.ndarray:
    """Equal bins up to where most frames end. The last also takes whatever lies beyond."""
    ends = [record.high for record in truth.cached.records if record.valid]
    farthest = min(np.quantile(ends, 0.95), truth.depth_range[1])
    return np.linspace(0, float(f"{farthest:.2g}"), BINS + 1)
