"""Terms that look at neighbouring pixels, most of them compared by Nazir and Coltuc.

A difference or window counts only where all its pixels are valid and inside the image.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from depthtrials.losses.base import Loss, masked_mean, parameter, register

AXES = (-1, -2)  # x, y
SMOOTHING, SLOPE = (1, 2, 1), (-1, 0, 1)
BELL = [math.exp(-(offset**2) / (2 * 1.5**2)) for offset in range(-5, 6)]
GAUSSIAN = [weight / sum(BELL) for weight in BELL]


def shifted(maps: Tensor, axis: int, offset: int, span: int) -> Tensor:
    """For each run of `span` + 1 pixels along the axis, its pixel at `offset`."""
    size = maps.shape[axis]
    return maps.narrow(axis, min(offset, size), max(0, size - span))


def difference(maps: Tensor, axis: int) -> Tensor:
    return shifted(maps, axis, 1, 1) - shifted(maps, axis, 0, 1)


def mean_of_pairs(values: Tensor, valid: Tensor, axis: int) -> Tensor:
    return masked_mean(values, shifted(valid, axis, 1, 1) & shifted(valid, axis, 0, 1))


def filtered(maps: Tensor, across: Sequence[float], down: Sequence[float]) -> Tensor:
    # Not conv2d, which on a GPU rounds to TF32: too coarse for small differences of large depths.
    for axis, taps in zip(AXES, (across, down), strict=True):
        total = shifted(maps, axis, 0, len(taps) - 1) * taps[0]
        for offset, tap in enumerate(taps[1:], start=1):
            total = total.add(shifted(maps, axis, offset, len(taps) - 1), alpha=tap)
        maps = total
    return maps


def sobel(maps: Tensor) -> tuple[Tensor, Tensor]:
    return filtered(maps, SLOPE, SMOOTHING), filtered(maps, SMOOTHING, SLOPE)


def mean_of_windows(values: Tensor, valid: Tensor, side: int) -> Tensor:
    return masked_mean(values, filtered(valid.float(), [1] * side, [1] * side) == side**2)


@register("hu_gradient")
class HuGradient(Loss):
    """ln(|∇x r| + 0.5) + ln(|∇y r| + 0.5), with Sobel filters (Hu et al., 2019)."""

    def per_image(self, prediction: Tensor, target: Tensor, valid: Tensor) -> Tensor:
        x, y = sobel(prediction - target)
        return mean_of_windows((x.abs() + 0.5).log() + (y.abs() + 0.5).log(), valid, 3)


@register("normal")
class Normal(Loss):
    """1 − the cosine between (−∇x, −∇y, 1) of p and of y, with Sobel filters (Hu et al., 2019)."""

    def per_image(self, prediction: Tensor, target: Tensor, valid: Tensor) -> Tensor:
        (px, py), (tx, ty) = sobel(prediction), sobel(target)
        lengths = (px**2 + py**2 + 1).sqrt() * (tx**2 + ty**2 + 1).sqrt()
        return mean_of_windows(1 - (px * tx + py * ty + 1) / lengths, valid, 3)


@register("eigen_gradient")
class EigenGradient(Loss):
    """(∇x r)² + (∇y r)² (Eigen and Fergus, 2015)."""

    def per_image(self, prediction: Tensor, target: Tensor, valid: Tensor) -> Tensor:
        x, y = (mean_of_pairs(difference(prediction - target, a) ** 2, valid, a) for a in AXES)
        return x + y


@register("ummenhofer_gradient")
class UmmenhoferGradient(Loss):
    """‖g(p) − g(y)‖ over spacings 1, 2, 4, ..., with g = (b − a) / (|b| + |a|) along x and y."""

    scales: int = parameter(1, at_least=1, at_most=12, whole=True)

    def per_image(self, prediction: Tensor, target: Tensor, valid: Tensor) -> Tensor:
        total = prediction.new_zeros(len(prediction))
        for step in (2**scale for scale in range(self.scales)):
            gap = self.gradient(prediction, step) - self.gradient(target, step)
            here, right, below = self.corner(valid, step)
            total = total + masked_mean(torch.linalg.vector_norm(gap, dim=-1), here & right & below)
        return total

    def gradient(self, depth: Tensor, step: int) -> Tensor:
        here, *others = self.corner(depth, step)
        return torch.stack([(b - here) / (b.abs() + here.abs() + 1e-12) for b in others], dim=-1)

    @staticmethod
    def corner(maps: Tensor, step: int) -> list[Tensor]:
        offsets = [(0, 0), (step, 0), (0, step)]
        return [shifted(shifted(maps, -1, x, step), -2, y, step) for x, y in offsets]


@register("xian_gradient")
class XianGradient(Loss):
    """|∇x r| + |∇y r|, summed over successive halvings (Xian et al., 2020)."""

    scales: int = parameter(1, at_least=1, at_most=12, whole=True)

    def per_image(self, prediction: Tensor, target: Tensor, valid: Tensor) -> Tensor:
        total, residual = prediction.new_zeros(len(prediction)), prediction - target
        for _ in range(self.scales):
            for axis in AXES:
                total = total + mean_of_pairs(difference(residual, axis).abs(), valid, axis)
            residual, valid = residual[..., ::2, ::2], valid[..., ::2, ::2]
        return total


@register("godard_smoothness")
class GodardSmoothness(Loss):
    """|∇x p| exp(−|∇x y|) + |∇y p| exp(−|∇y y|): Godard et al.'s, guided by true depth."""

    def per_image(self, prediction: Tensor, target: Tensor, valid: Tensor) -> Tensor:
        def along(axis: int) -> Tensor:
            guide = (-difference(target, axis).abs()).exp()
            return mean_of_pairs(difference(prediction, axis).abs() * guide, valid, axis)

        return along(-1) + along(-2)


@register("ssim")
class Dissimilarity(Loss):
    """(1 − SSIM) / 2 (Wang et al., 2004): an 11×11 Gaussian window, and a range of 10 m."""

    def per_image(self, prediction: Tensor, target: Tensor, valid: Tensor) -> Tensor:
        c1, c2 = (0.01 * 10) ** 2, (0.03 * 10) ** 2
        moments = [prediction, target, prediction**2 + target**2, prediction * target]
        p, y, squares, product = (filtered(each, GAUSSIAN, GAUSSIAN) for each in moments)
        luminance = (2 * p * y + c1) / (p**2 + y**2 + c1)
        variances = (squares - p**2 - y**2).clamp(min=0)
        similarity = luminance * (2 * (product - p * y) + c2) / (variances + c2)
        return mean_of_windows((1 - similarity) / 2, valid, len(GAUSSIAN))
