"""Vertices and faces that add no area to a mesh."""

import torch

_FAR = [[30.0, 1, 2], [30.1, 1.3, 2.7], [30.3, 1.9, 4.1]]  # collinear
_NON_FINITE = [[torch.nan, 0, 0], [0, torch.inf, 0], [0, 0, -torch.inf]]
_VERTS_AND_FACES = {
    "unreferenced": (_FAR, []),
    "non_finite": (_NON_FINITE, []),
    "point_face": (_FAR, [[0, 0, 0]]),
    "segment_face": (_FAR, [[3, 3, 1]]),
    "collinear_face": (_FAR, [[0, 1, 2]]),
}
STRAY_KINDS = list(_VERTS_AND_FACES)


def add_stray_geometry(mesh, kind):
    """Prepend three vertices, and any faces of `kind`, to (verts, faces)."""
    verts, faces = mesh
    stray_verts, stray_faces = _VERTS_AND_FACES[kind]
    return (
        torch.cat([verts.new_tensor(stray_verts), verts]),
        torch.cat([faces.new_tensor(stray_faces).view(-1, 3), faces + 3]),
    )
