"""Builds and parses small glTF files without geomrecon."""

import json
import struct

import numpy as np

RECTANGLE = np.float32([[0, 0, 0], [2, 0, 0], [2, 1, 0], [0, 1, 0]])
RECTANGLE_FACES = [[0, 1, 2], [0, 2, 3]]
QUARTER_TURN_Z = [0, 0, 0.5**0.5, 0.5**0.5]
_COMPONENT_TYPES = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "u4": 5125, "f4": 5126}
_TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


class GltfBuilder:
    """Begins as one node with one mesh, whose only primitive is `self.primitive`."""

    def __init__(self, verts=RECTANGLE, faces=RECTANGLE_FACES, **attributes):
        self.buffer = b""
        self.tree = {"asset": {"version": "2.0"}, "accessors": [], "bufferViews": []}
        arrays = {"POSITION": np.float32(verts), **attributes}
        self.primitive = {"attributes": {x: self.add_accessor(arrays[x]) for x in arrays}}
        if faces is not None:
            self.primitive["indices"] = self.add_accessor(np.uint16(faces).reshape(-1, 1))
        self.tree |= {"meshes": [{"primitives": [self.primitive]}], "scene": 0}
        self.set_nodes({"mesh": 0})

    def set_nodes(self, *nodes):
        children = {child for node in nodes for child in node.get("children", [])}
        roots = [index for index in range(len(nodes)) if index not in children]
        self.tree |= {"nodes": list(nodes), "scenes": [{"nodes": roots}]}

    def add_view(self, data, **fields):
        view = {"buffer": 0, "byteOffset": len(self.buffer), "byteLength": len(data)}
        self.tree["bufferViews"].append(view | fields)
        self.buffer += data + bytes(-len(data) % 4)
        return len(self.tree["bufferViews"]) - 1

    def add_accessor(self, values, **fields):
        values = values if isinstance(values, np.ndarray) else np.float32(values)
        accessor = {
            "bufferView": self.add_view(values.tobytes()),
            "componentType": _COMPONENT_TYPES[values.dtype.str[1:]],
            "count": len(values),
            "type": _TYPES[values.shape[1]],
        }
        self.tree["accessors"].append(accessor | fields)
        return len(self.tree["accessors"]) - 1

    def write(self, path):
        tree = {"buffers": [{"byteLength": len(self.buffer)}]} | self.tree
        text = json.dumps(tree).encode()
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text
        chunks += struct.pack("<I4s", len(self.buffer), b"BIN") + self.buffer
        path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
        return path


class ParsedGlb:
    def __init__(self, path):
        data = path.read_bytes()
        end = 20 + int.from_bytes(data[12:16], "little")
        self.tree, self.buffer = json.loads(data[20:end]), data[end + 8 :]
        self.primitive = self.tree["meshes"][0]["primitives"][0]

    def read_view(self, index):
        view = self.tree["bufferViews"][index]
        return self.buffer[view["byteOffset"] :][: view["byteLength"]]

    def read_accessor(self, index):
        accessor = self.tree["accessors"][index]
        dtype = next(
            x for x in _COMPONENT_TYPES if _COMPONENT_TYPES[x] == accessor["componentType"]
        )
        width = next(x for x in _TYPES if _TYPES[x] == accessor["type"])
        values = np.frombuffer(self.read_view(accessor["bufferView"]), dtype)
        return values.reshape(accessor["count"], -1)[:, :width]

    def read_attribute(self, name, primitive=None):
        return self.read_accessor((primitive or self.primitive)["attributes"][name])
