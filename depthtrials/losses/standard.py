"""The losses that depth networks are usually trained with."""

from typing import TypeVar

from torch import Tensor

from depthtrials.common.spaces import Range
from depthtrials.losses.base import Loss, masked_mean, parameter, register

Depth = TypeVar("Depth", float, Tensor)


@register("l2")
class L2(Loss):
    """r²"""

    def per_pixel(self, residual: Tensor, target: Tensor) -> Tensor:
        return residual.square()


@register("l1")
class L1(Loss):
    """|r|"""

    def per_pixel(self, residual: Tensor, target: Tensor) -> Tensor:
        return residual.abs()


@register("scaled_si")
class ScaledScaleInvariant(Loss):
    """α √(var g + (1 − λ) mean(g)²) per image, with g = ln p − ln y (Eigen et al., 2014)."""

    lam: float = parameter(0.85, Range(low=0.1, high=0.9), at_least=0, at_most=1)
    alpha: float = parameter(10.0, Range(low=0.1, high=25), above=0)

    def per_image(self, prediction: Tensor, target: Tensor, valid: Tensor) -> Tensor:
        log_ratio = prediction.log() - target.log()
        mean = masked_mean(log_ratio, valid)
        variance = masked_mean((log_ratio - mean.view(-1, 1, 1, 1)).square(), valid)
        # The root's slope is infinite at 0.
        return self.alpha * (variance + (1 - self.lam) * mean.square()).clamp(min=1e-20).sqrt()


@register("weighted_l2")
class WeightedL2(Loss):
    """r² σ(2)² / σ(y)², with the Kinect's noise σ (Nguyen et al., 2012): weight 1 at 2 m."""

    def per_pixel(self, residual: Tensor, target: Tensor) -> Tensor:
        return (residual * self.sigma(2.0) / self.sigma(target)).square()

    @staticmethod
    def sigma(depth: Depth) -> Depth:
        return 0.0012 + 0.0019 * (depth - 0.4) ** 2


@register("log_l1")
class LogL1(Loss):
    """|ln p − ln y|"""

    def per_image(self, prediction: Tensor, target: Tensor, valid: Tensor) -> Tensor:
        return masked_mean((prediction.log() - target.log()).abs(), valid)


@register("hu_depth")
class HuDepth(Loss):
    """ln(|r| + 0.5) (Hu et al., 2019). It is negative for errors under half a metre."""

    def per_pixel(self, residual: Tensor, target: Tensor) -> Tensor:
        return (residual.abs() + 0.5).log()
