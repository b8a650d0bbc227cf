"""The register of cases, their three sizes, and the real meshes that they share."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from pytorch3d.structures import Meshes

from geomrecon import Camera
from geomrecon.testing.values import tensors_of
from tests.furniture import in_cube, models

CASES = {}


class Size(int):
    """0 for a tiny input, 1 for a usual one, and 2 for ten times that."""

    def __call__(self, tiny, usual, large=None):
        return (tiny, usual, large or 10 * usual)[self]

    def side(self, tiny, usual, axes=2):
        return self(tiny, usual, round(usual * 10 ** (1 / axes)))


def close(ours, theirs, share=5e-3):
    """By norm: where two points are equally near, either may take the gradient."""
    for one, other in zip(*(tensors_of(each).values() for each in (ours, theirs)), strict=True):
        one, other = one.detach().double().flatten(), other.detach().double().flatten()
        assert (one - other).norm() <= share * other.norm() + 1e-6, (one, other)


class Race(NamedTuple):
    ours: Callable
    others: dict[str, Callable] | None = None
    check: Callable = close


def case(label, usual, covers=()):
    """Register a function from a `Size` to a `Race`. The label starts with the public name."""

    def register(build):
        CASES[label] = build, usual, {label.split(",")[0].split(".")[0], *covers}
        return build

    return register


def with_gradient(function, first, *others):
    """Forward, and backward to the first input."""
    first = first.detach().requires_grad_()

    def run():
        value = function(first, *others)
        return value, torch.autograd.grad(value, first, torch.ones_like(value))[0]

    return run


def race_gradients(ours, others, *inputs):
    rivals = {name: with_gradient(other, *inputs) for name, other in others.items()}
    return Race(with_gradient(ours, *inputs), rivals)


@cache
def _collection():
    """Every seventh Sweet Home 3D model, of any kind, within the voxel cube."""
    found = [in_cube(model) for model in models()[::7]]
    return [(mesh.verts_list()[0], mesh.faces_list()[0]) for mesh in found]


def real_parts(faces, count=1):
    """The (verts, faces) of the models that come nearest to so many faces."""
    return sorted(_collection(), key=lambda part: abs(np.log(len(part[1]) / faces)))[:count]


def real_mesh(size):
    return real_parts(size(50, 5000))[0]


def real_batch(size):
    return real_parts(50) if size == 0 else real_parts(5000, 8) * size(1, 1)


def fresh(parts):
    """A new `Meshes`, so that no call lives on what an earlier one cached in it."""
    return Meshes([verts for verts, _ in parts], [faces for _, faces in parts])


def view(side):
    return Camera.from_fov(35, (side, side)).look_at(eye=(1.3, 1.0, 2.0))
