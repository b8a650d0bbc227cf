"""Reverses the winding of the meshes that a map mirrors, so that their faces stay outward."""

from contextlib import suppress
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.affine import constant
from geomrecon.geometry.meshes import from_lists, per_row


def reverse_winding(meshes: Meshes, is_mirrored: Tensor) -> Meshes:
    """Swap the first two corners of each face, in the items where (B or 1,) `is_mirrored` holds.

    Vertices and faces keep their order, and textures their appearance.
    On a GPU, `is_mirrored` is not read back to the host.
    """
    if _is_known_false(is_mirrored) or not len(meshes):
        return meshes
    reversed_meshes = from_lists(
        meshes.verts_list(), _swap_corners(meshes.faces_list(), is_mirrored)
    )
    if meshes.textures is not None:
        reversed_meshes.textures = _reverse_textures(meshes.textures, is_mirrored)
    return reversed_meshes


def _is_known_false(flags: Tensor) -> bool:
    """On the CPU, reading the flags is free, and saves a pass over the faces."""
    if flags.is_cpu and not torch.compiler.is_compiling():
        with suppress(RuntimeError):  # Fake tensors and those of `vmap` have no values to read.
            return not any(flags.tolist())
    return False


def _swap_corners(faces: list[Tensor], is_mirrored: Tensor) -> list[Tensor]:
    """For a list of (F, 3) indices."""
    parts = [part.reshape(-1, 3).long() for part in faces]
    counts = [len(part) for part in parts]
    joined = parts[0] if len(parts) == 1 else torch.cat(parts)
    offsets = constant([0, *accumulate(counts)], joined.device)
    first, second, third = joined.unbind(1)
    swapped = torch.stack([second, first, third], 1)
    return list(swapped.where(per_row(is_mirrored[:, None], offsets, joined), joined).split(counts))


def _reverse_textures(textures: Any, is_mirrored: Tensor) -> Any:
    from pytorch3d.renderer import TexturesAtlas, TexturesUV

    if isinstance(textures, TexturesAtlas):
        # Its two texel axes are the barycentric coordinates of the first two corners.
        atlases = textures.atlas_list()
        pairs = zip(atlases, is_mirrored.expand(len(atlases)), strict=True)
        return TexturesAtlas([atlas.transpose(1, 2).where(flag, atlas) for atlas, flag in pairs])
    if isinstance(textures, TexturesUV):
        maps = textures.maps_list()
        return TexturesUV(
            # The padded maps are shared without a copy, but are resized if their sizes differ.
            textures.maps_padded() if len({image.shape for image in maps}) == 1 else maps,
            _swap_corners(textures.faces_uvs_list(), is_mirrored),
            textures.verts_uvs_list(),
            maps_ids=textures.maps_ids_padded(),
            padding_mode=textures.padding_mode,
            align_corners=textures.align_corners,
            sampling_mode=textures.sampling_mode,
        )
    return textures
