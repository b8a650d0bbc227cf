"""PLY's container: a header, and elements whose rows hold scalars and lists.

A text body is read as if it were binary with every property a double.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from geomrecon._kernels.cpu import Array, jit
from geomrecon.io.formats.attributes import cast_losslessly
from geomrecon.io.formats.text import Rows, as_text, decode_text, encode_line, scan
from geomrecon.io.polygons import ranges

_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_STANDARD_TYPES = {
    **{"char": "i1", "short": "i2", "int": "i4", "float": "f4", "double": "f8"},
    **{"uchar": "u1", "ushort": "u2", "uint": "u4"},
}
_TYPES = {
    **_STANDARD_TYPES,
    **{"float32": "f4", "float64": "f8"},
    **{f"{kind}{8 * n}": f"{kind[0]}{n}" for kind in ("int", "uint") for n in (1, 2, 4, 8)},
}
_TYPE_NAMES = {np.dtype(code): name for name, code in _STANDARD_TYPES.items()}
_HEADER_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r|\Z)")


class Property(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    length_dtype: np.dtype[Any] | None  # None for a scalar


class Element(NamedTuple):
    name: str
    row_count: int
    properties: list[Property]

    def get_widths(self, is_text: bool) -> Array:
        """Return (P, 2) sizes, in items of the body, of each list's length and of each value."""
        sizes = [
            (0 if length_dtype is None else length_dtype.itemsize, dtype.itemsize)
            for _, dtype, length_dtype in self.properties
        ]
        widths = np.array(sizes, np.int64).reshape(-1, 2)
        return widths.clip(max=1) if is_text else widths


class Column(NamedTuple):
    """The values of one property: concatenated lists of `sizes`, or one scalar for each row."""

    name: str
    values: Array
    sizes: Array | None = None


class File(NamedTuple):
    byte_order: str  # empty for text
    comments: list[str]  # whole lines
    elements: list[Element]
    body: Array
    has_undeclared_values: bool = False


def read_file(path: Path) -> File:
    data = path.read_bytes()
    end = _HEADER_END.search(data)
    if not as_text(data[:8]).lower().startswith(b"ply"):
        raise ValueError("it does not begin with ply")
    if not end:
        raise ValueError("its header is cut short: end_header is missing")
    byte_order, comments, elements = _parse_header(data[: end.start()])
    if byte_order:
        return File(byte_order, comments, elements, np.frombuffer(data, np.uint8, offset=end.end()))
    rows = scan(as_text(data), start=len(as_text(data[: end.end()])))
    body = _remove_undeclared_values(rows, elements)
    return File("", comments, elements, body, len(body) < len(rows.values))


def _parse_header(header: bytes) -> tuple[str, list[str], list[Element]]:
    byte_order, comments = None, []
    elements: list[Element] = []
    for number, line in enumerate(map(decode_text, header.splitlines()[1:]), 2):
        match line.split():
            case ["format", name, *_] if name in _BYTE_ORDERS:
                byte_order = _BYTE_ORDERS[name]
            case ["element", name, count] if count.isdecimal() and byte_order is not None:
                elements.append(Element(name, int(count), []))
            case ["property", item, name] if elements and item in _TYPES:
                elements[-1].properties.append(Property(name, np.dtype(_TYPES[item]), None))
            case ["property", "list", size, item, name] if elements and {size, item} <= {*_TYPES}:
                dtypes = np.dtype(_TYPES[item]), np.dtype(_TYPES[size])
                elements[-1].properties.append(Property(name, *dtypes))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"line {number} of its header is not valid: {line[:60]!r}")
            case ["comment" | "obj_info", *_]:
                comments.append(line.strip())
    return byte_order or "", comments, elements


def _remove_undeclared_values(rows: Rows, elements: list[Element]) -> Array:
    """If each row has its own line, drop the values that follow its declared properties."""
    elements = [element for element in elements if element.properties]
    if not elements or sum(element.row_count for element in elements) != len(rows.positions):
        return rows.values
    lengths, start = [], 0
    for element in elements:
        offsets = rows.offsets[start : start + element.row_count + 1]
        lengths.append(_measure_rows(rows.values, offsets, element.get_widths(is_text=True)))
        start += element.row_count
    declared_lengths = np.concatenate(lengths)
    if (declared_lengths < 0).any() or declared_lengths.sum() == len(rows.values):
        return rows.values
    return rows.values[ranges(rows.offsets[:-1], declared_lengths)]


@jit
def _measure_rows(values: Array, offsets: Array, widths: Array) -> Array:
    """Return the number of values that each line needs, or -1 from the first short line on."""
    lengths = np.full(len(offsets) - 1, -1)
    for row in range(len(lengths)):
        offset, end = offsets[row], offsets[row + 1]
        for index in range(len(widths)):
            if offset >= end or (widths[index, 0] and not 0 <= values[offset] < end - offset):
                return lengths
            offset += 1 + (int(values[offset]) if widths[index, 0] else 0)
        lengths[row] = offset - offsets[row]
    return lengths


def read_columns(file: File, indices: Sequence[Sequence[int]]) -> list[list[Column]]:
    """Read the properties at `indices` of each element. A text body gives float64 values."""
    body, result = file.body, []
    for element, property_indices in zip(file.elements, indices, strict=True):
        # Reading any one property gives the length of the element.
        required = property_indices or range(len(element.properties))[:1]
        columns = [_read_column(body, element, index, file.byte_order) for index in required]
        result.append([column for column, _ in columns[: len(property_indices)]])
        body = body[columns[0][1] :] if columns else body
    if body.tobytes().strip(b"\0 \t\r\n\x1a") if file.byte_order else len(body):
        raise ValueError("it holds more data than its header declares")
    return result


def _read_column(body: Array, element: Element, index: int, byte_order: str) -> tuple[Column, int]:
    """Also return how many items of `body` the element takes."""
    row_count, widths = element.row_count, element.get_widths(is_text=not byte_order)
    name, dtype, length_dtype = element.properties[index]
    dtype = dtype.newbyteorder(">" if byte_order == ">" else "<") if byte_order else body.dtype
    row_length = int(np.where(widths[:, 0], widths[:, 0], widths[:, 1]).sum())  # with empty lists
    length, sizes = row_count * row_length, None
    if length <= len(body) and widths[:, 0].any():
        values, sizes, length = _walk(body, row_count, widths, index, byte_order == ">")
        values = values.view(dtype)
    elif length <= len(body):
        start, width = widths[:index, 1].sum(), widths[index, 1]
        values = body[:length].reshape(row_count, row_length)[:, start : start + width]
        values = values.view(dtype)[:, 0]
    if length > len(body):
        raise ValueError(f"its header claims {row_count} of {element.name!r}, but it holds fewer")
    return Column(name, values, None if length_dtype is None else sizes), length


@jit
def _walk(
    body: Array, row_count: int, widths: Array, property_index: int, is_big_endian: bool
) -> tuple[Array, Array, int]:
    """Copy one property out of rows that vary in length. Stop at the end of `body`."""
    values, sizes = np.empty(len(body), body.dtype), np.empty(row_count, np.int64)
    offset = value_count = 0
    for row in range(row_count):
        for index in range(len(widths)):
            prefix, width = widths[index, 0], widths[index, 1]
            if offset + prefix > len(body):
                return values[:0], sizes, len(body) + 1
            size = 0.0 if prefix else 1.0
            for byte in range(prefix):
                size = size * 256 + body[offset + (byte if is_big_endian else prefix - 1 - byte)]
            offset += prefix
            if not 0 <= size * width <= len(body) - offset:
                return values[:0], sizes, len(body) + 1
            span = int(size) * width
            if index == property_index:
                sizes[row] = size
                for step in range(span):
                    values[np.uint64(value_count + step)] = body[np.uint64(offset + step)]
                value_count += span
            offset += span
    return values[:value_count], sizes, offset


def write_file(
    path: Path, comments: Sequence[str], elements: Sequence[tuple[str, int, Sequence[Column]]]
) -> None:
    """Write a little-endian file with the given (name, row count, columns) elements."""
    header, chunks = ["ply", "format binary_little_endian 1.0", *comments], []
    for element_name, row_count, columns in elements:
        header.append(f"element {element_name} {row_count}")
        fields = []  # the values, and their number in each row if that varies
        for name, values, sizes in columns:
            if values.dtype not in _TYPE_NAMES:
                values = cast_losslessly(values, np.dtype(np.int32))
                values = values if values.dtype == np.int32 else values.astype(np.float64)
            list_type, is_ragged = "", False
            if sizes is not None:
                maximum = sizes.max(initial=0)
                length_dtype = np.dtype(np.uint8 if maximum < 256 else np.int32)
                list_type = f"list {_TYPE_NAMES[length_dtype]} "
                is_ragged = len(values) != maximum * row_count
                fields.append(Column(name, sizes.astype(length_dtype)))
            header.append(f"property {list_type}{_TYPE_NAMES[values.dtype]} {name}")
            fields.append(Column(name, values, sizes if is_ragged else None))
        if row_count and fields:
            chunks.append(_interleave_fields(fields, row_count).data)
    with path.open("wb") as file:
        file.writelines([*map(encode_line, header), b"end_header\n"])
        file.writelines(chunks)


def _interleave_fields(fields: list[Column], row_count: int) -> Array:
    fields = [field for field in fields if len(field.values)]
    if all(field.sizes is None for field in fields):
        arrays = [values.reshape(row_count, -1) for _, values, _ in fields]
        rows = np.empty(row_count, [("", f"V{array[0].nbytes}") for array in arrays])
        for name, array in zip(rows.dtype.names or (), arrays, strict=True):
            rows[name] = array.view(rows.dtype[name])[:, 0]
        return rows
    byte_counts = np.empty((row_count, len(fields)), np.int64)
    for index, (_, values, sizes) in enumerate(fields):
        byte_counts[:, index] = (
            values.nbytes // row_count if sizes is None else sizes * values.itemsize
        )
    starts = byte_counts.cumsum().reshape(byte_counts.shape) - byte_counts
    data = np.empty(byte_counts.sum(), np.uint8)
    for index, field in enumerate(fields):
        field_bytes = np.ascontiguousarray(field.values).view(np.uint8)
        data[ranges(starts[:, index], byte_counts[:, index])] = field_bytes
    return data
