"""The networks as most people would write them: the baselines, and the tests' oracles."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from depthtrials.models import DepthNetwork, decoders, layers


class Plain(nn.Module):
    """A copy of a network's weights, in the default layout and with no block rewritten."""

    def __init__(self, network: DepthNetwork) -> None:
        super().__init__()
        network = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
        self.encoder, self.decoder = network.encoder, network.decoder
        for layer in self.encoder.modules():
            if type(layer).__module__ == layers.__name__:
                (layer.__class__,) = type(layer).__bases__
            elif type(layer) is nn.SiLU:
                layer.inplace = True  # as timm has it

    def forward(self, images: Tensor) -> Tensor:
        decode = {decoders.UNet: unet, decoders.Fusion: fusion}[type(self.decoder)]
        maps = decode(self.decoder, self.encoder(images))
        return functional.softplus(self.decoder.metres.convolution(maps)) + decoders.NEAREST


def enlarged(maps: Tensor, size: tuple[int, int]) -> Tensor:
    return functional.interpolate(maps, size, mode="bilinear")


def unet(decoder: decoders.UNet, maps: list[Tensor]) -> Tensor:
    current = maps.pop()
    for stage, size in zip(decoder.stages, [*decoder.sizes, decoder.output_size], strict=True):
        current = enlarged(stage(current), size)
        if maps:
            current = torch.cat([current, maps.pop()], dim=1)
    return current


def up_projection(layer: decoders.UpProjection, maps: Tensor) -> Tensor:
    both = functional.conv2d(enlarged(maps, layer.size), layer.both.weight, padding=2)
    deep, short = layer.norm(both).chunk(2, dim=1)
    return (layer.further(deep.relu()) + short).relu()


def fusion(decoder: decoders.Fusion, maps: list[Tensor]) -> Tensor:
    decoded = decoder.decode[0](maps[-1])
    for layer in decoder.decode[1:]:
        decoded = up_projection(layer, decoded)
    fused = decoder.fuse(torch.cat(list(map(up_projection, decoder.stages, maps)), dim=1))
    return decoder.refine(torch.cat([decoded, fused], dim=1))
