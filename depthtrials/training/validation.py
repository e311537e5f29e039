"""The one score that judges an epoch."""

import math

import torch
from torch import Tensor

from depthtrials import metrics
from depthtrials.common.images import Size
from depthtrials.metrics.coarse import CoarseRms
from depthtrials.models import DepthNetwork
from depthtrials.training.evaluation import Truth
from depthtrials.training.inputs import Inputs

COEFFICIENTS = 40  # bytes for each predicted pixel
MOST_HELD = 1e9  # bytes


class Validation:
    def __init__(self, truth: Truth, inputs: Inputs, metric: str, size: Size) -> None:
        """`size` is that of the predictions."""
        self.truth, self.inputs, self.metric = truth, inputs, metric
        # Worth it where there is less to read than in the truth itself.
        fits = COEFFICIENTS * math.prod(size) * len(truth.cached) < min(
            truth.depths.nbytes, MOST_HELD
        )
        self.is_coarse = metric == "rms" and fits and not truth.hardware.is_cuda
        self.forms: dict[range, CoarseRms] = {}

    @torch.no_grad()
    def __call__(self, network: DepthNetwork) -> float:
        predict = self.truth.predictor(network, self.inputs)
        if not self.is_coarse:
            return float(self.truth.score(predict, [self.metric])[self.metric].mean())
        scores = [self._rms(*batch) for batch in self.truth.batches(predict)]
        return torch.cat(scores).nanmean().item()  # NaN where no pixel is valid

    def _rms(self, frames: range, predictions: Tensor) -> Tensor:
        truth = self.truth
        if frames not in self.forms:
            maps = (truth.maps(frame)[0, 0] for frame in frames)
            self.forms[frames] = CoarseRms(maps, predictions.shape[-2:])
        scores = self.forms[frames](predictions[:, 0])
        # Clamping comes after enlarging, and is not linear.
        outside = (predictions - predictions.clamp(*truth.depth_range)).abs().amax((1, 2, 3))
        for place in outside.nonzero()[:, 0].tolist():
            pair = predictions[place, None], truth.maps(frames[place])
            scores[place] = metrics.measure(*pair, ["rms"], truth.depth_range).item()
        return scores
