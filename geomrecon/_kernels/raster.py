"""Which face each pixel's ray meets first.

`views` is (B, 4, 4) float64, from the world to (u·w, v·w, z, 1), where w is z, or 1 for an
orthographic camera. There is one mesh, or one for each view.

Faces are tested in these homogeneous coordinates, so one that crosses the camera plane needs no
cutting. Corners are taken relative to the pixel before any product is formed (as in Woop, Benthin
and Wald's watertight ray test): rounding then keeps every sign or makes it zero, and a zero counts
as inside, so no pixel slips between faces. Of faces at equal depth, the first wins.
"""

from typing import Any

import torch
from torch import Tensor

from geomrecon._kernels.ragged import check_packing
from geomrecon._kernels.raster_gradient import differentiate, remember
from geomrecon._kernels.registry import bodies, kernel

# Pixels added around a face's projected box, to outweigh rounding.
BOX_MARGIN = 1e-6


@kernel
def find_faces(
    verts: Tensor,
    faces: Tensor,
    vert_offsets: Tensor,
    face_offsets: Tensor,
    views: Tensor,
    extrinsics: Tensor,
    height: int,
    width: int,
    orthographic: bool,
    shade: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Face index (B, H, W); and, if `shade`, depth, normals and each face's pixel count.

    An item with a non-finite vertex or view shows no face, and its depth and normals are NaN.
    """
    check_packing(verts, faces, vert_offsets, face_offsets)
    if not (
        views.shape[1:] == extrinsics.shape[1:] == (4, 4)
        and len(views) == len(extrinsics)
        and len(face_offsets) - 1 in (1, len(views))
    ):
        raise ValueError(f"views {views.shape} and extrinsics {extrinsics.shape} fit no meshes")
    inputs = (verts, faces, vert_offsets, face_offsets, views, extrinsics)
    outputs = _outputs(*inputs, height, width, orthographic, shade)
    bodies("raster", verts).find_faces(*inputs, orthographic, shade, *outputs)
    return outputs


@torch.library.register_fake(find_faces)
def _outputs(verts: Tensor, faces: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    _, _, views, _, height, width, _, shade = others
    batch = views.shape[0]
    shaded = batch if shade else 0
    return (
        faces.new_empty(batch, height, width),
        verts.new_empty(shaded, height, width),
        verts.new_empty(shaded, 3, height, width),
        faces.new_empty(faces.shape[0] if shade else 0),
    )


torch.library.register_autograd(find_faces, differentiate, setup_context=remember)
