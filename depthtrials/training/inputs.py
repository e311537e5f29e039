"""What a network is fed: cached images, or a frozen encoder's cached features."""

import math
import shutil
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from depthtrials.common.errors import InputError
from depthtrials.common.files import build_once
from depthtrials.common.progress import Progress
from depthtrials.data import augmentation
from depthtrials.data.augmentation import Augmentation
from depthtrials.data.cache import Cached
from depthtrials.models import DepthNetwork
from depthtrials.models.encoders import Encoder
from depthtrials.models.network import from_bytes
from depthtrials.training.hardware import Hardware

BATCH = 8  # frames that pass the encoder together


class Images:
    def __init__(self, cached: Cached, hardware: Hardware, kinds: Collection[Augmentation] = ()):
        self.images, self.kinds = hardware.hold(cached.images), kinds

    def fetch(self, frames: Tensor, dice: Tensor | None = None) -> Tensor:
        return take(self.images, frames)

    def predict(self, network: DepthNetwork, batch: Tensor, dice: Tensor | None = None) -> Tensor:
        images = from_bytes(batch)
        if dice is not None:
            images = augmentation.move(images, dice, self.kinds, network.size)
            images = augmentation.recolour(images, dice, self.kinds)
        return network(images.contiguous(memory_format=torch.channels_last))


class Features:
    """The encoder's output for each frame and, for training, for its mirror image."""

    def __init__(
        self,
        path: Path,
        cached: Cached,
        encoder: Encoder,
        hardware: Hardware,
        kinds: Collection[Augmentation],
        progress: Progress,
    ) -> None:
        self.kinds, self.dtype = kinds, hardware.dtype
        self.views = 2 if "flip" in kinds else 1
        channels, rows, columns = encoder.shapes[0]
        shape = (len(cached) * self.views, rows, columns, channels)
        if not path.exists() and 2 * math.prod(shape) > shutil.disk_usage(path.parent).free:
            raise InputError(
                f"The features need {2 * math.prod(shape) / 1e9:.1f} GB, more than is free in "
                f"{path.parent}. Make room, name another --out, or lower train_size."
            )
        build_once(path, lambda file: self._compute(file, cached, encoder, hardware, progress))
        # NumPy has no bfloat16, so the bits travel as int16.
        stored = np.memmap(path, np.int16, "c", shape=shape)
        self.features = hardware.hold(stored).view(torch.bfloat16)

    @torch.no_grad()
    def _compute(
        self, path: Path, cached: Cached, encoder: Encoder, hardware: Hardware, progress: Progress
    ) -> None:
        with path.open("wb") as file, hardware.autocast():
            for first in range(0, len(cached), BATCH):
                count = min(BATCH, len(cached) - first)
                # Always a whole batch: its size picks the kernels, and so the last bits.
                frames = cached.images[first + np.arange(BATCH) % count]
                images = from_bytes(torch.from_numpy(frames).to(hardware.device))
                views = [encoder(view)[0] for view in (images, images.flip(-1))[: self.views]]
                features = torch.stack(views, dim=1)[:count].permute(0, 1, 3, 4, 2).bfloat16()
                file.write(features.contiguous().view(torch.int16).cpu().numpy().data)
                progress("Encoding", first + count, len(cached))

    def fetch(self, frames: Tensor, dice: Tensor | None = None) -> Tensor:
        mirrored = 0 if dice is None else augmentation.flipped(dice, self.kinds)
        return take(self.features, frames * self.views + mirrored)

    def predict(self, network: DepthNetwork, batch: Tensor, dice: Tensor | None = None) -> Tensor:
        return network.decoder([batch.permute(0, 3, 1, 2).to(self.dtype)])


Inputs = Images | Features


def take(store: Tensor, rows: Tensor) -> Tensor:
    """Rows of a store that may lie on the host, on the device of `rows`."""
    return store.index_select(0, rows.to(store.device)).to(rows.device)
