"""The format-independent contents of a mesh file: triangles, attributes, materials and parts.

Each module in `geomrecon.io.formats` implements four functions:

- `read(path) -> Polygons` reads the geometry alone, and opens no material or image file.
- `read_surface(path) -> Surface` returns the same vertices and triangles, already checked, with
  everything else. It opens side files only through `side_files.read_side_file`. If one is missing
  or rejected, the function names it in `Surface.unread_files` instead of raising.
- `write_surface(path, surface, side_files) -> None` writes to `path`, a temporary file, and passes
  each side file to `side_files.add`. `save_mesh` calls it too, so a bare surface must be fast.
- `find_discarded_data(surface) -> list[str]` names what `write_surface` does not store, usually
  a subset of `list_contents(surface)`. The caller adds `omitted`, `unread_files` and
  `Source.contents`.

These attribute names are reserved, and their values are floats. Any other name holds user data of
any numeric dtype. Subdivision interpolates floats, and copies integers from an end of the edge.

| name | channels | meaning |
| --- | --- | --- |
| `COLOR` | 3 or 4 | per vertex or corner, from 0 to 1, with the file's own transfer function |
| `FACE_COLOR` | 3 or 4 | the same, per face |
| `UV` | 2 or 3 | what the textures use. v = 0 is the bottom of the image, as in OBJ |
| `"uv1"`, `"uv2"`, ... | 2 | further sets |
| `NORMAL` | 3 | shading normals, per vertex, corner or face. They follow moved vertices |
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.polygons import weld

COLOR, FACE_COLOR, UV, NORMAL = "color", "face_color", "uv", "normal"

_DESCRIPTIONS = {
    COLOR: "vertex colors",
    FACE_COLOR: "face colors",
    UV: "texture coordinates",
    NORMAL: "normals",
}


class Attribute(NamedTuple):
    """(N, C) `values`: one row per vertex, one per face, or addressed by (F, 3) `indices`."""

    values: Array
    domain: Literal["vertex", "face", "corner"] = "vertex"
    indices: Array | None = None  # int64 rows of `values`, only in the corner domain

    def get_corner_indices(self, faces: Array) -> Array:
        """Return the (F, 3) rows of `values` at the corners of `faces`, in any domain."""
        if self.domain == "face":
            return np.arange(len(faces)).repeat(3).reshape(-1, 3)
        return faces if self.indices is None else self.indices


class Texture(NamedTuple):
    """An encoded image, sampled at `uv * scale + offset`."""

    name: str  # a suggested file name, with its suffix
    data: bytes | None  # None if the file could not be read: `name` is then the reference to it
    scale: tuple[float, float] = (1.0, 1.0)
    offset: tuple[float, float] = (0.0, 0.0)
    clamp: bool = False  # otherwise the image repeats


@dataclass(frozen=True, eq=False)
class Material:
    """Factors are linear, as in both MTL and glTF, and None where the file states none.

    The keys of `textures` that formats share are "base_color", "opacity", "normal", "emissive",
    "occlusion", "metallic", "roughness", "metallic_roughness" (glTF's: roughness in green and
    metalness in blue), "specular", "ambient", "shininess", "bump" and "displacement".
    """

    name: str | None = None
    base_color: Sequence[float] | None = None  # RGB; it multiplies the "base_color" texture
    opacity: float | None = None
    emissive: Sequence[float] | None = None
    metallic: float | None = None
    roughness: float | None = None
    ambient: Sequence[float] | None = None
    specular: Sequence[float] | None = None
    shininess: float | None = None  # the Phong exponent
    ior: float | None = None
    textures: Mapping[str, Texture] = field(default_factory=dict)


class Source(NamedTuple):
    """What only the format that was read can store. Subdivision passes it on unchanged."""

    suffixes: tuple[str, ...]  # the formats whose writers understand `data`
    data: Any
    contents: tuple[str, ...] = ()  # what other formats lose, such as "animations"


@dataclass(frozen=True, eq=False)
class Surface:
    """A triangle mesh with its appearance. After subdivision, face i has the parent `i % F`."""

    verts: Array  # (V, 3), float32 or float64
    faces: Array  # (F, 3), int64
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    materials: Sequence[Material] = ()
    face_materials: Array | None = None  # (F,) indices into `materials`, or -1
    parts: Sequence[str] = ()  # names, which may repeat
    face_parts: Array | None = None  # (F,) indices into `parts`, or -1
    source: Source | None = None
    omitted: tuple[str, ...] = ()  # what the file holds and no format will write
    unread_files: tuple[str, ...] = ()  # side files; only `source.suffixes` keep their references


def describe_attribute(name: str) -> str:
    return _DESCRIPTIONS.get(name, f"attribute {name!r}")


def list_contents(surface: Surface) -> list[str]:
    """Name what `surface` holds besides its geometry, in the terms of `find_discarded_data`."""
    is_present = {
        "materials": bool(surface.materials),
        "textures": any(material.textures for material in surface.materials),
        "part names": bool(surface.parts),
    }
    return [*map(describe_attribute, surface.attributes), *filter(is_present.get, is_present)]


def get_vertex_values(surface: Surface, name: str) -> Array | None:
    """Return an attribute as (V, C) values, or None if the corners at some vertex disagree."""
    attribute = surface.attributes[name]
    if attribute.domain == "vertex":
        return attribute.values
    corner_values = attribute.values[attribute.get_corner_indices(surface.faces)]
    values = np.zeros((len(surface.verts), attribute.values.shape[1]), attribute.values.dtype)
    values[surface.faces] = corner_values
    return values if np.array_equal(values[surface.faces], corner_values, equal_nan=True) else None


def split_vertices(surface: Surface, names: Sequence[str]) -> tuple[Array, Array, dict[str, Array]]:
    """Duplicate vertices until each has one value of every attribute in `names`.

    Returns:
        The (V',) original index of each vertex, which begins with `arange(V)`; the (F, 3) faces;
        and the (V', C) values by name.
    """
    vertex_count, corners = len(surface.verts), surface.faces.ravel()
    attributes = {name: surface.attributes[name] for name in names}
    rows = {
        name: attribute.get_corner_indices(surface.faces).ravel()
        for name, attribute in attributes.items()
        if attribute.domain != "vertex"
    }
    origins, faces, source_corners = np.arange(vertex_count), surface.faces, corners[:0]
    if rows and len(corners):
        value_ids = [
            weld(attributes[name].values.astype(np.float64))[1][rows[name]] for name in rows
        ]
        keys, key_ids = weld(np.stack([corners, *value_ids], 1))
        # The first key of each vertex keeps that vertex's index, and the others are appended.
        is_duplicate = np.ones(len(keys), bool)
        is_duplicate[np.unique(keys[:, 0], return_index=True)[1]] = False
        new_indices = np.where(is_duplicate, vertex_count + is_duplicate.cumsum() - 1, keys[:, 0])
        origins = np.concatenate([origins, keys[is_duplicate, 0]])
        faces = new_indices[key_ids].reshape(-1, 3)
        source_corners = np.zeros(len(origins), np.int64)
        source_corners[faces.ravel()] = np.arange(len(corners))
    values = {
        name: attribute.values[rows[name][source_corners] if name in rows else origins]
        for name, attribute in attributes.items()
    }
    return origins, faces, values
