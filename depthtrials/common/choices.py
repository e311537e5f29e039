"""Options that the command line must list without importing torch."""

from typing import Literal

Alignment = Literal["none", "median", "scale-shift", "inverse"]
Format = Literal["png", "npy"]
