"""Writes a JSON tree in which `NewAccessor` and `NewView` objects stand for indices.

Nothing is renumbered, because an unknown extension may hold the index of an accessor or a buffer
view. New items take the indices of those that the tree no longer uses.
"""

import base64
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.gltf.document import (
    CHANNEL_COUNTS,
    CHUNK_HEADER,
    COMPONENT_DTYPES,
    FILE_HEADER,
    INSTANCING,
    MESHOPT,
    Document,
    Json,
    get_extension,
    iterate_objects,
    iterate_primitives,
)

VERTEX_TARGET, INDEX_TARGET = 34962, 34963
_COMPONENT_TYPES = {np.dtype(code): number for number, code in COMPONENT_DTYPES.items()}
_ACCESSOR_TYPES = {count: name for name, count in CHANNEL_COUNTS.items()}

# The object that holds an index, and the index's key.
_Reference = tuple[Json, str]


@dataclass(eq=False)
class NewView:
    data: bytes | memoryview
    target: int | None = None
    stride: int | None = None


@dataclass(eq=False)
class NewAccessor:
    values: Array  # (N, C). Floats are stored as float32.
    target: int | None = VERTEX_TARGET
    has_bounds: bool = False


def build_attribute(name: str, values: Array) -> NewAccessor:
    return NewAccessor(values, has_bounds=name == "POSITION")


def build_indices(faces: Array) -> NewAccessor:
    return NewAccessor(faces.astype("<u4").reshape(-1, 1), INDEX_TARGET)


def write_tree(path: Path, tree: Json, source: Document | None = None) -> None:
    """Write `tree`, and modify it. Its integer indices refer to the data of `source`."""
    old_tree = {} if source is None else source.tree
    placeholder = NewAccessor(np.zeros((1, 1)), None)
    _assign_indices(tree, old_tree, "accessors", _find_accessors, _describe_accessor, placeholder)
    _assign_indices(tree, old_tree, "bufferViews", _find_views, lambda x: x, NewView(bytes(4)))

    blocks: list[bytes | memoryview] = []
    size = 0
    for index, view in enumerate(tree["bufferViews"]):
        if isinstance(view, NewView):
            data, fields = view.data, {"target": view.target, "byteStride": view.stride}
            view = {key: value for key, value in fields.items() if value}
        else:
            assert source is not None
            data = source.read_view(index)
            remove_extensions(view, MESHOPT)
        tree["bufferViews"][index] = view | {
            "buffer": 0,
            "byteOffset": size,
            "byteLength": len(data),
        }
        blocks += [data, bytes(-len(data) % 4)]
        size += len(data) + len(blocks[-1])
    undeclare_extensions(tree, MESHOPT)

    is_binary = path.suffix.lower() == ".glb"
    tree["buffers"] = [{"byteLength": size}] if size else []
    if size and not is_binary:
        encoded = base64.b64encode(b"".join(blocks)).decode()
        tree["buffers"][0]["uri"] = f"data:application/octet-stream;base64,{encoded}"
    tree = {key: value for key, value in tree.items() if value != []}  # glTF has no empty arrays.
    text = json.dumps(tree, separators=(",", ":")).encode()
    with path.open("wb") as file:
        file.writelines(_frame_chunks(text, blocks, size) if is_binary else [text])


def remove_extensions(item: Json, names: tuple[str, ...]) -> None:
    extensions = item.pop("extensions", {})
    if remaining := {name: value for name, value in extensions.items() if name not in names}:
        item["extensions"] = remaining


def undeclare_extensions(tree: Json, names: tuple[str, ...]) -> None:
    for key in ("extensionsUsed", "extensionsRequired"):
        tree[key] = [name for name in tree.get(key, []) if name not in names]


def _frame_chunks(
    text: bytes, blocks: list[bytes | memoryview], size: int
) -> list[bytes | memoryview]:
    text += b" " * (-len(text) % 4)
    file_size = FILE_HEADER.size + CHUNK_HEADER.size * (2 if size else 1) + len(text) + size
    if file_size >= 2**32:
        raise ValueError(f"it would take {file_size:,} bytes, and .glb holds less than 4 GiB")
    header = FILE_HEADER.pack(b"glTF", 2, file_size) + CHUNK_HEADER.pack(len(text), b"JSON")
    return [header, text, *([CHUNK_HEADER.pack(size, b"BIN"), *blocks] if size else [])]


def _assign_indices(
    tree: Json,
    old_tree: Json,
    section: str,
    find_references: Callable[[Json], Iterator[_Reference]],
    describe_item: Callable[[Any], Any],
    placeholder: Any,
) -> None:
    items, references = tree.setdefault(section, []), list(find_references(tree))
    released = {owner[key] for owner, key in find_references(old_tree)}
    released -= {owner[key] for owner, key in references}
    free_indices = [index for index in reversed(range(len(items))) if index in released]
    for index in free_indices:
        items[index] = describe_item(placeholder)
    for owner, key in references:
        if isinstance(item := owner[key], type(placeholder)):
            owner[key] = index = free_indices.pop() if free_indices else len(items)
            items[index : index + 1] = [describe_item(item)]


def _find_accessors(tree: Json) -> Iterator[_Reference]:
    for primitive in iterate_primitives(tree):
        for group in (primitive.get("attributes", {}), *primitive.get("targets", [])):
            yield from ((group, name) for name in group)
        if "indices" in primitive:
            yield primitive, "indices"
    for node in tree.get("nodes", []):
        group = get_extension(node, INSTANCING).get("attributes", {})
        yield from ((group, name) for name in group)
    for item in iterate_objects([tree.get("skins"), tree.get("animations")]):
        yield from (
            (item, key) for key in ("inverseBindMatrices", "input", "output") if key in item
        )


def _find_views(tree: Json) -> Iterator[_Reference]:
    sections = [tree.get(key) for key in ("accessors", "images", "meshes", "extensions")]
    references = [
        (item, "bufferView") for item in iterate_objects(sections) if "bufferView" in item
    ]
    return reversed(references)


def _describe_accessor(accessor: NewAccessor) -> Json:
    values = accessor.values
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(values, "<f4" if values.dtype.kind == "f" else None)
    item: Json = {
        "componentType": _COMPONENT_TYPES[values.dtype],
        "count": len(values),
        "type": _ACCESSOR_TYPES[values.shape[1]],
    }
    if accessor.has_bounds:
        item["min"] = [float(column.min()) for column in values.T]
        item["max"] = [float(column.max()) for column in values.T]
        if not np.isfinite([item["min"], item["max"]]).all():
            raise ValueError("a vertex overflows float32 in the frame of its node")
    stride = None
    if accessor.target == VERTEX_TARGET and (padding := -values[0].nbytes % 4):
        values = np.pad(values, ((0, 0), (0, padding // values.itemsize)))
        stride = values[0].nbytes
    return item | {"bufferView": NewView(values.data.cast("B"), accessor.target, stride)}
