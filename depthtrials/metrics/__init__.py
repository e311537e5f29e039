"""Per-image depth metrics."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from depthtrials.common.directions import require_extra
from depthtrials.common.errors import DivergenceError, InputError, some_of
from depthtrials.metrics.edges import EDGE_METRICS, LEAST_VALID
from depthtrials.metrics.formulas import FORMULAS, Errors

__all__ = ["NAMES", "as_scored", "measure", "score"]

NAMES = tuple(FORMULAS)
Maps = Tensor | np.ndarray


def score(
    prediction: Maps,
    target: Maps,
    mask: Maps | None = None,
    *,
    depth_range: tuple[float, float] | None = None,
    extra_metrics: Sequence[str] = (),
) -> pd.DataFrame:
    """A row of metrics per image, indexed by its position in the batch.

    Maps are (B, 1, H, W), (B, H, W) or (H, W), in metres; a prediction of another size is resized
    to the target. With `depth_range`, only truth within it counts, and predictions are clamped to
    it. An image with no valid pixel has no row, and is listed in `attrs["left_out"]`.
    `extra_metrics` are "kld" and "boundary_f1"; the latter is NaN where the truth has no edge.
    """
    extra_metrics = [extra_metrics] if isinstance(extra_metrics, str) else extra_metrics
    require_extra(extra_metrics)
    predicted, truth = _batch(prediction), _batch(target)
    kept = torch.ones_like(truth) if mask is None else _batch(mask)
    if len(predicted) != len(truth) or kept.shape != truth.shape:
        raise InputError(
            f"Prediction {tuple(predicted.shape)}, target {tuple(truth.shape)} and mask "
            f"{tuple(kept.shape)} must hold the same images, and the last two the same pixels."
        )
    valid = kept.to(truth.device).bool() & truth.isfinite() & (truth > 0)
    if depth_range:
        valid &= (truth >= depth_range[0]) & (truth <= depth_range[1])
    has_pixels = valid.flatten(1).any(1).cpu().numpy()
    if extra_metrics and valid.float().mean() < LEAST_VALID:
        raise InputError(f"{some_of(extra_metrics)} needs truth that is at least half valid.")
    predicted, truth = predicted.to(truth.device), truth.where(valid, 0.0)
    values = measure(predicted, truth, NAMES, depth_range)
    table = pd.DataFrame(values.double().cpu().numpy(), columns=NAMES)[has_pixels]
    if len(diverged := table.index[~np.isfinite(table).all(axis=1)]):
        raise DivergenceError(f"The prediction is not finite in image {some_of(diverged)}.")
    for name in extra_metrics:
        scored = as_scored(predicted, truth, depth_range)
        table[name] = [EDGE_METRICS[name](truth[n, 0])(scored[n, 0]) for n in table.index]
    table.attrs["left_out"] = np.flatnonzero(~has_pixels).tolist()
    return table


def measure(
    prediction: Tensor,
    truth: Tensor,
    names: Sequence[str],
    depth_range: tuple[float, float] | None,
) -> Tensor:
    """(B, 1, h, w) against (B, 1, H, W) with 0 in the holes, to (B, metrics)."""
    errors = Errors(as_scored(prediction, truth, depth_range).flatten(1), truth.flatten(1))
    return torch.stack([FORMULAS[name](errors) for name in names], dim=1)


def as_scored(prediction: Tensor, truth: Tensor, depth_range: tuple[float, float] | None) -> Tensor:
    """The prediction at the truth's size, clamped to the range."""
    if prediction.shape != truth.shape:
        prediction = torch.nn.functional.interpolate(prediction, truth.shape[-2:], mode="bilinear")
    if depth_range:
        # Clamping must not turn an infinite prediction into a score.
        prediction = prediction.nan_to_num(math.nan, math.nan, math.nan).clamp(*depth_range)
    return prediction


def _batch(maps: Maps) -> Tensor:
    tensor = maps.detach() if isinstance(maps, Tensor) else torch.from_numpy(np.array(maps))
    if tensor.ndim not in (2, 3, 4) or (tensor.ndim == 4 and tensor.shape[1] != 1):
        raise InputError(f"Expected maps of shape (B, 1, H, W), not {tuple(tensor.shape)}.")
    return tensor.float().reshape(-1, 1, *tensor.shape[-2:])
