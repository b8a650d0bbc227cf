"""VTK's legacy files: unstructured grids and PolyData, in text and binary."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from geomrecon._kernels.cpu import Array, jit
from geomrecon.io.formats import vtk_grids
from geomrecon.io.formats.attributes import cast_losslessly
from geomrecon.io.formats.text import as_text, scan
from geomrecon.io.formats.vtk_grids import (
    Association,
    Cells,
    DataArray,
    check_count,
    find_discarded_data,
)
from geomrecon.io.polygons import Polygons
from geomrecon.io.side_files import SideFiles
from geomrecon.io.surfaces import Surface

__all__ = ["find_discarded_data", "read", "read_surface", "write_surface"]

_HEADER = re.compile(rb".{,3}# vtk[^\n]*\n[^\n]*\n\s*(ASCII|BINARY)\s+DATASET\s+(\w+)", re.I)
_SECTION_PATTERN = (
    rb"(POINTS|CELLS|CELL_TYPES|VERTICES|LINES|POLYGONS|TRIANGLE_STRIPS|POINT_DATA|CELL_DATA)"
    rb"[ \t]+(\d+)[ \t]*+(\w*+)[ \t\r]*+\n?"
)
_SECTION = re.compile(rb"\s*+" + _SECTION_PATTERN, re.I)
# A field array can have the name of a section, but it has three words after it.
_LATER_SECTION = re.compile(rb"\n[ \t]*+(?!\w+ \d+ \d+ [a-z])" + _SECTION_PATTERN, re.I)
_PART = re.compile(rb"(?:OFFSETS|CONNECTIVITY)[ \t]+(\w+)[ \t\r]*\n", re.I)
_LINE = re.compile(rb"[\s\x1a]*+([^\n]*)\n?")
_NUMBER = re.compile(rb"\s*+[-+.\d]")
_METADATA = re.compile(rb"\s*+METADATA\s.*?(?:\n[ \t\r]*\n|\Z)", re.I | re.DOTALL)
_LOOKUP_TABLE = re.compile(rb"\s*+LOOKUP_TABLE[ \t]+\S+[ \t\r]*\n", re.I)

_TYPE_NAMES = {
    **{"i1": "char", "i2": "short", "i4": "int", "i8": "vtktypeint64"},
    **{"u1": "unsigned_char", "u2": "unsigned_short", "u4": "unsigned_int", "u8": "vtktypeuint64"},
    **{"f4": "float", "f8": "double"},
}
_TYPES = {
    **{name: code for code, name in _TYPE_NAMES.items()},
    **{"signed_char": "i1", "vtkidtype": "i4", "long": "i8", "unsigned_long": "u8", "bit": "u1"},
}
# In the order of PolyData's cell data.
_POLYDATA_TYPES = {
    b"VERTICES": vtk_grids.POLY_VERTEX,
    b"LINES": vtk_grids.POLY_LINE,
    b"POLYGONS": vtk_grids.POLYGON,
    b"TRIANGLE_STRIPS": vtk_grids.STRIP,
}
# The role and the width of sections that begin with "KEYWORD name type".
_FIXED_WIDTH_SECTIONS = {
    "VECTORS": ("Vectors", 3),
    "NORMALS": ("Normals", 3),
    "TENSORS": ("Tensors", 9),
    "TENSORS6": ("Tensors", 6),
    "GLOBAL_IDS": ("GlobalIds", 1),
    "PEDIGREE_IDS": ("PedigreeIds", 1),
    "EDGE_FLAGS": ("EdgeFlag", 1),
}
_SECTION_KEYWORDS = {value: keyword for keyword, value in _FIXED_WIDTH_SECTIONS.items()}


def _get_dtype(type_name: str) -> np.dtype[Any]:
    name = type_name.lower()
    if name not in _TYPES and not re.fullmatch(r"(vtktype)?(u?int(8|16|32|64)|float(32|64))", name):
        raise ValueError(f"it has values of the unsupported type {type_name[:40]!r}")
    return np.dtype(_TYPES.get(name) or name.removeprefix("vtktype"))


class _Reader:
    """A cursor in a file. It allocates nothing for a count that the file does not hold."""

    def __init__(self, path: Path) -> None:
        self.data = path.read_bytes()
        if b"\n" not in self.data:
            self.data = self.data.replace(b"\r", b"\n")
        header = _HEADER.match(self.data)
        if not header:
            as_text(self.data[:8])
            raise ValueError("it does not begin with VTK's header")
        if header[2].upper() not in (b"UNSTRUCTURED_GRID", b"POLYDATA"):
            raise ValueError(f"it is {header[2].decode()}; extract its surface first")
        self.is_text, self.offset = header[1].upper() == b"ASCII", header.end()
        self.omitted: list[str] = []

    def consume(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        if match := pattern.match(self.data, self.offset):
            self.offset = match.end()
        return match

    def read_words(self) -> list[str]:
        """Read the next line that is not blank, after any METADATA block."""
        self.consume(_METADATA)
        line = self.consume(_LINE)
        return line[1].decode(errors="replace").split() if line else []

    def read_values(self, name: str, count: int, type_name: str = "int") -> Array:
        dtype, start = _get_dtype(type_name), self.offset
        if self.is_text:
            word_count = min(count, len(self.data))
            self.offset = _skip_numbers(np.frombuffer(self.data, np.uint8), start, word_count)
            values = cast_losslessly(scan(self.data[start : self.offset]).values, dtype)
        elif type_name == "bit":
            self.offset += (count + 7) // 8
            values = np.unpackbits(np.frombuffer(self.data[start : self.offset], np.uint8))[:count]
        else:
            self.offset = min(start + count * dtype.itemsize, len(self.data))
            stored_count = (self.offset - start) // dtype.itemsize
            values = np.frombuffer(self.data, dtype.newbyteorder(">"), stored_count, start)
        return check_count(name, values, count)

    def read_section(self, header: re.Match[bytes] | None, count: int, type_name: bytes) -> Array:
        if not header:
            raise ValueError("it is cut short among its cells")
        name, self.offset = header[0].split()[0].decode(), header.end()
        values = self.read_values(name, count, type_name.decode())
        if self.is_text and _NUMBER.match(self.data, self.offset):
            raise ValueError(f"it claims {count} values for {name}, but holds more")
        if name.upper() != "POINTS" and values.dtype.kind == "f":
            raise ValueError(f"its {name} must be integers of the type {type_name.decode()}")
        return values

    def read_geometry(self) -> tuple[Array, Cells]:
        """Read the points and cells, and stop before the point or cell data."""
        verts, types, blocks = None, np.zeros(0, np.int64), {}
        while section := (
            _SECTION.match(self.data, self.offset) if verts is not None else None
        ) or _LATER_SECTION.search(self.data, self.offset):
            name, count = section[1].upper(), int(section[2])
            if name.endswith(b"_DATA"):
                self.offset = section.start()
                break
            if name == b"POINTS":
                verts = self.read_section(section, 3 * count, section[3])
            elif name == b"CELL_TYPES":
                types = self.read_section(section, count, b"int")
            elif part := _PART.match(self.data, section.end()):  # from version 5
                sizes = np.diff(self.read_section(part, count, part[1]).astype(np.int64))
                part = _PART.search(self.data, self.offset)
                blocks[name] = (
                    self.read_section(part, int(section[3]), part[1] if part else b""),
                    sizes,
                )
            else:
                values = self.read_section(section, int(section[3]), b"int").astype(np.int64)
                is_size = _find_sizes(values)
                blocks[name] = values[~is_size], check_count("cells", values[is_size], count)
        if verts is None:
            raise ValueError("it has no POINTS")
        cells = [Cells(*blocks[b"CELLS"], types)] if b"CELLS" in blocks else []
        for name, cell_type in _POLYDATA_TYPES.items():
            if name in blocks:
                cells.append(Cells(*blocks[name], np.full(len(blocks[name][1]), cell_type)))
        return verts, vtk_grids.concatenate_cells(cells)

    def read_arrays(self) -> list[DataArray]:
        """Read data arrays up to the points or the end. A malformed one is named in `omitted`."""
        arrays: list[DataArray] = []
        association: Association = "field"
        row_count = 0
        while (words := self.read_words()) and words[0].upper() != "POINTS":
            try:
                if words[0].upper() in ("POINT_DATA", "CELL_DATA"):
                    association = "point" if words[0].upper() == "POINT_DATA" else "cell"
                    row_count = int(words[1])
                    continue
                for role, name, rows, width, kind in self._parse_array_headers(words, row_count):
                    values = self._read_array(unquote(name), rows, width, kind)
                    if values is not None and words[0].upper() == "COLOR_SCALARS" and self.is_text:
                        values = (values.clip(0, 1) * 255).round().astype(np.uint8)
                    if words[0].upper() == "LOOKUP_TABLE":
                        self.omitted.append(f"the lookup table {name!r}")
                    elif values is not None:
                        arrays.append(DataArray(association, unquote(name), values, role))
            except (ValueError, IndexError) as error:
                self.omitted.append(f"the arrays from {' '.join(words)[:60]!r} on ({error})")
                break
        return arrays

    def _parse_array_headers(
        self, words: list[str], row_count: int
    ) -> Iterator[tuple[str, str, int, int, str]]:
        """Yield the role, name, row count, width and type of each array in a section."""
        color_type = "float" if self.is_text else "unsigned_char"
        match words[0].upper(), *words[1:]:
            case "SCALARS", name, type_name, *width:
                self.consume(_LOOKUP_TABLE)
                yield "Scalars", name, row_count, int(width[0]) if width else 1, type_name
            case "COLOR_SCALARS", name, channel_count:
                yield "Scalars", name, row_count, int(channel_count), color_type
            case "LOOKUP_TABLE", name, color_count:
                yield "", name, int(color_count), 4, color_type
            case "TEXTURE_COORDINATES", name, dimension, type_name:
                yield "TCoords", name, row_count, int(dimension), type_name
            case "FIELD", _, array_count:
                for _ in range(int(array_count)):
                    if (header := self.read_words()) != ["NULL_ARRAY"]:
                        yield "", header[0], int(header[2]), int(header[1]), header[3]
            case keyword, name, type_name if keyword in _FIXED_WIDTH_SECTIONS:
                role, fixed_width = _FIXED_WIDTH_SECTIONS[keyword]
                yield role, name, row_count, fixed_width, type_name
            case _:
                raise ValueError("unknown section")

    def _read_array(self, name: str, row_count: int, width: int, type_name: str) -> Array | None:
        if row_count < 0 or width < 1:
            raise ValueError(f"invalid shape ({row_count}, {width})")
        if type_name.lower() not in ("string", "utf8_string"):
            values = self.read_values(name, row_count * width, type_name)
            return values.astype(values.dtype.newbyteorder("=")).reshape(row_count, width)
        self.omitted.append(f"the string array {name!r}")
        for _ in range(row_count * width):
            if self.is_text:
                self.offset = self.data.index(b"\n", self.offset) + 1
            else:  # The two highest bits give the size of a string's length.
                size = 8 >> (self.data[self.offset] >> 6)
                length = int.from_bytes(self.data[self.offset : self.offset + size])
                self.offset = min(self.offset + size + length % (1 << 8 * size - 2), len(self.data))
        return None


@jit
def _skip_numbers(text: Array, offset: int, count: int) -> int:
    """Return the offset after `count` words, or of an earlier keyword."""
    for _ in range(count):
        while offset < len(text) and text[offset] <= 32:
            offset += 1
        if offset == len(text):
            break
        letter = text[offset] | 32
        if 97 <= letter <= 122 and letter != 105 and letter != 110:  # but "inf" and "nan"
            break
        while offset < len(text) and text[offset] > 32:
            offset += 1
    return offset


@jit
def _find_sizes(values: Array) -> Array:
    """Each cell is its number of corners, and then the corners."""
    is_size, offset = np.zeros(len(values), np.bool_), 0
    while offset < len(values):
        is_size[offset] = True
        offset += 1 + min(max(values[offset], 0), len(values))
    return is_size


def read(path: Path) -> Polygons:
    return vtk_grids.extract_polygons(*_Reader(path).read_geometry())


def read_surface(path: Path) -> Surface:
    reader = _Reader(path)
    start, field_arrays = reader.offset, reader.read_arrays()
    reader.offset = start
    verts, cells = reader.read_geometry()
    arrays = field_arrays + reader.read_arrays()
    return vtk_grids.build_surface(verts, cells, arrays, reader.omitted)


def write_surface(path: Path, surface: Surface, side_files: SideFiles) -> None:
    verts, (corners, sizes, types), arrays = vtk_grids.build_grid(surface)
    cells = _prepend_sizes(corners.astype(np.int32), sizes)
    # More readers know all the type names of version 4.2 than of 5.1.
    sections = [
        ("# vtk DataFile Version 4.2\ngeomrecon\nBINARY\nDATASET UNSTRUCTURED_GRID", None),
        *_format_arrays(arrays, "field"),
        (f"POINTS {len(verts)} {_get_type_name(verts)}", verts),
        (f"CELLS {len(sizes)} {len(cells)}", cells),
        (f"CELL_TYPES {len(types)}", types.astype(np.int32)),
    ]
    if point_sections := _format_arrays(arrays, "point"):
        sections += [(f"POINT_DATA {len(verts)}", None), *point_sections]
    if cell_sections := _format_arrays(arrays, "cell"):
        sections += [(f"CELL_DATA {len(types)}", None), *cell_sections]
    with path.open("wb") as file:
        for header, values in sections:
            file.write(header.encode() + b"\n")
            if values is not None:
                file.write(values.astype(values.dtype.newbyteorder(">"), order="C").data)
                file.write(b"\n")


def _prepend_sizes(corners: Array, sizes: Array) -> Array:
    if (sizes == 3).all():  # Several times as fast as `np.insert`.
        values = np.empty(len(sizes), [("size", np.int32), ("corners", "V12")])
        values["size"], values["corners"] = 3, corners.view("V12")
        return values.view(np.int32)
    return np.insert(corners, sizes.cumsum() - sizes, sizes)


def _get_type_name(values: Array) -> str:
    return _TYPE_NAMES[values.dtype.str[1:]]


def _format_arrays(
    arrays: list[DataArray], association: Association
) -> list[tuple[str, Array | None]]:
    """Return the header and the values of each section."""
    sections: list[tuple[str, Array | None]] = []
    fields, used_roles = [], set()
    for _, name, values, role in (array for array in arrays if array.association == association):
        if values.dtype.kind != "f" and values.itemsize == 8:
            # Readers disagree on the name of 64-bit integers, so only large values use them.
            values = cast_losslessly(values, np.dtype(np.int32))
        name, type_name, width = quote(name, safe="/:()[]"), _get_type_name(values), values.shape[1]
        # By default, VTK reads only the first section with each role.
        role = "" if role in used_roles else role
        used_roles.add(role)
        if role == "Scalars" and width <= 4:
            sections.append((f"SCALARS {name} {type_name} {width}\nLOOKUP_TABLE default", values))
        elif role == "TCoords" and width <= 3:
            sections.append((f"TEXTURE_COORDINATES {name} {width} {type_name}", values))
        elif keyword := _SECTION_KEYWORDS.get((role, width)):
            sections.append((f"{keyword} {name} {type_name}", values))
        else:
            fields.append((f"{name} {width} {len(values)} {type_name}", values))
    return [*sections, (f"FIELD FieldData {len(fields)}", None), *fields] if fields else sections
