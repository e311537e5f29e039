"""Generated rooms: a box with furniture, ray-cast from a pinhole camera.

Depth can be learned from the picture, as indoors at night: the only lamp is on the camera, so
light fades with distance, the air is hazy, and the tiles have one size in every room.
Axes: x to the right, y up, z forward; the camera stands above the origin.
"""

from functools import partial

import numpy as np
from pydantic import Field

from depthtrials.common.images import Size
from depthtrials.data.sample import Arrays, Frame
from depthtrials.data.source import Source

FIELD_OF_VIEW = np.radians(60)  # across the columns
TILE = 0.5  # metres
HAZE = np.array([0.10, 0.16, 0.45])


class Rooms(Source):
    kind: str = "rooms"
    count: int = Field(ge=1, le=1_000_000)
    seed: int = Field(0, ge=0)

    encoding = "metres"

    def find(self) -> list[Frame]:
        names = {index: f"room_{self.seed}_{index:04}" for index in range(self.count)}
        return [
            Frame(name, name, (), partial(render, self.seed, index), part=name)
            for index, name in names.items()
        ]


def render(seed: int, index: int, size: Size = (96, 128)) -> Arrays:
    random = np.random.default_rng([seed, index])
    # Rooms run from a closet to a hall, so that their mean depth map is a poor guess.
    extent = np.exp(random.uniform(np.log(1.5), np.log(7.5)))
    near = np.array([-extent * random.uniform(0.4, 0.8), 0, -1])
    far = np.array([extent * random.uniform(0.4, 0.8), random.uniform(2.4, 3.2), extent])
    camera = np.array([0, random.uniform(1.1, 1.7), 0])
    rays = _rays(size, yaw=random.uniform(-0.5, 0.5), pitch=random.uniform(-0.05, 0.3))

    exits = np.maximum((near - camera) / rays, (far - camera) / rays)
    depth, axis = exits.min(-1), exits.argmin(-1)
    faces = 2 * axis + (np.take_along_axis(rays, axis[..., None], -1)[..., 0] > 0)
    paint = _paints(random, 6)[faces]
    for colour in _paints(random, random.integers(2, 7)):
        centre = np.array([random.uniform(near[0], far[0]), 0, random.uniform(0.6, 1) * extent])
        half = random.uniform([0.15, 0.4, 0.1], [0.6, 1.9, 0.35])
        sides = (centre - half - camera) / rays, (centre + half - camera) / rays
        entries = np.minimum(*sides)
        entry = entries.max(-1)
        hit = (entry > 0) & (entry < np.maximum(*sides).min(-1)) & (entry < depth)
        depth[hit], axis[hit], paint[hit] = entry[hit], entries.argmax(-1)[hit], colour

    length = np.linalg.norm(rays, axis=-1)
    distance = depth * length
    facing = np.abs(np.take_along_axis(rays, axis[..., None], -1)[..., 0]) / length
    cells = np.floor((camera + depth[..., None] * rays) / TILE)
    np.put_along_axis(cells, axis[..., None], 0, -1)  # tiles run along the surface only
    light = (0.9 + 0.1 * (cells.sum(-1) % 2)) * (0.7 + 0.3 * facing) / (1 + (distance / 5) ** 2)
    clear = np.exp(-distance / 7)[..., None]
    image = paint * light[..., None] * clear + HAZE * (1 - clear)
    image = image.clip(0, 1) ** (1 / 2.2) + random.normal(0, 0.01, image.shape)
    return (image.clip(0, 1) * 255).round().astype(np.uint8), depth


def _rays(size: Size, yaw: float, pitch: float) -> np.ndarray:
    """(H, W, 3), of length 1 along the optical axis: a ray's parameter is then its depth."""
    rows, columns = size
    focal = columns / 2 / np.tan(FIELD_OF_VIEW / 2)
    across = (np.arange(columns) + 0.5 - columns / 2)[None, :, None] / focal
    down = (np.arange(rows) + 0.5 - rows / 2)[:, None, None] / focal
    forward = np.array([np.sin(yaw) * np.cos(pitch), -np.sin(pitch), np.cos(yaw) * np.cos(pitch)])
    right = np.array([np.cos(yaw), 0, -np.sin(yaw)])
    return forward + across * right - down * np.cross(forward, right)


def _paints(random: np.random.Generator, count: int | np.integer) -> np.ndarray:
    return random.uniform(0.7, 1, (count, 1)) * random.uniform([0.9, 0.7, 0.5], 1, (count, 3))
