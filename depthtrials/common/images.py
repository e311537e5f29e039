"""The one resize that training and prediction must share."""

import numpy as np
from PIL import Image

Size = tuple[int, int]  # rows, columns


def resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    """(H, W, 3) uint8 to (rows, columns, 3): the whole frame, antialiased."""
    return np.array(Image.fromarray(image).resize(size[::-1], Image.Resampling.BILINEAR))
