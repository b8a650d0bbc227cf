"""Random colours and patterns. A material blends two colours by a pattern that tiles."""

from colorsys import hsv_to_rgb
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np

from geomrecon._kernels.cpu import Array

TILE = 64
PLAIN, CLOUDS, GRAIN, STRIPES, CHECKS, PLANKS, TILES = range(7)

Colour = tuple[float, float, float]


class Material(NamedTuple):
    first: Colour
    second: Colour
    pattern: int = PLAIN
    period: float = 1  # metres

    def row(self) -> tuple[float, ...]:
        return (*self.first, *self.second, self.pattern, TILE / self.period)


@cache
def patterns() -> Array:
    """(7, TILE + 1, TILE + 1) values from 0 to 1. The last row and column repeat the first."""
    rng = Random(0)
    v, u = np.mgrid[:TILE, :TILE] / TILE

    def waves(most_across: int, most_down: int) -> Array:
        total = np.zeros((TILE, TILE))
        for _ in range(24):
            across, down = rng.randint(-most_across, most_across), rng.randint(1, most_down)
            total += np.sin(2 * np.pi * (across * u + down * v + rng.random()))
        return (total - total.min()) / np.ptp(total)

    grain, board = waves(1, 14), np.floor(v * 8)
    joints = (v * 8 % 1 == 0) | ((u + board * 0.375) % 1 == 0)
    planks = np.where(joints, 1, 0.35 * grain + 0.5 * (board * 0.618 % 1))
    stripes = (u * 4 % 1 < 0.5) * 1.0
    tiles = np.where((u * 2 % 1 == 0) | (v * 2 % 1 == 0), 1, 0.3 * waves(4, 4))
    bank = [0 * u, waves(6, 6), grain, stripes, (stripes + stripes.T) / 2, planks, tiles]
    return np.pad(np.array(bank, np.float32), ((0, 0), (0, 1), (0, 1)), "wrap")


def _material(rng: Random, colour: Colour, kinds: list[int], period: float) -> Material:
    hue, saturation, value = colour
    second = hsv_to_rgb(
        (hue + rng.uniform(-0.03, 0.03)) % 1, saturation, value * rng.uniform(0.6, 0.88)
    )
    return Material(hsv_to_rgb(*colour), second, rng.choice(kinds), period * rng.uniform(0.7, 1.4))


def _wood(rng: Random) -> Colour:
    return rng.uniform(0.04, 0.11), rng.uniform(0.3, 0.7), rng.uniform(0.35, 0.9)


def furniture(rng: Random) -> Material:
    """Wood, paint or cloth."""
    kind = rng.random()
    if kind < 0.35:
        return _material(rng, _wood(rng), [GRAIN], 0.8)
    if kind < 0.55:
        return _material(rng, (rng.random(), rng.uniform(0, 0.1), rng.uniform(0.25, 1)), [PLAIN], 1)
    colour = rng.random(), rng.uniform(0.2, 0.75), rng.uniform(0.4, 0.95)
    return _material(rng, colour, [PLAIN, PLAIN, CLOUDS, CLOUDS, STRIPES, CHECKS], 0.6)


def floor(rng: Random) -> Material:
    if rng.random() < 0.45:
        return _material(rng, _wood(rng), [PLANKS], 1.6)
    colour = rng.random(), rng.uniform(0, 0.35), rng.uniform(0.4, 0.9)
    return _material(rng, colour, [TILES, TILES, CLOUDS, PLAIN], 1.1)


def wall(rng: Random) -> Material:
    colour = rng.random(), rng.uniform(0, 0.25), rng.uniform(0.65, 0.95)
    return _material(rng, colour, [PLAIN, PLAIN, PLAIN, CLOUDS, STRIPES, TILES], 1.3)


def screen(rng: Random) -> Material:
    """Dark glass, or a blurred picture."""
    value = rng.uniform(0.04, 0.14) if rng.random() < 0.7 else rng.uniform(0.4, 0.9)
    first, second = (hsv_to_rgb(rng.random(), rng.uniform(0.2, 0.7), value) for _ in range(2))
    return Material(first, second, CLOUDS, 2)


def casing(rng: Random) -> Material:
    return _material(rng, (rng.random(), rng.uniform(0, 0.1), rng.uniform(0.12, 0.8)), [PLAIN], 1)
