"""Scoring predictions against a cached data set."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import pandas as pd
import torch
from torch import Tensor

from depthtrials import metrics
from depthtrials.common.errors import DivergenceError
from depthtrials.data.cache import Cached
from depthtrials.models import DepthNetwork
from depthtrials.training.hardware import Hardware
from depthtrials.training.inputs import Inputs

BATCH = 16
Predict = Callable[[Tensor], Tensor]  # frame numbers, to (B, 1, h, w)


class Truth:
    """A validation or test set's depth. Frames with no valid pixel are left out."""

    def __init__(self, cached: Cached, depth_range: tuple[float, float], hardware: Hardware):
        self.cached, self.depth_range, self.hardware = cached, depth_range, hardware
        self.depths = hardware.hold(cached.depths)

    def pairs(self, predict: Predict) -> Iterator[tuple[Tensor, Tensor]]:
        """Prediction and truth for all frames in order, in batches of one shape."""
        records, offsets, device = self.cached.records, self.cached.offsets, self.hardware.device
        # A GPU wants few large operations; on a CPU, one map at a time stays in the cache.
        together = BATCH if self.hardware.is_cuda else 1
        finite = []
        for first in range(0, len(records), BATCH):
            frames = range(first, min(first + BATCH, len(records)))
            predictions = predict(torch.arange(frames.start, frames.stop, device=device))
            finite.append(predictions.isfinite().all())
            for (_, shape), alike in itertools.groupby(
                frames, lambda frame: (frame // together, tuple(records[frame].shape))
            ):
                numbers = list(alike)
                start, stop = numbers[0], numbers[-1] + 1
                truth = self.depths[offsets[start] : offsets[stop]].to(device).view(-1, 1, *shape)
                yield predictions[start - first : stop - first], truth
        if not torch.stack(finite).all():
            raise DivergenceError("a prediction is not finite")

    @torch.no_grad()
    def score(self, predict: Predict, names: Sequence[str] = metrics.NAMES) -> pd.DataFrame:
        """A row per image."""
        rows = [metrics.measure(*pair, names, self.depth_range) for pair in self.pairs(predict)]
        table = pd.DataFrame(torch.cat(rows).double().cpu().numpy(), columns=list(names))
        return table[[record.valid > 0 for record in self.cached.records]]

    def predictor(self, network: DepthNetwork, inputs: Inputs) -> Predict:
        def predict(frames: Tensor) -> Tensor:
            with self.hardware.autocast():
                return inputs.predict(network, inputs.fetch(frames))

        network.eval()
        return predict

    def score_map(self, depth: Tensor) -> pd.DataFrame:
        """The scores of predicting one (h, w) map whatever the picture."""
        depth = depth.to(self.hardware.device)
        return self.score(lambda frames: depth.expand(len(frames), 1, -1, -1))
