"""A run's state after an epoch, from which another process goes on to the very same result."""

import json
import logging
import time
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from depthtrials.common.files import atomically

log = logging.getLogger(__name__)

OVERHEAD = 0.1  # the largest share of the time that saving takes, where epochs are short
LONGEST_UNSAVED = 30  # seconds


@dataclass
class State:
    """All that training changes. An epoch's order and augmentation depend on its number alone."""

    network: nn.Module
    optimiser: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    device: torch.device
    curve: list[float] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    seconds: float = 0.0

    def dump(self) -> bytes:
        random = {"cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(self.device)
        parts = {"now": self.network.state_dict(), "best": self.best_weights, "random": random}
        parts |= {str(n): self.optimiser.state.get(w, {}) for n, w in enumerate(self._weights())}
        tensors = {
            f"{part}/{key}": value.detach().to(
                "cpu", memory_format=torch.contiguous_format, copy=True
            )
            for part, values in parts.items()
            for key, value in values.items()
            if value is not None
        }
        facts = json.dumps([self.curve, self.seconds, self.scaler.state_dict()])
        return safetensors.torch.save(tensors, {"facts": facts})

    def load(self, path: Path) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        with safetensors.safe_open(path, "pt") as file:
            self.curve, self.seconds, scaling = json.loads(file.metadata()["facts"])
            for name in list(file.keys()):
                part, key = name.split("/", 1)
                parts.setdefault(part, {})[key] = file.get_tensor(name).clone()
        self.network.load_state_dict(parts["now"])
        self.best_weights = parts["best"]
        for number, weight in enumerate(self._weights()):
            for key, value in parts.get(str(number), {}).items():
                # Fused optimisers take for granted that a moment is laid out as its weight is.
                like = value if key == "step" else weight
                held = torch.empty_like(like, device=self.device).detach()
                self.optimiser.state[weight][key] = held.copy_(value)
        if scaling:
            self.scaler.load_state_dict(scaling)
        torch.set_rng_state(parts["random"]["cpu"])
        if self.device.type == "cuda" and "cuda" in parts["random"]:
            torch.cuda.set_rng_state(parts["random"]["cuda"], self.device)

    def _weights(self) -> list[Tensor]:
        return self.optimiser.param_groups[0]["params"]


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.due = time.perf_counter() + 0.1  # less work than that is not worth a file

    def restore(self, state: State) -> None:
        if self.path.exists():
            try:
                state.load(self.path)
            except safetensors.SafetensorError:
                log.warning("%s is damaged, so its run starts over.", self.path)
            else:
                log.info("Resuming a run after its epoch %d.", len(state.curve))

    def save_if_due(self, state: State) -> None:
        if (started := time.perf_counter()) >= self.due:
            with atomically(self.path) as scratch:
                scratch.write_bytes(state.dump())
            now = time.perf_counter()
            self.due = now + min((now - started) / OVERHEAD, LONGEST_UNSAVED)
