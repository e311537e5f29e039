"""Bilinear resizing, also as products with two small matrices."""

from functools import cache

import torch
from torch import Tensor, nn

from depthtrials.common.images import Size


def resized(maps: Tensor, size: Size | torch.Size) -> Tensor:
    if maps.shape[-2:] == size:
        return maps
    if maps.is_cuda and maps.requires_grad:
        # torch's own repeatable gradient of this makes a whole training step three times as slow.
        return by_matrices(maps, size)
    return nn.functional.interpolate(maps, tuple(size), mode="bilinear")


def by_matrices(maps: Tensor, size: Size | torch.Size) -> Tensor:
    rows, columns = maps.shape[-2:]
    wide = _spreading(columns, size[1], 1, maps.device) @ maps.permute(0, 2, 3, 1)
    return _heightened(wide.flatten(2), rows, size, 1)


def convolved_after_resizing(maps: Tensor, weight: Tensor, size: Size) -> Tensor:
    """conv2d(resized(maps, size), weight), padded to `size`.

    Both steps are linear, so the channels can be mixed first, while the maps are still small.
    """
    outputs, inputs, kernel, _ = weight.shape
    batch, _, rows, columns = maps.shape
    taps = weight.permute(2, 1, 3, 0).reshape(kernel, inputs, kernel * outputs)
    pixels = maps.permute(0, 2, 3, 1).reshape(-1, inputs)
    # (kernel row, B, row, column × kernel column, output)
    mixed = (pixels @ taps).view(kernel, batch, rows, columns * kernel, outputs)
    wide = _spreading(columns, size[1], kernel, maps.device) @ mixed
    stacked = wide.permute(1, 2, 0, 3, 4).reshape(batch, rows * kernel, -1)
    return _heightened(stacked, rows, size, kernel)


def _heightened(wide: Tensor, rows: int, size: Size | torch.Size, kernel: int) -> Tensor:
    tall = _spreading(rows, size[0], kernel, wide.device) @ wide
    return tall.reshape(len(wide), *size, -1).permute(0, 3, 1, 2)


@cache
@torch.inference_mode(False)
def _spreading(before: int, after: int, kernel: int, device: torch.device) -> Tensor:
    """(after, before × kernel): how much each pixel, under each tap, adds to each output."""
    with torch.autocast("cpu", enabled=False):
        weights = nn.functional.interpolate(torch.eye(before)[None], after, mode="linear")[0]
    shifted = nn.functional.pad(weights, [kernel // 2] * 2).unfold(1, kernel, 1)
    return shifted.permute(1, 0, 2).reshape(after, -1).to(device)
