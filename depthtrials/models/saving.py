"""Models as safetensors files, with their architecture in the metadata."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from depthtrials.common.errors import InputError, first_line
from depthtrials.models.network import DepthNetwork
from depthtrials.models.settings import ModelSettings

FORMAT = 1


def save(network: DepthNetwork, path: Path, about: Mapping[str, object], whole: bool) -> None:
    """`about` is kept for the user. Unless `whole`, a frozen encoder is left out."""
    keeps_encoder = whole or network.settings.train_encoder != "none"
    tensors = {
        key: value.detach().cpu().contiguous()
        for key, value in network.state_dict().items()
        if keeps_encoder or not key.startswith("encoder.")
    }
    metadata = {
        "depthtrials_format": str(FORMAT),
        "model": network.settings.model_dump_json(exclude={"pretrained"}),
        "size": json.dumps(network.size),
        "about": json.dumps(about),
    }
    # Not save_file, whose files only their owner may read.
    path.write_bytes(safetensors.torch.save(tensors, metadata))


def load(path: str | os.PathLike[str]) -> DepthNetwork:
    """A saved model, on the CPU. It needs no other file and no network."""
    metadata, tensors = _read(path)
    if not any(key.startswith("encoder.") for key in tensors):
        raise InputError(
            f"{path} is a search trial, saved without its frozen encoder. "
            "Use a final run's file, in the folder above."
        )
    settings = ModelSettings.parse(json.loads(metadata["model"]) | {"pretrained": False})
    rows, columns = json.loads(metadata["size"])
    size = rows, columns
    encoder = settings.build_encoder(size)
    network = DepthNetwork(settings, size, encoder, settings.build_decoder(encoder, size))
    network.load_state_dict(tensors)
    return network.eval()


def restore(network: DepthNetwork, path: Path) -> None:
    """Loads what training changed into a network of the same study."""
    frozen = network.settings.train_encoder == "none"
    prefix, part = ("decoder.", network.decoder) if frozen else ("", network)
    _, tensors = _read(path, prefix)
    part.load_state_dict(tensors)


def _read(
    path: str | os.PathLike[str], prefix: str = ""
) -> tuple[dict[str, str], dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            keys = [key for key in list(file.keys()) if key.startswith(prefix)]
            tensors = {key.removeprefix(prefix): file.get_tensor(key) for key in keys}
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be read as a model ({first_line(error)}).") from None
    if "depthtrials_format" not in metadata:
        raise InputError(f"{path} was not saved by depthtrials. Use a file from a study's models/.")
    if int(metadata["depthtrials_format"]) > FORMAT:
        raise InputError(f"{path} was saved by a newer depthtrials. Upgrade to load it.")
    return metadata, tensors
