"""The vertex data of one primitive, and how morph targets and a skin pose it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.gltf.document import DRACO, Document, Json, build_compression_error
from geomrecon.io.polygons import Polygons, check_polygons

TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN = 4, 5, 6
_CHANNEL_COUNTS = {"POSITION": 3, "NORMAL": 3, "JOINTS": 4, "WEIGHTS": 4, "TEXCOORD": 2}


class VertexData(NamedTuple):
    """(V, C) values by attribute name, of the base mesh and of each morph target."""

    attributes: dict[str, Array]
    targets: list[dict[str, Array]]

    def map_values(self, function: Callable[[str, Array], Array]) -> "VertexData":
        attributes, *targets = (
            {name: function(name, values) for name, values in group.items()}
            for group in (self.attributes, *self.targets)
        )
        return VertexData(attributes, targets)

    def select_rows(self, rows: Array) -> "VertexData":
        return self.map_values(lambda _, values: values[rows])

    def apply_morphs(self, name: str, weights: Sequence[float]) -> Array:
        values = self.attributes[name]
        for weight, target in zip(weights, self.targets, strict=False):
            if weight and name in target:
                values = values + np.float64(weight) * target[name]
        return values

    def get_influences(self) -> tuple[Array, Array]:
        """Return the (V, 4S) joint indices of all S sets, and their weights, which sum to 1."""
        sets = sorted(name[7:] for name in self.attributes if name.startswith("JOINTS_"))
        joints = np.hstack([self.attributes[f"JOINTS_{i}"] for i in sets]).astype(np.int64)
        weights = np.hstack([self.attributes[f"WEIGHTS_{i}"] for i in sets]).astype(np.float64)
        weights[~weights.any(1), 0] = 1  # Viewers attach an unweighted vertex to its first joint.
        return np.where(weights != 0, joints, 0), weights / weights.sum(1, keepdims=True)

    def blend_joints(self, joint_matrices: Array) -> Array:
        """Return each vertex's (V, 3, 4) skinning matrix."""
        joints, weights = self.get_influences()
        if joints.max(initial=0) >= len(joint_matrices):
            raise ValueError(
                f"a vertex names joint {joints.max()}, but its skin has {len(joint_matrices)}"
            )
        matrices = np.zeros((len(joints), 3, 4))
        for column, weight in zip(joints.T, weights.T, strict=True):
            matrices += weight[:, None, None] * joint_matrices[column, :3]
        return matrices


def has_triangles(primitive: Json) -> bool:
    mode = primitive.get("mode", TRIANGLES)
    if mode not in range(TRIANGLE_FAN + 1):
        raise ValueError(f"a primitive has mode {mode!r}, expected 0 to {TRIANGLE_FAN}")
    return mode >= TRIANGLES and "POSITION" in primitive.get("attributes", {})


def read_vertex_data(
    document: Document, primitive: Json, prefixes: tuple[str, ...] = ("",), morphs: bool = True
) -> VertexData:
    """Read the attributes whose names start with one of `prefixes`, which must match POSITION."""
    vertex_count = len(_read_stored(document, primitive, primitive["attributes"]["POSITION"], 3))

    def read_attribute(name: str, index: int) -> Array:
        values = document.read_accessor(index, _CHANNEL_COUNTS.get(name.partition("_")[0]))
        if len(values) != vertex_count:
            raise ValueError(f"a primitive has {vertex_count} vertices and {len(values)} of {name}")
        # Quantized coordinates are integers, but are interpolated and moved as floats.
        is_label = name.startswith(("JOINTS_", "_"))
        return values if is_label else values.astype(np.float32, copy=False)

    attributes, *targets = (
        {name: read_attribute(name, i) for name, i in group.items() if name.startswith(prefixes)}
        for group in (primitive["attributes"], *(primitive.get("targets", []) if morphs else []))
    )
    return VertexData(attributes, targets)


def read_triangles(document: Document, primitive: Json, positions: Array) -> Array:
    """Return the (F, 3) int64 faces of a primitive of triangles, a strip or a fan."""
    if "indices" in primitive:
        indices = _read_stored(document, primitive, primitive["indices"], 1)[:, 0].astype(np.int64)
    else:
        indices = np.arange(len(positions))
    mode = primitive.get("mode", TRIANGLES)
    if mode == TRIANGLES:
        if len(indices) % 3:
            raise ValueError(f"a primitive has {len(indices)} corners, expected a multiple of 3")
        faces = indices.reshape(-1, 3)
    else:
        first = np.arange(len(indices) - 2)
        faces = indices[np.stack([first * (mode == TRIANGLE_STRIP), first + 1, first + 2], 1)]
        if mode == TRIANGLE_STRIP:
            faces[1::2] = faces[1::2, ::-1]
            faces = faces[(faces != np.roll(faces, 1, 1)).all(1)]  # Repeated indices join strips.
    check_polygons(Polygons.of_triangles(positions, faces))
    return faces


def transform_points(matrices: Array, points: Array) -> Array:
    """Apply one affine matrix, or one per point, to (V, 3) `points`."""
    return transform_vectors(matrices[..., :3, :3], points) + matrices[..., :3, 3]


def transform_vectors(matrices: Array, vectors: Array) -> Array:
    # Unlike BLAS, einsum rounds every row alike, so the copies of a vertex at a seam stay equal.
    return np.einsum("...ij,...j->...i", matrices, vectors)


def _read_stored(document: Document, primitive: Json, index: int, channel_count: int) -> Array:
    """Read an accessor for which the default of all zeros means that the data is elsewhere."""
    if not {"bufferView", "sparse"} & document.get_item("accessors", index).keys():
        if DRACO in primitive.get("extensions", {}):
            raise build_compression_error(DRACO)
        raise ValueError(f"accessors[{index}] has neither a bufferView nor sparse values")
    return document.read_accessor(index, channel_count)
