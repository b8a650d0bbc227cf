"""VTK's XML unstructured grids. No array is expanded past the size that its piece declares."""

import lzma
import re
import zlib
from base64 import b64decode, b64encode
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.formats import vtk_grids
from geomrecon.io.formats.attributes import cast_losslessly
from geomrecon.io.formats.text import replace_surrogates, sanitize_line, scan
from geomrecon.io.formats.vtk_grids import (
    Association,
    Cells,
    DataArray,
    check_count,
    find_discarded_data,
)
from geomrecon.io.polygons import MAX_ROWS, Polygons, check_polygons, check_rows
from geomrecon.io.side_files import SideFiles
from geomrecon.io.surfaces import Surface

__all__ = ["find_discarded_data", "read", "read_surface", "write_surface"]

_APPENDED = re.compile(rb"<AppendedData([^<>]*)>\s*_")
_DECOMPRESSORS: dict[str, Any] = {
    "vtkZLibDataCompressor": zlib.decompressobj,
    "vtkLZMADataCompressor": lzma.LZMADecompressor,
}
_NUMERIC_TYPE = re.compile(r"U?Int(8|16|32|64)|Float(32|64)", re.IGNORECASE)
_TAGS: dict[Association, str] = {"point": "PointData", "cell": "CellData", "field": "FieldData"}
_MAX_DATA_VALUE_COUNT = 10 * MAX_ROWS
_BLOCK_SIZE = 1 << 15  # VTK's default


class _Reader:
    def __init__(self, path: Path) -> None:
        self.data = data = path.read_bytes()
        self.appended = appended = _APPENDED.search(data)  # What follows it need not be XML.
        root = ElementTree.fromstring(
            data[: appended.start()] + b"</VTKFile>" if appended else data
        )
        self.root, self.pieces = root, root.findall("UnstructuredGrid/Piece")
        if not self.pieces:
            raise ValueError(
                f"it has no piece of an unstructured grid; its type is {root.get('type')}"
            )
        self.order: Literal["<", ">"] = ">" if root.get("byte_order") == "BigEndian" else "<"
        self.word = np.dtype(root.get("header_type", "UInt32").lower()).newbyteorder(self.order)
        offsets = {
            int(x.attrib["offset"]) for x in root.iterfind(".//*[@format='appended'][@offset]")
        }
        self.appended_ends = dict(pairwise([*sorted(offsets), len(data)]))
        self.counts = [
            {
                "point": abs(int(x.attrib["NumberOfPoints"])),
                "cell": abs(int(x.attrib["NumberOfCells"])),
            }
            for x in self.pieces
        ]
        check_rows(sum(sum(counts.values()) for counts in self.counts))

    def read_values(self, name: str, array: Element | None, count: int) -> Array:
        if array is None:
            return check_count(name, np.zeros(0, np.int64), count)
        if not _NUMERIC_TYPE.fullmatch(array.attrib["type"]):
            raise ValueError(f"it has values of the unsupported type {array.attrib['type']!r}")
        dtype = np.dtype(array.attrib["type"].lower())
        if not count:
            return np.zeros(0, dtype)
        stored = "".join([array.text or "", *(child.tail or "" for child in array)]).encode()
        if array.get("format", "ascii") == "ascii":
            return check_count(name, cast_losslessly(scan(stored).values, dtype), count)
        is_raw = False
        if self.appended and array.get("format") == "appended":
            offset, start = int(array.attrib["offset"]), self.appended.end()
            stored = self.data[start + offset : start + self.appended_ends[offset]]
            is_raw = b"raw" in self.appended[1]
        if not is_raw:
            # A header and its data may be padded separately.
            parts = re.findall(rb"[^=]+=*", stored.partition(b"<")[0].strip())
            stored = b"".join(map(b64decode, parts))
        raw = _unpack(stored, self.word, self.root.get("compressor"), (count + 1) * dtype.itemsize)
        values = np.frombuffer(raw, dtype.newbyteorder(self.order), len(raw) // dtype.itemsize)
        return check_count(name, values.astype(dtype, copy=False), count)

    def read_geometry(self) -> tuple[Array, Cells]:
        """Concatenate the points and the cells of all pieces."""
        points, blocks, point_count, corner_count = [], [], 0, 0
        for piece, counts in zip(self.pieces, self.counts, strict=True):
            arrays = {array.get("Name"): array for array in piece.iterfind("Cells/DataArray")}
            offsets = self.read_values("offsets", arrays.get("offsets"), counts["cell"])
            sizes = np.diff(offsets.astype(np.int64), prepend=0)
            corner_count += (count := abs(int(sizes.sum())))
            check_rows(point_count + counts["point"] + corner_count // 3)
            verts = self.read_values("points", piece.find("Points/DataArray"), 3 * counts["point"])
            corners = self.read_values("connectivity", arrays.get("connectivity"), count)
            types = self.read_values("types", arrays.get("types"), counts["cell"])
            if len(self.pieces) > 1:  # An invalid index must not select a point of another piece.
                check_polygons(Polygons(verts.reshape(-1, 3), corners, sizes[sizes > 0]))
                corners = corners.astype(np.int64) + point_count
            if len(verts) or len(self.pieces) == 1:
                points.append(verts)
            blocks.append(Cells(corners, sizes, types))
            point_count += counts["point"]
        return np.concatenate(points or [verts]), vtk_grids.concatenate_cells(blocks)

    def read_arrays(self) -> tuple[list[DataArray], list[str]]:
        """Return the data arrays, and descriptions of those that cannot be read."""
        groups: list[tuple[Association, Element, int | None]] = [
            ("field", parent, None) for parent in self.root.iterfind("UnstructuredGrid/FieldData")
        ]
        for piece, counts in zip(self.pieces, self.counts, strict=True):
            for association, tag in _TAGS.items():
                groups += [(association, x, counts.get(association)) for x in piece.iterfind(tag)]
        chunks: dict[tuple[Association, str, int], list[DataArray]] = {}
        omitted, value_count = [], 0
        for association, parent, row_count in groups:
            roles = {name: role for role, name in parent.attrib.items() if role.isalpha()}
            for array in parent if row_count != 0 else []:
                name = array.get("Name", "")
                try:
                    rows = row_count or int(array.get("NumberOfTuples", 0))
                    width = int(array.get("NumberOfComponents") or 1)
                    value_count += abs(rows * width)
                    if value_count > _MAX_DATA_VALUE_COUNT:
                        raise ValueError(f"more than {_MAX_DATA_VALUE_COUNT:,} values in all")
                    values = self.read_values(name, array, abs(rows * width)).reshape(-1, width)
                except (KeyError, ValueError, zlib.error, lzma.LZMAError) as error:
                    omitted.append(f"the array {name!r} ({error})")
                    continue
                chunk = DataArray(association, name, values, roles.get(name, ""))
                chunks.setdefault((association, name, width), []).append(chunk)
        arrays = [
            pieces[0]._replace(values=np.concatenate([piece.values for piece in pieces]))
            for pieces in chunks.values()
        ]
        return arrays, omitted


def _unpack(stored: bytes, word: np.dtype, compressor: str | None, max_size: int) -> bytes:
    """One array's bytes, or the first `max_size` of them."""
    first = int(np.frombuffer(stored, word, 1)[0])  # the number of bytes, or of compressed blocks
    if not compressor:
        return stored[word.itemsize :][: min(first, max_size)]
    if compressor not in _DECOMPRESSORS:
        raise ValueError(f"it needs {compressor}; save it with zlib, LZMA or no compression")
    offset, blocks = (3 + first) * word.itemsize, []
    for size in np.frombuffer(stored[:offset], word)[3:].tolist():
        if max_size:
            block = stored[offset : offset + size]
            blocks.append(_DECOMPRESSORS[compressor]().decompress(block, max_size))
            offset, max_size = offset + abs(size), max_size - len(blocks[-1])
    return b"".join(blocks)


def read(path: Path) -> Polygons:
    return vtk_grids.extract_polygons(*_Reader(path).read_geometry())


def read_surface(path: Path) -> Surface:
    reader = _Reader(path)
    return vtk_grids.build_surface(*reader.read_geometry(), *reader.read_arrays())


def write_surface(path: Path, surface: Surface, side_files: SideFiles) -> None:
    verts, cells, arrays = vtk_grids.build_grid(surface)
    root = Element("VTKFile", type="UnstructuredGrid", version="0.1", byte_order="LittleEndian")
    root.set("compressor", "vtkZLibDataCompressor")
    grid = SubElement(root, "UnstructuredGrid")
    piece = Element("Piece", NumberOfPoints=str(len(verts)), NumberOfCells=str(len(cells.sizes)))
    _add_array(SubElement(piece, "Points"), "Points", verts)
    parent = SubElement(piece, "Cells")
    _add_array(parent, "connectivity", cells.corners.astype(np.int64, copy=False))
    _add_array(parent, "offsets", cells.sizes.cumsum())
    _add_array(parent, "types", cells.types.astype(np.uint8))
    for association, tag in _TAGS.items():
        if selected := [array for array in arrays if array.association == association]:
            parent = SubElement(grid if association == "field" else piece, tag)
            for _, name, values, role in selected:
                name = sanitize_line(replace_surrogates(name))
                element = _add_array(parent, name, values[:, 0] if values.shape[1] == 1 else values)
                if association == "field":
                    element.set("NumberOfTuples", str(len(values)))
                if role and role not in parent.attrib:
                    parent.set(role, name)
    grid.append(piece)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, "utf-8", xml_declaration=True)


def _add_array(parent: Element, name: str, values: Array) -> Element:
    data = values.tobytes()
    starts = range(0, len(data), _BLOCK_SIZE)
    blocks = [zlib.compress(data[start : start + _BLOCK_SIZE], 1) for start in starts]
    last_size = len(data) - starts[-1] if starts else 0
    header = np.array([len(blocks), _BLOCK_SIZE, last_size, *map(len, blocks)], "<u4")
    type_name = values.dtype.name.capitalize().replace("Uint", "UInt")
    element = SubElement(parent, "DataArray", type=type_name, Name=name, format="binary")
    if values.ndim == 2:
        element.set("NumberOfComponents", str(values.shape[1]))
    element.text = (b64encode(header.tobytes()) + b64encode(b"".join(blocks))).decode()
    return element
