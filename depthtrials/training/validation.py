"""The one score that judges an epoch."""

import math

import torch
from torch import Tensor

from depthtrials import metrics
from depthtrials.common.images import Size
from depthtrials.metrics.coarse import CoarseRms
from depthtrials.models import DepthNetwork
from depthtrials.training.evaluation import Predict, Truth
from depthtrials.training.inputs import Inputs

COARSE = 12  # true pixels to a predicted one, from which the coefficients are smaller than the truth


class Validation:
    def __init__(self, truth: Truth, inputs: Inputs, metric: str, size: Size) -> None:
        """`size` is that of the predictions."""
        self.truth, self.inputs, self.metric = truth, inputs, metric
        frames, self.coarse = range(len(truth.cached)), None
        is_coarse = len(truth.depths) >= COARSE * math.prod(size) * len(frames)
        if metric == "rms" and is_coarse and not truth.hardware.is_cuda:
            self.coarse = CoarseRms((truth.maps(frame)[0, 0] for frame in frames), size)

    @torch.no_grad()
    def __call__(self, network: DepthNetwork) -> float:
        predict = self.truth.predictor(network, self.inputs)
        if self.coarse is None:
            return float(self.truth.score(predict, [self.metric])[self.metric].mean())
        return self._rms(predict, self.coarse).nanmean().item()  # NaN where no pixel is valid

    def _rms(self, predict: Predict, coarse: CoarseRms) -> Tensor:
        truth, scores = self.truth, []
        for frames, predictions in truth.batches(predict):
            scores.append(coarse(predictions[:, 0], slice(frames.start, frames.stop)))
            # Clamping comes after enlarging, and is not linear.
            clamped = (predictions != predictions.clamp(*truth.depth_range)).flatten(1).any(1)
            for place in clamped.nonzero()[:, 0].tolist():
                maps = predictions[place, None], truth.maps(frames[place])
                scores[-1][place] = metrics.measure(*maps, ["rms"], truth.depth_range).item()
        return torch.cat(scores)
