"""Augmentation of whole batches, on their device.

The random numbers are drawn beforehand and passed in, `DICE` per image and uniform in [0, 1).
A seed thus gives the same augmentation on any device and under any loss.
"""

from collections.abc import Collection
from typing import Literal

import torch
from torch import Tensor

Augmentation = Literal["flip", "jitter", "swap"]

DICE = 5
JITTER = 0.2  # brightness, contrast and saturation each change by up to this share
SWAP_CHANCE = 0.25


def flipped(dice: Tensor, kinds: Collection[Augmentation]) -> Tensor:
    """(B,) bool: which frames are mirrored."""
    return dice[:, 0] < (0.5 if "flip" in kinds else 0)


def mirror(maps: Tensor, which: Tensor) -> Tensor:
    """(B, C, H, W), with the chosen frames mirrored left to right."""
    return torch.where(which.view(-1, 1, 1, 1), maps.flip(-1), maps)


def recolour(images: Tensor, dice: Tensor, kinds: Collection[Augmentation]) -> Tensor:
    """(B, 3, H, W) in [0, 1]."""
    dice = dice[..., None, None, None]
    if "jitter" in kinds:
        brightness, contrast, saturation = (1 + JITTER * (2 * dice[:, 1:4] - 1)).unbind(1)
        images = images * brightness
        images = images.mean((1, 2, 3), keepdim=True).lerp(images, contrast)
        images = images.mean(1, keepdim=True).lerp(images, saturation).clamp(0, 1)
    if "swap" in kinds:
        images = torch.where(dice[:, 4] < SWAP_CHANCE, images.flip(1), images)
    return images
