"""Finds the coincident vertices of each mesh in a packed batch.

Vertices are quantized to a small step, and grouped by the cells of four grids that are four steps
wide and offset by one step along the diagonal. A cluster at most one step wide crosses at most one
cell border per axis, so one of the grids holds it whole.
"""

import torch
from torch import Tensor

from geomrecon._kernels.ragged import check_packing
from geomrecon._kernels.registry import bodies, kernel

# The step follows the median size of a sample of faces, so that a detailed object in a large scene
# keeps its detail. It is clamped to a range of fractions of the mesh's extent.
STEP_PER_FACE_SIZE, SAMPLE_COUNT = 1e-3, 15
MIN_STEP, MAX_STEP = 1.25e-7, 5e-6
GRID_COUNT = 4
AXIS_BITS = 21  # Holds 1 / (MIN_STEP * GRID_COUNT).


@kernel
def find_coincident_vertices(
    verts: Tensor, faces: Tensor, vert_offsets: Tensor, face_offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """The (V,) packed index of each vertex's representative, and the faces on those vertices.

    The representative is the first vertex that shares a cell. Unreferenced vertices represent
    themselves, as do all those of a mesh that is not finite, has no extent, or has an out-of-range
    index in `faces`, which is left for the caller to report.
    """
    check_packing(verts, faces, vert_offsets, face_offsets)
    backend = bodies("weld", verts)
    indices, welded = backend.find_coincident_vertices(verts, faces, vert_offsets, face_offsets)
    return indices, welded


@torch.library.register_fake(find_coincident_vertices)
def _(verts: Tensor, faces: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return faces.new_empty(verts.shape[0]), faces.new_empty(faces.shape)
