"""Converts the textures of a PyTorch3D `Meshes` to the attributes and materials of a `Surface`."""

import io
import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from geomrecon._kernels.cpu import Array
from geomrecon.io.surfaces import COLOR, FACE_COLOR, UV, Attribute, Material, Surface, Texture

_COLOR_CHANNEL_COUNTS = (1, 3, 4)
# A mean, because single values of an optimized texture can overshoot 1 by any amount.
_MAX_UNIT_COLOR_MEAN = 2
_MAX_ATLAS_SIDE = 8192  # pixels, beyond which the texels of an atlas get half the resolution


def add_textures(surface: Surface, textures: Any, name: str, allow_images: bool) -> Surface:
    """Return `surface` with the first item of `textures`.

    Args:
        surface: The geometry that `textures` belongs to.
        textures: A `TexturesVertex`, `TexturesUV` or `TexturesAtlas`.
        name: The stem of the images' file names.
        allow_images: Whether the output format has textures. If not, an atlas gives face colors.
    """
    # Imported late: PyTorch3D's renderer is slow to load, and the caller has loaded it already.
    from pytorch3d.renderer import TexturesAtlas, TexturesUV, TexturesVertex

    if isinstance(textures, TexturesVertex):
        features = _to_array(textures.verts_features_list()[0], len(surface.verts), "vertices")
        return replace(surface, attributes=_convert_vertex_features(features))
    if isinstance(textures, TexturesUV):
        values = _to_array(textures.maps_list()[0])
    elif isinstance(textures, TexturesAtlas):
        values = _to_array(textures.atlas_list()[0], len(surface.faces), "faces")
    else:
        values = None
    if values is None or values.shape[-1] not in _COLOR_CHANNEL_COUNTS:
        warnings.warn(
            f"meshes.textures, a {type(textures).__name__}, is not saved: no file format holds "
            "other textures than colors with 1, 3 or 4 channels",
            stacklevel=4,
        )
        return surface

    colors, face_materials = _to_colors(values), np.zeros(len(surface.faces), np.int64)
    if isinstance(textures, TexturesAtlas):
        if not allow_images:
            return replace(surface, attributes={FACE_COLOR: Attribute(colors.mean((1, 2)), "face")})
        image, uvs = _pack_atlas(_quantize(colors))
        images, clamp = image[None], False
    else:
        indices = _to_array(textures.faces_uvs_list()[0], len(surface.faces), "faces")
        coordinates = _to_array(textures.verts_uvs_list()[0])
        # `pytorch3d.io` gives a corner without coordinates the index -1, which renders as the last.
        indices = np.where(indices == -1, len(coordinates) - 1, indices).astype(np.int64)
        _check_indices("faces_uvs", indices, len(coordinates))
        uvs = Attribute(coordinates, "corner", indices)
        images = _quantize(colors.reshape(-1, *colors.shape[-3:]))
        # Many OBJ readers take MTL's option for clamping to be a part of the file name.
        clamp = textures.padding_mode == "border" and bool((np.abs(uvs.values - 0.5) > 0.5).any())
        if colors.ndim == 4:
            face_materials = _to_array(textures.maps_ids_list()[0])[: len(surface.faces)].astype(
                np.int64
            )
            _check_indices("maps_ids", face_materials, len(images))

    materials = []
    for index, image in enumerate(images):
        stem = f"{name}_{index}" if len(images) > 1 else name
        texture = Texture(f"{stem}.png", encode_png(Image.fromarray(image)), clamp=clamp)
        materials.append(Material(f"material_{index}", (1, 1, 1), textures={"base_color": texture}))
    return replace(
        surface, attributes={UV: uvs}, materials=materials, face_materials=face_materials
    )


def encode_png(image: Image.Image) -> bytes:
    stream = io.BytesIO()
    image.save(stream, "PNG")
    return stream.getvalue()


def _to_array(values: Tensor, row_count: int | None = None, rows: str = "") -> Array:
    if row_count not in (None, len(values)):
        raise ValueError(f"meshes has {row_count} {rows}, but its textures have {len(values)}")
    values = values.detach().cpu()
    return (
        values.float() if values.is_floating_point() and values.itemsize < 4 else values
    ).numpy()


def _check_indices(name: str, indices: Array, count: int) -> None:
    if indices.min() < 0 or indices.max() >= count:
        raise ValueError(
            f"{name} of meshes.textures must be from 0 to {count - 1}, "
            f"got {indices.min()} to {indices.max()}"
        )


def _convert_vertex_features(features: Array) -> dict[str, Attribute]:
    """Features that colors cannot represent are also stored as they are."""
    if features.shape[1] not in _COLOR_CHANNEL_COUNTS:
        return {"features": Attribute(features)}
    attributes = {COLOR: Attribute(_to_colors(features))}
    if not _has_8_bit_levels(features) and (features.min() < 0 or features.max() > 1):
        attributes["features"] = Attribute(features)
    return attributes


def _has_8_bit_levels(values: Array) -> bool:
    return values.dtype == np.uint8 or bool(
        values.min() >= 0 and 1 < values.max() <= 255 and (values == values.round()).all()
    )


def _to_colors(values: Array) -> Array:
    """Return RGB or RGBA from 0 to 1, clipped as a display clips a rendering."""
    if not np.isfinite(values).all():
        raise ValueError("meshes.textures holds a color that is not finite")
    is_8_bit_range = _has_8_bit_levels(values) or values.mean() > _MAX_UNIT_COLOR_MEAN
    colors = (values.astype(np.float32) / (255 if is_8_bit_range else 1)).clip(0, 1)
    return colors.repeat(3, -1) if colors.shape[-1] == 1 else colors


def _quantize(colors: Array) -> Array:
    return (colors * 255).round().astype(np.uint8)


def _pack_atlas(atlas: Array) -> tuple[Array, Attribute]:
    """Draw each face of an (F, R, R, C) atlas in a square tile of one image, with a border.

    Texel [y, x] covers the lower triangle of cell (x, y) in the face's first two barycentric
    coordinates, and texel [R - 1 - y, R - 1 - x] covers the upper one.
    """
    face_count, resolution, _, channel_count = atlas.shape
    side_count = math.isqrt(face_count - 1) + 1
    cell_size = 4 if side_count * (4 * resolution + 2) <= _MAX_ATLAS_SIDE else 2
    interior_size = resolution * cell_size
    tile_size = interior_size + 2

    pixels = np.arange(-1, interior_size + 1).clip(0, interior_size - 1)
    coordinates = np.stack(np.meshgrid(pixels, pixels, indexing="ij"))
    # Pixels beyond the hypotenuse repeat the nearest one inside, for bilinear filtering.
    excess = np.maximum(coordinates.sum(0) - (interior_size - 1), 0)
    coordinates -= np.stack([excess // 2, excess - excess // 2])
    cells, remainders = np.divmod(coordinates, cell_size)
    rows, columns = np.where(remainders.sum(0) < cell_size, cells, resolution - 1 - cells)

    tiles = np.zeros((side_count**2, tile_size, tile_size, channel_count), np.uint8)
    tiles[:face_count] = atlas[:, rows, columns]
    side = side_count * tile_size
    image = tiles.reshape(side_count, side_count, *tiles.shape[1:]).swapaxes(1, 2)
    origins = np.stack(np.divmod(np.arange(face_count), side_count)[::-1], 1) * tile_size + 1
    corners = (origins[:, None] + interior_size * np.array([[1, 0], [0, 1], [0, 0]])) / side
    uvs = (corners * (1, -1) + (0, 1)).reshape(-1, 2)
    indices = np.arange(3 * face_count).reshape(-1, 3)
    return image.reshape(side, side, channel_count), Attribute(uvs, "corner", indices)
