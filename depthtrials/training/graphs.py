"""A training step replayed as a CUDA graph.

At these batch sizes a GPU finishes each kernel sooner than Python can launch the next.
"""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP = 3  # ordinary steps, in which the optimiser and cuDNN set themselves up


class Graphed:
    """Wraps a step whose tensors keep their shapes, and which never waits for the GPU."""

    def __init__(self, step: Callable[..., None]) -> None:
        self.step = step
        self.calls = 0
        self.graph = torch.cuda.CUDAGraph()
        self.inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> None:
        self.calls += 1
        if self.calls <= WARM_UP:
            self.step(*inputs)
            return
        if not self.inputs:
            self.inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self.graph, stream=torch.cuda.current_stream()):
                self.step(*self.inputs)
        for recorded, tensor in zip(self.inputs, inputs, strict=True):
            recorded.copy_(tensor)
        self.graph.replay()
