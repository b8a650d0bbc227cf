"""Conversions between the attributes of a `Surface` and the columns that formats store."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.formats.text import replace_surrogates
from geomrecon.io.side_files import read_side_file, resolve_side_file
from geomrecon.io.surfaces import (
    COLOR,
    FACE_COLOR,
    NORMAL,
    UV,
    Attribute,
    Surface,
    Texture,
    describe_attribute,
    get_vertex_values,
    list_contents,
    split_vertices,
)

POINTS_AND_LINES = "points and lines"

# Colors from 0 to 1 can overshoot slightly, so only a larger value implies a range of 0 to 255.
_MAX_UNIT_COLOR = 2
_LABEL_NAME = re.compile(
    r"label|class|categor|seg|instance|region|part|group|material|index|mask|flag|tag|ids?$", re.I
)
_MIN_VERTICES_PER_LABEL = 10


class UniqueNames:
    """Appends a number to each name that is already in use."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._last_numbers = dict.fromkeys(reserved, 0)

    def add(self, name: str) -> str:
        unique_name = name
        while unique_name in self._last_numbers:
            self._last_numbers[name] += 1
            unique_name = f"{name}_{self._last_numbers[name]}"
        self._last_numbers[unique_name] = 0
        return unique_name


class Encoding(NamedTuple):
    """How a file stores an attribute: as `values * scale` in `dtype`, under `names`."""

    names: tuple[str, ...]
    dtype: np.dtype[Any]
    scale: float = 1
    kind: str = ""  # specific to the format

    def encode(self, values: Array) -> Array:
        if self.scale != 1:
            values = np.nan_to_num(values) * self.scale
            if self.dtype.kind != "f":
                values = values.clip(0, self.scale).round()
        return values.astype(self.dtype)


@dataclass
class AttributeTable:
    """Collects the attributes of a file with typed columns, and the encoding of each."""

    attributes: dict[str, Attribute] = field(default_factory=dict)
    encodings: dict[str, Encoding] = field(default_factory=dict)
    _keys: UniqueNames = field(default_factory=lambda: UniqueNames([COLOR, FACE_COLOR, UV, NORMAL]))

    def add(
        self,
        reserved_key: str | None,
        values: Array,
        domain: Literal["vertex", "face"],
        encoding: Encoding,
    ) -> str:
        """Add (N, C) `values` as `reserved_key`, or else as user data. Return the key."""
        if reserved_key in (COLOR, FACE_COLOR):
            encoding = encoding._replace(scale=_get_color_scale(values))
            values = values.astype(np.float32) / encoding.scale
        elif reserved_key:
            values = values.astype(np.result_type(np.float32, values))
        elif domain == "vertex" and values.dtype.kind == "f" and values.shape[1] == 1:
            values = _convert_labels(values, encoding.names[0])
        key = reserved_key or self._keys.add(replace_surrogates(encoding.names[0]))
        self.attributes[key], self.encodings[key] = Attribute(values, domain), encoding
        return key


def _convert_labels(values: Array, name: str) -> Array:
    """Convert labels that are stored as floats to integers, which subdivision does not average."""
    integers = cast_losslessly(values, np.dtype(np.int32))
    if integers.dtype.kind == "f" or _LABEL_NAME.search(name):
        return integers
    return integers if len(np.unique(integers)) * _MIN_VERTICES_PER_LABEL <= len(values) else values


def cast_losslessly(values: Array, dtype: np.dtype[Any]) -> Array:
    """Cast to `dtype`, unless it is an integer type that cannot represent `values`."""
    with np.errstate(invalid="ignore", over="ignore"):
        result = values.astype(dtype)
    return result if dtype.kind == "f" or np.array_equal(result, values) else values


def _get_color_scale(values: Array) -> float:
    maximum = np.nan_to_num(values).max(initial=0)
    if values.dtype.kind != "f" and maximum > 255:
        return 65535
    return 255 if values.dtype.kind != "f" or maximum > _MAX_UNIT_COLOR else 1


def normalize_colors(values: Array, default: float) -> Array:
    """Scale untyped RGB or RGBA rows from 0 to 1. NaN marks a channel that a row lacks."""
    colors = values / _get_color_scale(values)
    colors[:, 3:] = np.nan_to_num(values[:, 3:] / _get_color_scale(values[:, 3:]), nan=1)
    return np.nan_to_num(colors, nan=default).astype(np.float32)


def add_alpha(colors: Array) -> Array:
    return np.pad(colors, [(0, 0), (0, 4 - colors.shape[1])], constant_values=1)


def split_color_seams(surface: Surface) -> Surface:
    """Move `COLOR` to the vertex domain, duplicating each vertex that has several colors."""
    if COLOR not in surface.attributes or surface.attributes[COLOR].domain == "vertex":
        return surface
    origins, faces, values = split_vertices(surface, [COLOR])
    attributes = {
        key: Attribute(attribute.values[origins]) if attribute.domain == "vertex" else attribute
        for key, attribute in surface.attributes.items()
    }
    attributes[COLOR] = Attribute(values[COLOR])
    return replace(surface, verts=surface.verts[origins], faces=faces, attributes=attributes)


def flatten_attributes(surface: Surface) -> Surface:
    """Convert `surface` for a format that has only per-vertex and per-face columns.

    A corner attribute with seams stays in its domain. Untextured materials become face colors.
    """
    surface = split_color_seams(surface)
    attributes = dict(surface.attributes)
    for key, attribute in surface.attributes.items():
        if attribute.domain == "corner" and (values := get_vertex_values(surface, key)) is not None:
            attributes[key] = Attribute(values)
    has_plain_color = any(
        material.base_color is not None and "base_color" not in material.textures
        for material in surface.materials
    )
    has_colors = COLOR in attributes or FACE_COLOR in attributes
    if has_plain_color and not has_colors and surface.face_materials is not None:
        palette = np.ones((len(surface.materials) + 1, 4), np.float32)
        for color, material in zip(palette, surface.materials, strict=False):
            if material.base_color is not None:
                color[:3] = material.base_color
            if material.opacity is not None:
                color[3] = material.opacity
        attributes[FACE_COLOR] = Attribute(palette[surface.face_materials], "face")
    return replace(surface, attributes=attributes)


def list_other_contents(surface: Surface, stored: Iterable[str]) -> list[str]:
    """Name what `surface` holds besides `stored`, which has attribute keys and descriptions."""
    descriptions = {describe_attribute(key) if key in surface.attributes else key for key in stored}
    return [name for name in list_contents(surface) if name not in descriptions]


def get_source_data[T](surface: Surface, expected_type: type[T]) -> T | None:
    data = surface.source.data if surface.source else None
    return data if isinstance(data, expected_type) else None


def get_encoding(
    key: str, values: Array, encodings: Mapping[str, Encoding], names: tuple[str, ...]
) -> Encoding:
    """Return the source file's encoding of an attribute, or else a default one under `names`."""
    if key in encodings:
        return encodings[key]
    if key in (COLOR, FACE_COLOR):
        return Encoding(names, np.dtype(np.uint8), 255)
    return Encoding(names, np.dtype(np.float32) if key in (UV, NORMAL) else values.dtype)


class TextureLoader:
    """Reads each image of a mesh file once, and records those that it cannot read."""

    def __init__(self, mesh_path: Path) -> None:
        self.mesh_path = mesh_path
        self.unread_files: list[str] = []
        self.textures: dict[Path, Texture] = {}

    def load(self, reference: str, referrer: Path | None = None) -> Texture:
        # A file name can contain "#", so a comment is only the second interpretation.
        for candidate in (reference, reference.partition(" #")[0].strip()):
            try:
                path = resolve_side_file(self.mesh_path, candidate.strip('"'), referrer)
                if path not in self.textures:
                    data = read_side_file(self.mesh_path, candidate.strip('"'), referrer)
                    self.textures[path] = Texture(replace_surrogates(path.name), data)
                return self.textures[path]
            except ValueError as error:
                message = f"a texture ({error})"
        self.unread_files.append(message)
        return Texture(replace_surrogates(reference), None)
