"""The optimiser's parameters, and the optimiser and schedule that they give."""

import math
from collections.abc import Iterable

import torch
from pydantic import Field, field_validator

from depthtrials.common.errors import unknown
from depthtrials.common.sections import Section

FINAL_SHARE = 0.01  # of the learning rate, at the end of the cosine
KINDS = ("adam", "adamw", "sgd")


class OptimiserParameters(Section):
    learning_rate: float = Field(1e-3, gt=0)
    optimizer: str = "adam"
    weight_decay: float = Field(0.0, ge=0)

    @field_validator("optimizer")
    @classmethod
    def _must_be_known(cls, kind: str) -> str:
        if kind not in KINDS:
            raise unknown("optimizer", kind, KINDS)
        return kind

    def build(self, weights: Iterable[torch.Tensor], rate: torch.Tensor) -> torch.optim.Optimizer:
        """`rate` is a tensor so that the schedule can change it under a CUDA graph."""
        decay = self.weight_decay
        if self.optimizer == "sgd":
            sgd = torch.optim.SGD(weights, rate, momentum=0.9, weight_decay=decay, fused=True)
            # torch leaves these uninitialised if float16's scaler skips the first step.
            for weight in sgd.param_groups[0]["params"]:
                sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
            return sgd
        adam = torch.optim.AdamW if self.optimizer == "adamw" else torch.optim.Adam
        return adam(
            weights, rate, weight_decay=decay, amsgrad=True, fused=True, capturable=rate.is_cuda
        )

    def rate_at(self, step: int, steps: int) -> float:
        cosine = (1 + math.cos(math.pi * step / steps)) / 2
        return self.learning_rate * (FINAL_SHARE + (1 - FINAL_SHARE) * cosine)
