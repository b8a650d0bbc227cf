"""A furniture model once it is loaded, with what laying out and shading need to know of it."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from geomrecon._kernels.cpu import Array, array, jit
from geomrecon._kernels.raster import find_faces
from geomrecon._pytorch3d import Meshes
from geomrecon.data.furniture import FurnitureModel
from geomrecon.ops import fit_to_cube, voxelize

_PLAN_SIDE = 24


class FurnitureShape:
    """A mesh stretched to fill the cube [−0.5, 0.5]³, and its `size` in metres.

    The stands under televisions have no `model`.
    """

    def __init__(self, mesh: Meshes, model: FurnitureModel | None = None) -> None:
        fitted, pose = fit_to_cube(mesh, stretch=True)
        self.model = model
        self.mesh = fitted
        self.verts: Tensor = fitted.verts_list()[0]
        self.faces: Tensor = fitted.faces_list()[0]
        size = pose.scale[0].tolist()
        unit = model.diagonal / math.hypot(*size) if model and model.diagonal else 1
        self.size = [side * unit for side in size]
        self._offsets = torch.tensor([0, len(self.verts)]), torch.tensor([0, len(self.faces)])
        self._voxels: dict[int, Tensor] = {}

    def voxels(self, resolution: int) -> Tensor:
        if resolution not in self._voxels:
            self._voxels[resolution] = voxelize(self.mesh, resolution)[0].bool()
        return self._voxels[resolution]

    def draw(
        self, to_image: Array, to_camera: Array, size: tuple[int, int], orthographic: bool = False
    ) -> tuple[Array, Array, Array]:
        """Face index, depth and normals. Moving the camera spares moving every vertex."""
        views = torch.from_numpy(to_image[None]), torch.from_numpy(to_camera[None])
        images = find_faces(
            self.verts, self.faces, *self._offsets, *views, *size, orthographic, True
        )
        return images[0].numpy()[0], images[1].numpy()[0], images[2].numpy()[0]

    @cached_property
    def heights(self) -> Array:
        """Its top seen from above, indexed [z, x], from 0 on the floor to 1."""
        return self._relief(across=0, down=2, toward=1)

    @cached_property
    def has_flat_top(self) -> bool:
        middle = slice(_PLAN_SIDE // 3, -_PLAN_SIDE // 3)
        return bool(self.heights[middle, middle].min() > 0.99)

    @cached_property
    def panel(self) -> tuple[float, float]:
        """The range of y over which it is as wide as its box: a television's screen."""
        rows = np.flatnonzero((self._relief(across=0, down=1, toward=2) > 0).mean(1) > 0.8)
        return (
            (rows[0] / _PLAN_SIDE - 0.5, (rows[-1] + 1) / _PLAN_SIDE - 0.5) if len(rows) else (0, 0)
        )

    @cached_property
    def raised(self) -> Array:
        """For each face, whether its connected part is clear of the floor, as a cushion is."""
        return _lowest_of_part(array(self.verts), array(self.faces)) > -0.4

    def _relief(self, across: int, down: int, toward: int) -> Array:
        view = np.zeros((4, 4))
        view[0, across] = view[1, down] = _PLAN_SIDE
        view[2, toward] = -1
        view[:, 3] = _PLAN_SIDE / 2, _PLAN_SIDE / 2, 1.5, 1
        face, depth, _ = self.draw(view, np.eye(4), (_PLAN_SIDE, _PLAN_SIDE), True)
        return np.where(face >= 0, 2 - depth, 0)


@jit
def _lowest_of_part(verts: Array, faces: Array) -> Array:
    """Union-find in which each part's root is its lowest vertex."""
    parent = np.arange(len(verts))

    def root(vertex: int) -> int:
        while parent[vertex] != vertex:
            parent[vertex] = parent[parent[vertex]]
            vertex = parent[vertex]
        return vertex

    for face in range(len(faces)):
        for corner in (1, 2):
            a, b = root(faces[face, 0]), root(faces[face, corner])
            if verts[a, 1] < verts[b, 1]:
                parent[b] = a
            else:
                parent[a] = b
    lowest = np.empty(len(faces), np.float32)
    for face in range(len(faces)):
        lowest[face] = verts[root(faces[face, 0]), 1]
    return lowest
