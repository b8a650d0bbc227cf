"""Strategies for meshes: small solids and sheets, and the flaws that real meshes have."""

from functools import cache

import torch
from hypothesis import strategies as st
from pytorch3d.utils import ico_sphere
from torch import Tensor

from geomrecon._pytorch3d import Meshes
from geomrecon.testing.draws import Count, count_of, distorted, numbers, scattered, sometimes

Faces = list[list[int]]
_TRIANGLE = [[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]]
_SQUARE = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]], [[0, 1, 2], [1, 3, 2]]
_TETRAHEDRON = (
    [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]],
    [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]],
)
_SOUP_VERTICES, _SOUP_FACES = 12, 20


@st.composite
def meshes(
    draw: st.DrawFn,
    *,
    awkward: bool = True,
    allow_empty: bool = True,
    dtype: torch.dtype = torch.float64,
) -> Meshes:
    """One mesh of at most about 100 faces, as a batch of one.

    Without `awkward` it is closed, wound outward and in general position. With it, it may also be
    open, disconnected, non-manifold, flat, tiny or far from the origin; have slivers, unused
    vertices, and faces that are flipped, repeated or without area; or, with
    `allow_empty`, have no faces.

    Example:
        >>> from geomrecon.testing import check_finite
        >>> check_finite(lambda mesh: mesh.verts_list()[0].sum(0), meshes())
    """
    return draw(mesh_batches(1, awkward=awkward, allow_empty=allow_empty, dtype=dtype))


@st.composite
def mesh_batches(
    draw: st.DrawFn,
    batch: Count | None = None,
    *,
    awkward: bool = True,
    allow_empty: bool = True,
    dtype: torch.dtype = torch.float64,
) -> Meshes:
    """A ragged batch of `meshes`, by default one to three.

    An awkward item may have no faces, or no vertices either, unless `allow_empty` is false.

    Example:
        >>> from geomrecon.testing import check_batching
        >>> check_batching(Meshes.num_faces_per_mesh, mesh_batches(allow_empty=False))
    """
    count = count_of(draw, "batch", st.integers(1, 3) if batch is None else batch)
    all_verts, all_faces = [], []
    for _ in range(count):
        verts, faces = _flawed(draw) if awkward else _solid(draw)
        if awkward and allow_empty and draw(st.integers(0, 9)) == 9:
            verts, faces = verts[: draw(st.integers(0, 1))], []
        all_verts.append(verts.to(dtype))
        all_faces.append(torch.tensor(faces, dtype=torch.int64).view(-1, 3))
    return Meshes(all_verts, all_faces)


@cache
def _sphere(level: int) -> tuple[list[list[float]], Faces]:
    with torch.device("cpu"):
        sphere = ico_sphere(level)
    return sphere.verts_packed().tolist(), sphere.faces_packed().tolist()


def _pick(draw: st.DrawFn, *sheets: tuple[list[list[int]], Faces]) -> tuple[Tensor, Faces]:
    shapes: list[tuple[list, Faces]] = [*sheets, _TETRAHEDRON, _sphere(0), _sphere(1)]
    verts, faces = shapes[draw(st.integers(0, len(shapes) - 1))]
    return torch.tensor(verts, dtype=torch.float64).round(decimals=4), list(faces)


def _solid(draw: st.DrawFn) -> tuple[Tensor, Faces]:
    verts, faces = _pick(draw)
    return verts + scattered(draw, *verts.shape) / 10, faces


def _flawed(draw: st.DrawFn) -> tuple[Tensor, Faces]:
    verts, faces = _soup(draw) if sometimes(draw, True) else _pick(draw, _TRIANGLE, _SQUARE)
    if draw(st.booleans()):
        verts = verts + scattered(draw, *verts.shape) / 10
    flaws = "hole", "fin", "sliver", "island", "unused", "flipped", "repeated", "collapsed"
    for flaw in draw(st.lists(st.sampled_from(flaws), max_size=3)):
        row, new = draw(st.integers(0, len(faces) - 1)), len(verts)
        a, b, c = faces[row]
        match flaw:
            case "hole" if len(faces) > 1:
                del faces[row]
            case "fin":
                verts = torch.cat([verts, numbers(draw, True, 1, 3)])
                faces.append([a, b, new])
            case "sliver":
                verts = torch.cat([verts, verts[[a, b]].mean(0, keepdim=True).lerp(verts[c], 1e-4)])
                faces[row : row + 1] = [[a, b, new], [b, c, new], [c, a, new]]
            case "island":
                verts = torch.cat([verts, verts.new_tensor(_TRIANGLE[0]) / 2 + 1.5])
                faces.append([new, new + 1, new + 2])
            case "unused":
                verts = torch.cat([verts, numbers(draw, True, 1, 3)])
            case "flipped":
                faces[row] = [a, c, b]
            case "repeated":
                faces.append([a, b, c])
            case "collapsed":
                faces.append([a, a, b])
    return distorted(draw, True, verts), faces


def _soup(draw: st.DrawFn) -> tuple[Tensor, Faces]:
    count = draw(st.integers(1, _SOUP_VERTICES))
    corners = st.lists(st.integers(0, count - 1), min_size=3, max_size=3)
    return numbers(draw, True, count, 3), draw(st.lists(corners, min_size=1, max_size=_SOUP_FACES))
