"""Depth networks: timm encoders, decoders, saving and prediction."""

from depthtrials.models.network import DepthNetwork
from depthtrials.models.own import OwnNetwork
from depthtrials.models.saving import load, save
from depthtrials.models.settings import ModelSettings

__all__ = ["DepthNetwork", "ModelSettings", "OwnNetwork", "load", "save"]
