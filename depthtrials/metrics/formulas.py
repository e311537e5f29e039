"""Each metric's formula, over one image's valid pixels."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

NEAREST = 0.001  # metres; a logarithm needs a prediction above 0


class Errors:
    """What the formulas share, each computed when first needed. Tensors are (B, pixels)."""

    def __init__(self, prediction: Tensor, target: Tensor) -> None:
        self.prediction, self.target = prediction, target
        self.valid = target > 0
        self.count = self.valid.sum(1, dtype=torch.int32)

    def mean(self, values: Tensor) -> Tensor:
        return values.float().where(self.valid, 0.0).sum(1) / self.count

    @cached_property
    def residual(self) -> Tensor:
        return self.prediction - self.target

    @cached_property
    def log_ratio(self) -> Tensor:
        return (self.prediction.clamp(min=NEAREST) / self.target).log()

    @cached_property
    def ratio(self) -> Tensor:
        prediction = self.prediction.clamp(min=NEAREST)
        return (prediction / self.target).maximum(self.target / prediction)

    @cached_property
    def scale(self) -> Tensor:
        return self.mean(self.log_ratio)


FORMULAS: dict[str, Callable[[Errors], Tensor]] = {
    "rel": lambda e: e.mean(e.residual.abs() / e.target),
    "log10": lambda e: e.mean(e.log_ratio.abs()) / math.log(10),
    "rms": lambda e: e.mean(e.residual.square()).sqrt(),
    "delta1": lambda e: e.mean(e.ratio < 1.25),
    "delta2": lambda e: e.mean(e.ratio < 1.25**2),
    "delta3": lambda e: e.mean(e.ratio < 1.25**3),
    "sq_rel": lambda e: e.mean(e.residual.square() / e.target),
    "rms_log": lambda e: e.mean(e.log_ratio.square()).sqrt(),
    "scale": lambda e: e.scale,
    "shape": lambda e: e.mean((e.log_ratio - e.scale[:, None]).square()).sqrt(),
}
