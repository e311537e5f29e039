"""What all the runs of a study share on one worker: the encoder, the data and the device."""

import copy
import hashlib
import tempfile
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from depthtrials.common.files import digest
from depthtrials.common.images import Size
from depthtrials.common.progress import Progress
from depthtrials.data import cache
from depthtrials.data.augmentation import Augmentation
from depthtrials.data.cache import Cached
from depthtrials.data.noise import add_noise
from depthtrials.models import DepthNetwork, ModelSettings, OwnNetwork
from depthtrials.training.hardware import Hardware
from depthtrials.training.inputs import VERSION, Features, Images, Inputs
from depthtrials.training.settings import Condition, TrainingSettings


class Bench:
    def __init__(
        self, model: ModelSettings | OwnNetwork, training: TrainingSettings, hardware: Hardware
    ):
        self.model, self.training, self.hardware = model, training, hardware
        with hardware.seeded(0):  # a frozen random encoder is the same in every run
            self.encoder: Any = model.build_encoder(training.size).to(hardware.device)
            self.label_size: Size = model.build_decoder(self.encoder, training.size).output_size
        self.is_frozen = model.train_encoder == "none"
        self.is_own = isinstance(model, OwnNetwork)
        # Nothing but a flip can change the features, so they are computed once.
        self.caches_features = (
            self.is_frozen and self.encoder.joined and set(training.augmentation) <= {"flip"}
        )

    @cached_property
    def weights(self) -> tuple[str, str]:
        """Digests of the encoder's vectors and matrices, and of its kernels and statistics."""
        flat, other = hashlib.sha256(), hashlib.sha256()
        statistics = [each for each in self.encoder.named_buffers() if "running_" in each[0]]
        for name, weight in [*self.encoder.named_parameters(), *statistics]:
            values = weight.detach().cpu().contiguous().numpy().data
            if weight.ndim in (1, 2) and "running_" not in name:
                flat.update(values)
            elif "pos_embed" not in name:  # resampled on loading, with last bits that vary
                other.update(values)
        return flat.hexdigest(), other.hexdigest()

    def fingerprints(self) -> dict[str, str]:
        """Which a changed weights file or hub revision changes."""
        if not self.model.pretrained:
            return {"model.pretrained": "random"}
        return {"model.pretrained": self.weights[0], "model.pretrained's kernels": self.weights[1]}

    def network(self, start: float = 1.0) -> DepthNetwork:
        """Fresh weights, from torch's random state."""
        size = self.training.size
        if self.is_frozen:
            encoder = self.encoder
        elif self.model.pretrained:
            encoder = copy.deepcopy(self.encoder)
        else:
            encoder = self.model.build_encoder(size)
        decoder = self.model.build_decoder(encoder, size, start)
        return DepthNetwork(self.model, size, encoder, decoder).placed(self.hardware.device)

    def features_path(self, cached: Cached, kinds: Collection[Augmentation]) -> Path:
        """Named by all that decides the features, but for the hardware's rounding."""
        encoder = self.model.model_dump(include={"encoder"}), self.weights, self.encoder.shapes
        frames = sorted(cached.identities), self.training.size, "flip" in kinds
        key = digest(cache.VERSION, VERSION, encoder, frames, self.training.precision)
        return cached.folder.with_name(f"features-{key}")

    def inputs(self, cached: Cached, kinds: Collection[Augmentation], progress: Progress) -> Inputs:
        if self.caches_features:
            path = self.features_path(cached, kinds)
            return Features(path, cached, self.encoder, self.hardware, kinds, progress)
        return Images(cached, self.hardware, kinds)

    def labels(self, cached: Cached, condition: Condition, seed: int) -> tuple[Tensor, float]:
        """(N, h, w) as this condition and seed see them, and the share that noise clipped."""
        labels, clipped = cached.labels[: condition.train_size], 0.0
        if condition.noise:
            # Mapped from a nameless file: memory stays flat, and a killed run leaves nothing.
            with tempfile.TemporaryFile(dir=cached.folder.parent) as file:
                file.write(labels.data)  # a full disk is an error here, but a crash once mapped
                file.flush()
                noisy = np.memmap(file, np.float32, "r+", shape=labels.shape).view(np.ndarray)
            clipped = add_noise(labels, condition.noise, seed, out=noisy)
            labels = noisy
        return self.hardware.hold(labels), clipped
