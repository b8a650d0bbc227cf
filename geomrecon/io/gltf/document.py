"""The JSON tree of a glTF file, and its buffers and accessors, decoded on first use."""

import base64
import json
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.polygons import check_rows
from geomrecon.io.side_files import read_side_file

Json = dict[str, Any]

SUFFIXES = (".glb", ".gltf")
FILE_HEADER, CHUNK_HEADER = struct.Struct("<4sII"), struct.Struct("<I4s")
COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
CHANNEL_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}

DRACO, INSTANCING = "KHR_draco_mesh_compression", "EXT_mesh_gpu_instancing"
VISIBILITY, TEXTURE_TRANSFORM = "KHR_node_visibility", "KHR_texture_transform"
MESHOPT = ("EXT_meshopt_compression", "KHR_meshopt_compression")
# Compressed data is rejected when it is read, since the file may hold a fallback.
GEOMETRY_EXTENSIONS = (DRACO, *MESHOPT, INSTANCING, VISIBILITY, "KHR_mesh_quantization")
_NON_GEOMETRY_EXTENSION = re.compile(
    r"[A-Z0-9]+_(materials|textures?|techniques?|lights|animation|audio|xmp|physics|interactivity"
    r"|implicit_shapes|node_(select|hover)ability|structural_metadata|(mesh|instance)_features"
    r"|gaussian_splatting)(_.*)?"
)
_NON_GEOMETRY_SECTIONS = ("materials", "textures", "images", "samplers", "cameras", "animations")


class Document:
    """A `.glb` or `.gltf` file. Its contents decide which, whatever its suffix."""

    def __init__(self, path: Path) -> None:
        self.path = path
        data = path.read_bytes()
        text, self.chunks = _split_chunks(data) if data.startswith(b"glTF") else (data, [])
        try:
            self.tree: Json = json.loads(text)
            version = str(self.tree.get("asset", {}).get("version", "2.0"))
        except (ValueError, AttributeError) as error:
            raise ValueError(f"it is neither binary glTF nor a JSON object ({error})") from None
        if version.partition(".")[0] != "2":
            raise ValueError(f"asset.version is {version!r}, expected glTF 2.0")
        self._buffers: dict[int, memoryview] = {}
        self._accessors: dict[int, Array] = {}
        _convert_integers(self.tree)
        _check_required_extensions(self.tree)
        self._check_size()

    def get_item(self, section: str, index: Any) -> Json:
        items = self.tree.get(section, [])
        if type(index) is not int or not 0 <= index < len(items):
            raise ValueError(f"it refers to {section}[{index!r}], but has {len(items)} {section}")
        return items[index]

    def read_uri(self, uri: str) -> bytes:
        if not uri.startswith("data:"):
            return read_side_file(self.path, uri)
        media_type, _, payload = uri.partition(",")
        data = unquote_to_bytes(payload)
        return base64.b64decode(data + b"==") if media_type.endswith(";base64") else data

    def read_view(self, index: int) -> memoryview:
        view = self.get_item("bufferViews", index)
        try:
            buffer = self._read_buffer(view["buffer"])
        except ValueError as error:
            for name in MESHOPT:
                if name in view.get("extensions", {}):
                    raise build_compression_error(name) from error
            raise
        start, size = view.get("byteOffset", 0), view["byteLength"]
        _check_range(f"bufferViews[{index}]", start, size, len(buffer))
        return buffer[start : start + size]

    def _read_buffer(self, index: int) -> memoryview:
        if index not in self._buffers:
            buffer = self.get_item("buffers", index)
            is_placeholder = any(name in buffer.get("extensions", {}) for name in MESHOPT)
            if "uri" in buffer:
                self._buffers[index] = memoryview(self.read_uri(buffer["uri"]))
            elif self.chunks and not is_placeholder and index == self._find_binary_buffer():
                self._buffers[index] = self.chunks[0]
            else:
                raise ValueError(f"buffers[{index}] has neither a uri nor a binary chunk")
        return self._buffers[index]

    def _find_binary_buffer(self) -> int:
        return next(i for i, buffer in enumerate(self.tree["buffers"]) if "uri" not in buffer)

    def read_accessor(self, index: int, channel_count: int | None = None) -> Array:
        """Return (N, C) values, not to be modified. Normalized integers become float32."""
        accessor = self.get_item("accessors", index)
        if index not in self._accessors:
            self._accessors[index] = self._decode_accessor(f"accessors[{index}]", accessor)
        values = self._accessors[index]
        if channel_count not in (None, values.shape[1]):
            raise ValueError(
                f"accessors[{index}] has type {accessor['type']}, expected {channel_count} channels"
            )
        return values

    def _decode_accessor(self, name: str, accessor: Json) -> Array:
        if accessor["type"] not in CHANNEL_COUNTS:
            raise ValueError(f"{name} has the unsupported type {accessor['type']!r}")
        shape = accessor["count"], CHANNEL_COUNTS[accessor["type"]]
        dtype = _get_dtype(name, accessor)
        if "bufferView" in accessor:
            values = self._read_array(name, accessor, shape, dtype)
        else:
            values = np.zeros(shape, dtype)
        if sparse := accessor.get("sparse"):
            count, index_dtype = sparse["count"], _get_dtype(name, sparse["indices"])
            rows = self._read_array(name, sparse["indices"], (count, 1), index_dtype)[:, 0]
            if count and not 0 <= rows.min() <= rows.max() < len(values):
                raise ValueError(f"{name} has {len(values)} rows and a sparse index {rows.max()}")
            values = values.copy()
            values[rows] = self._read_array(name, sparse["values"], (count, shape[1]), dtype)
        if accessor.get("normalized") and dtype.kind != "f":
            return np.maximum(values.astype(np.float32) / np.iinfo(dtype).max, -1)
        return values

    def _read_array(self, name: str, item: Json, shape: tuple[int, int], dtype: np.dtype) -> Array:
        data, start = self.read_view(item["bufferView"]), item.get("byteOffset", 0)
        row_size = shape[1] * dtype.itemsize
        stride = self.tree["bufferViews"][item["bufferView"]].get("byteStride") or row_size
        if not shape[0]:
            return np.zeros(shape, dtype)
        if stride < row_size:
            raise ValueError(f"{name} has rows of {row_size} bytes and a byteStride of {stride}")
        _check_range(name, start, (shape[0] - 1) * stride + row_size, len(data))
        return np.ndarray(shape, dtype, data, start, (stride, dtype.itemsize))

    def _check_size(self) -> None:
        """Views, accessors and primitives can all repeat the same bytes."""
        check_rows(sum(abs(view["byteLength"]) for view in self.tree.get("bufferViews", [])) // 12)
        check_rows(sum(abs(item["count"]) for item in self.tree.get("accessors", [])) // 3)
        check_rows(sum(map(self.count_rows, iterate_primitives(self.tree))))

    def count_rows(self, primitive: Json) -> int:
        """Return the number of vertices and faces, without decoding them."""
        if (position := primitive.get("attributes", {}).get("POSITION")) is None:
            return 0
        vertex_count, index_count = (
            abs(self.get_item("accessors", index)["count"])
            for index in (position, primitive.get("indices", position))
        )
        return vertex_count + (index_count if primitive.get("mode", 4) > 4 else index_count // 3)


def iterate_primitives(tree: Json) -> Iterator[Json]:
    for mesh in tree.get("meshes", []):
        yield from mesh.get("primitives", [])


def get_extension(item: Json, name: str) -> Json:
    return item.get("extensions", {}).get(name, {})


def iterate_objects(value: Any) -> Iterator[Json]:
    """Yield every JSON object in `value`, apart from the contents of `extras`."""
    stack = [value]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            yield value
            stack += [child for key, child in value.items() if key != "extras"]
        elif isinstance(value, list):
            stack += value


def find_extensions(value: Any) -> set[str]:
    return {name for item in iterate_objects(value) for name in item.get("extensions", ())}


def build_compression_error(extension: str) -> ValueError:
    return ValueError(
        f"it is compressed with {extension} and has no uncompressed fallback; "
        "export it without compression"
    )


def _split_chunks(data: bytes) -> tuple[bytes, list[memoryview]]:
    """Return the JSON text and the chunks after it."""
    if len(data) < FILE_HEADER.size + CHUNK_HEADER.size:
        raise ValueError(f"it holds {len(data)} bytes, less than a binary glTF header")
    _, version, file_size = FILE_HEADER.unpack_from(data)
    if version != 2:
        raise ValueError(f"its header has version {version}, expected binary glTF 2")
    if file_size > len(data):
        raise ValueError(f"its header claims {file_size} bytes, but it holds {len(data)}")
    chunks, start = [], FILE_HEADER.size
    while start + CHUNK_HEADER.size <= file_size:
        chunk_size = CHUNK_HEADER.unpack_from(data, start)[0]
        start += CHUNK_HEADER.size
        if chunk_size:
            chunks.append(memoryview(data)[start : start + chunk_size])
        start += chunk_size
    return bytes(chunks[0] if chunks else b"").rstrip(b"\0"), chunks[1:]


def _convert_integers(tree: Json) -> None:
    """The specification allows an index or a count to be written as 1.0."""

    def convert_number(value: Any) -> Any:
        return (
            int(value) if type(value) is float and value % 1 == 0 and abs(value) < 2**53 else value
        )

    for item in iterate_objects(tree):
        for key, value in item.items():
            if key in ("nodes", "children", "joints") and isinstance(value, list):
                item[key] = [*map(convert_number, value)]
            elif key != "extras":
                item[key] = convert_number(value)


def _check_required_extensions(tree: Json) -> None:
    for name in tree.get("extensionsRequired", []):
        if name in GEOMETRY_EXTENSIONS or _NON_GEOMETRY_EXTENSION.fullmatch(name):
            continue
        sections = {key for key in tree if name in find_extensions({key: tree[key]})}
        if not sections or not sections.issubset(_NON_GEOMETRY_SECTIONS):
            raise ValueError(
                f"it requires the unsupported extension {name}, which may affect its geometry; "
                "export it without that extension"
            )


def _get_dtype(name: str, item: Json) -> np.dtype:
    # Signed 32-bit integers are not in the specification, but exporters write them as indices.
    code = (COMPONENT_DTYPES | {5124: "<i4"}).get(item["componentType"])
    if code is None:
        raise ValueError(f"{name} has the unsupported componentType {item['componentType']!r}")
    return np.dtype(code)


def _check_range(name: str, start: int, size: int, available: int) -> None:
    if start < 0 or size < 0 or start + size > available:
        raise ValueError(
            f"it holds less than it claims: {name} spans bytes {start} to {start + size} "
            f"of {available}"
        )
