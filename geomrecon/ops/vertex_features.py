"""Moves features onto the vertices of meshes, and between neighbouring ones."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from geomrecon._checks import MAX_IMAGE_SIDE, as_count, check_tensor, common_batch, widen_half
from geomrecon._kernels.blend import blend_rows
from geomrecon._kernels.edges import find_edges
from geomrecon._kernels.ragged import owners
from geomrecon._kernels.registry import refuse_tangents
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.meshes import pack, pack_verts


class VertexGraph:
    """Which packed vertices share an edge. Build it once, for as long as the faces stay the same.

    Attributes:
        edges: (2, E) packed vertices, each edge once.
        offsets: (B + 1,). Mesh i owns the vertices from `offsets[i]` to `offsets[i + 1]`.

    Example:
        >>> graph = VertexGraph(Meshes([torch.eye(3)], [torch.tensor([[0, 1, 2]])]))
        >>> graph.sum_neighbours(torch.tensor([[1.0], [10.0], [100.0]]))[:, 0]
        tensor([110., 101.,  11.])
    """

    def __init__(self, meshes: Meshes) -> None:
        verts, faces, self.offsets, face_offsets = pack(meshes)
        self.edges, _ = find_edges(faces, self.offsets, face_offsets)
        ends = self.edges.flatten()
        self._neighbours = self.edges.flip(0).flatten()[ends.int().argsort(stable=True)]
        counts = ends.bincount(minlength=len(verts))
        self._starts = counts.cumsum(0) - counts

    def sum_neighbours(self, features: Tensor) -> Tensor:
        """The sum of (V, C) features over each vertex's neighbours, as in a graph convolution.

        Rows after the last vertex are padding, and have no neighbours.
        """
        check_tensor("features", features, ("V", "C"), "float")
        if (spare := len(features) - len(self._starts)) < 0:
            raise ValueError(f"features must have {len(self._starts)} rows, got {len(features)}")
        starts = pad(self._starts, (0, spare), value=len(self._neighbours))
        return _SymmetricSum.apply(features, self._neighbours, starts)


class _SymmetricSum(torch.autograd.Function):
    """Adjacency is symmetric, so the backward pass is the same gather, and needs no scatter."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, neighbours: Tensor, starts: Tensor) -> Tensor:
        ctx.save_for_backward(neighbours, starts)
        return embedding_bag(neighbours, features.detach().contiguous(), starts, mode="sum")

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return _SymmetricSum.apply(upstream, *ctx.saved_tensors), None, None


def sample_at_vertices(maps: Tensor, meshes: Meshes) -> Tensor:
    """Each vertex's bilinear sample of its mesh's feature map, as (V, C) packed rows.

    It equals PyTorch3D's `vert_align` with `padding_mode="border"` and `align_corners=False`, but
    pads no mesh to the size of the largest.

    Args:
        maps: (B, C, H, W), spanning −1 to 1 in x and y.
        meshes: B meshes, as in `RoIFrame`'s cube. Their z plays no part.

    Example:
        >>> meshes = Meshes([torch.eye(3)], [torch.tensor([[0, 1, 2]])])
        >>> sample_at_vertices(torch.tensor([[[[2.0, 4.0]]]]), meshes)[:, 0]
        tensor([4., 3., 3.])
    """
    check_tensor("maps", maps, ("B", "C", "H", "W"), "float")
    for side in maps.shape[2:]:
        as_count("each side of maps", side, MAX_IMAGE_SIDE, least=0)
    verts, offsets = pack_verts(meshes)
    if common_batch(maps=maps, meshes=meshes) != len(meshes):
        raise ValueError(f"meshes must hold one mesh for each of {len(maps)} maps")
    maps = widen_half(maps)
    height, width = maps.shape[2:]
    x, y, _ = verts.to(maps.dtype).unbind(1)
    (left, right, across), (top, bottom, down) = _between(x, width), _between(y, height)
    first = owners(offsets, len(verts)) % max(len(maps), 1) * height
    rows = [(first + row) * width + column for row in (top, bottom) for column in (left, right)]
    weights = [a * b for a in (1 - down, down) for b in (1 - across, across)]
    refuse_tangents("sample_at_vertices", maps, verts)
    table = maps.movedim(1, 3).flatten(0, 2)
    return blend_rows(table, torch.stack(weights, 1), torch.stack(rows, 1))


def _between(coordinates: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The two cells around each coordinate, and the second one's weight."""
    places = ((coordinates + 1) * (size / 2) - 0.5).clamp(0, size - 1)
    before = places.detach().nan_to_num().long()
    return before, (before + 1).clamp_max(size - 1), places - before
