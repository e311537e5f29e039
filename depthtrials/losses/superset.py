"""Superset losses (Lienen et al., ACML 2021): a reading y stands for the interval y ± ε."""

import torch
from torch import Tensor

from depthtrials.common.errors import InputError
from depthtrials.common.spaces import Range, Space
from depthtrials.losses.base import Loss, parameter, register


class Superset(Loss):
    epsilon: float = parameter(0.1, Range(low=0.01, high=2.5, log=True), at_least=0)
    growth: float = parameter(0.0, at_least=0)

    def excess(self, residual: Tensor, target: Tensor) -> Tensor:
        """e: how far the prediction lies outside the interval of half-width ε + growth · y²."""
        half_width = self.epsilon + self.growth * target.square()
        return (residual.abs() - half_width).relu()


@register("osl_l1")
class OptimisticL1(Superset):
    """e"""

    def per_pixel(self, residual: Tensor, target: Tensor) -> Tensor:
        return self.excess(residual, target)


@register("osl_l2")
class OptimisticL2(Superset):
    """e²"""

    def per_pixel(self, residual: Tensor, target: Tensor) -> Tensor:
        return self.excess(residual, target).square()


@register("fosl_l1")
class FuzzyL1(Superset):
    """e² / 2w up to w, then e − w/2, with w = δ − ε: the paper's eq. 8."""

    delta: float = parameter(0.6, at_least=0)
    # The search draws w rather than δ, so that every draw has δ ≥ ε.
    width: float = parameter(0.5, Range(low=0.01, high=2, log=True), at_least=0)

    def __init__(self, **values: object) -> None:
        super().__init__(**values)
        if "width" not in values:
            self.width = self.delta - self.epsilon
        elif "delta" in values:
            raise InputError("Give delta or width, not both.")
        else:
            self.delta = self.epsilon + self.width
        if self.width < 0:
            raise InputError(
                f"delta ({self.delta:g}) is below epsilon ({self.epsilon:g}). "
                "Raise delta, lower epsilon, or give width instead."
            )

    @classmethod
    def search_space(cls, given: Space) -> Space:
        space = super().search_space(given)
        if "delta" in given and "width" not in given:
            del space["width"]
        return space

    def per_pixel(self, residual: Tensor, target: Tensor) -> Tensor:
        excess = self.excess(residual, target)
        return torch.nn.functional.smooth_l1_loss(
            excess, torch.zeros_like(excess), reduction="none", beta=self.width
        )
