"""The device that trains, and how to use it well."""

import gc
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils import deterministic

from depthtrials.common.errors import InputError, UnfinishedError, first_line
from depthtrials.training.memory import reusing_memory
from depthtrials.training.settings import Precision


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, name: str | None = None, precision: Precision = "auto") -> Self:
        device = _device(name or visible_devices()[0])
        return cls(device, _fastest(device) if precision == "auto" else getattr(torch, precision))

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def __str__(self) -> str:
        threads = torch.get_num_threads()
        cpu = f"{platform.machine()} CPU with {threads} thread{'s' * (threads > 1)}"
        name = torch.cuda.get_device_name(self.device) if self.is_cuda else cpu
        return f"{name}, in {str(self.dtype).removeprefix('torch.')}"

    def autocast(self) -> AbstractContextManager[object]:
        mixed = self.dtype != torch.float32
        # Autocast's cache of cast weights must not outlive a CUDA graph's capture.
        return torch.autocast(self.device.type, self.dtype, enabled=mixed, cache_enabled=False)

    def hold(self, array: np.ndarray) -> Tensor:
        """On the GPU if it fits in a third of the free memory; else left where it is mapped."""
        tensor = torch.from_numpy(array)
        if self.is_cuda and array.nbytes < torch.cuda.mem_get_info(self.device)[0] / 3:
            return tensor.to(self.device)
        return tensor

    def recover(self) -> None:
        """Frees a GPU's unused memory. After some CUDA errors, only a new process can use it."""
        if self.is_cuda:
            gc.collect()
            try:
                torch.cuda.synchronize(self.device)
                torch.cuda.empty_cache()
            except RuntimeError as error:
                raise UnfinishedError(f"{self.device} has failed: {first_line(error)}") from None

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seeds torch, and gives the caller's random state back afterwards."""
        with torch.random.fork_rng(devices=[self.device] if self.is_cuda else []):
            torch.manual_seed(seed)
            yield

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """On a GPU: repeatable kernels, and a stream on which graphs can be captured."""
        if not self.is_cuda:
            with reusing_memory():
                yield
            return
        torch.cuda.synchronize(self.device)
        with torch.cuda.device(self.device), torch.cuda.stream(_stream(self.device)), _repeatable():
            yield
        torch.cuda.synchronize(self.device)


def visible_devices() -> list[str]:
    """Every GPU, or else the CPU."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [f"cuda:{index}" for index in range(count)] or ["cpu"]


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _repeatable() -> Iterator[None]:
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    fills = deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(True, warn_only=True)
    deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
        deterministic.fill_uninitialized_memory = fills  # type: ignore[attr-defined]


def _device(name: str) -> torch.device:
    usable = list(dict.fromkeys(["cpu", *visible_devices()]))
    if (name := "cuda:0" if name == "cuda" else name) not in usable:
        raise InputError(f"This machine has no device {name}. Choose from {', '.join(usable)}.")
    return torch.device(name)


def _fastest(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return {6: torch.float32, 7: torch.float16}.get(max(generation, 6), torch.bfloat16)
    # Without these instructions bfloat16 is emulated, and slower than float32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
