"""The random search's draws, paired across losses."""

import math
import zlib

import numpy as np

from depthtrials.common.spaces import Choice, Range, Space, Value


def draw(space: Space, seed: int, slot: int) -> dict[str, Value]:
    """A draw depends on its parameter's name, not on the loss or on the number of trials."""
    return {name: _value(name, choice, seed, slot) for name, choice in space.items()}


def _value(name: str, choice: Choice, seed: int, slot: int) -> Value:
    stream = [seed, zlib.crc32(name.encode())]
    if isinstance(choice, list):
        # Shuffled rounds: every choice is tried before any is tried again.
        round_number, position = divmod(slot, len(choice))
        order = np.random.default_rng([*stream, round_number]).permutation(len(choice))
        return choice[order[position]]
    if not isinstance(choice, Range):
        return choice
    share = np.random.default_rng([*stream, slot]).random()
    if choice.log:
        return choice.low * math.pow(choice.high / choice.low, share)
    return choice.low + (choice.high - choice.low) * share
