"""STL, binary or text. It stores each triangle's own corners, so equal ones are welded."""

import codecs
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.formats.attributes import Encoding, get_source_data, list_other_contents
from geomrecon.io.formats.text import Rows, as_text, encode_line, format_rows, scan
from geomrecon.io.polygons import Polygons, build_triangulation, weld
from geomrecon.io.side_files import SideFiles
from geomrecon.io.surfaces import FACE_COLOR, Attribute, Source, Surface

_HEADER_SIZE = 84  # with the facet count
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_LAST_LINE = re.compile(rb"end ?solid[^\r\n]*[\s\x1a]*\Z", re.IGNORECASE)
_KEYWORD = re.compile(rb"\s(?:(end)\s*)?(facet|loop|vertex|solid)(?!\S)", re.IGNORECASE)
_SOLID = re.compile(rb"\n[ \t]*+solid(?!\S)([^\n]*)", re.IGNORECASE)
_TEXT_FACET = (
    b"facet normal %s\n outer loop\n  vertex %s\n  vertex %s\n  vertex %s\n endloop\nendfacet\n"
)
# VisCAM sets this bit on a facet with a color. Materialise clears it, and swaps red and blue.
_COLOR_FLAG = 1 << 15
_RGB_SHIFTS = np.array([10, 5, 0])
_FIVE_BIT_COLORS = Encoding((), np.dtype(np.uint16), 31)


class _BinarySource(NamedTuple):
    header: bytes
    attribute_words: Array


def read(path: Path) -> Polygons:
    data = path.read_bytes()
    if _is_binary(data):
        return _weld_facets(_read_binary(data))
    return _read_text(as_text(data))[0]


def _is_binary(data: bytes) -> bool:
    """Binary files may begin with "solid" too, but have a zero byte within the first facet."""
    facet_count = _get_facet_count(data)
    if len(data) == _HEADER_SIZE + facet_count * _FACET.itemsize:
        return True
    is_utf16 = data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return b"\0" in data[: _HEADER_SIZE + _FACET.itemsize] and not is_utf16


def _get_facet_count(data: bytes | memoryview) -> int:
    return int.from_bytes(data[_HEADER_SIZE - 4 : _HEADER_SIZE], "little")


def _read_binary(data: bytes) -> Array:
    """Return the facets, including those past the declared count and of concatenated files."""
    solids, rest = [], memoryview(data)
    while True:
        declared_count = _get_facet_count(rest)
        actual_count, remainder = divmod(len(rest) - _HEADER_SIZE, _FACET.itemsize)
        message = (
            f"its header claims {declared_count} triangles, but it holds {max(actual_count, 0)}"
        )
        if declared_count > actual_count:
            raise ValueError(message)
        facets = np.frombuffer(rest, _FACET, actual_count, _HEADER_SIZE)
        solids.append(facets[:declared_count])
        rest = rest[_HEADER_SIZE + solids[-1].nbytes :]
        if _has_valid_normal(facets[declared_count:][:2]).all():
            # Streaming exporters leave the count at 0. Others pad the file with zeros.
            surplus = facets[declared_count:]
            if _has_valid_normal(surplus).all():
                solids.append(surplus[surplus["corners"].any((1, 2))])
                break
        if not 0 < _get_facet_count(rest) * _FACET.itemsize <= len(rest) - _HEADER_SIZE:
            if not remainder:  # Otherwise the rest is a note, which some exporters append.
                raise ValueError(message)
            break
    solids = [facets for facets in solids if len(facets)] or solids[:1]
    return np.concatenate(solids) if len(solids) > 1 else solids[0]


def _has_valid_normal(facets: Array) -> Array:
    """Tell facets from other bytes: their normals are unit vectors or zero."""
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(facets["normal"].astype(np.float64), axis=1)
    return (lengths == 0) | (np.abs(lengths - 1) < 0.01)


def _weld_facets(facets: Array) -> Polygons:
    verts, corners = weld(facets["corners"].reshape(-1, 3))
    return Polygons.of_triangles(verts, corners.reshape(-1, 3))


def _read_text(text: bytes) -> tuple[Polygons, Rows]:
    if not _LAST_LINE.search(text[-1024:]):
        raise ValueError("it is cut short, or is not STL: its last line is not endsolid")
    try:
        return _parse_facets(text)
    except ValueError as error:
        # Line breaks are optional. The first error has the file's own line number.
        try:
            return _parse_facets(_KEYWORD.sub(rb"\n\1\2", text))
        except ValueError:
            raise error from None


def _parse_facets(text: bytes) -> tuple[Polygons, Rows]:
    corners, facets = scan(text, b"vertex"), scan(text, b"endfacet")
    sizes = np.diff(np.searchsorted(corners.positions, facets.positions), prepend=0)
    facets.require(sizes >= 3, "ends a facet that does not have three vertices")
    if len(corners.positions) != sizes.sum() or (not len(sizes) and b"endfacet" in text.lower()):
        raise ValueError("its last facet has no endfacet line")
    if (sizes > 3).any() and text.lower().count(b"endloop") != len(sizes):
        facets.require(sizes == 3, "ends a facet that does not have exactly one loop")
    return Polygons(*weld(corners.points()), sizes), facets


def read_surface(path: Path) -> Surface:
    data = path.read_bytes()
    if _is_binary(data):
        facets, header = _read_binary(data), data[: _HEADER_SIZE - 4]
        polygons, words = _weld_facets(facets), facets["attribute"].copy()
        colors = _decode_colors(header, words)
        attributes = {} if colors is None else {FACE_COLOR: Attribute(colors, "face")}
        contents = ("STL attribute bytes",) if colors is None and words.any() else ()
        source = Source((".stl",), _BinarySource(header, words), contents)
        faces = build_triangulation(polygons).faces
        return Surface(polygons.verts, faces, attributes, source=source)
    polygons, rows = _read_text(as_text(data))
    faces, _, parents = build_triangulation(polygons)
    solids = list(_SOLID.finditer(b"\n" + rows.text.replace(b"\r", b"\n")))
    names = [solid[1].strip().decode(errors="replace") for solid in solids]
    if len(names) < 2 and not any(names):
        return Surface(polygons.verts, faces)
    face_parts = np.searchsorted([solid.start() for solid in solids], rows.positions[parents]) - 1
    return Surface(polygons.verts, faces, parts=names, face_parts=face_parts)


def _decode_colors(header: bytes, words: Array) -> Array | None:
    colors = (words[:, None] >> _RGB_SHIFTS & 31).astype(np.float32) / 31
    has_flag = (words >= _COLOR_FLAG)[:, None]
    if default := re.search(rb"COLOR=(.{3})", header, re.DOTALL):
        default_color = np.frombuffer(default[1], np.uint8) / np.float32(255)
        # Exporters that know nothing of facet colors leave every word at 0.
        return np.where(has_flag | (not words.any()), default_color, colors[:, ::-1])
    return np.where(has_flag, colors, np.float32(1)) if has_flag.any() else None


def find_discarded_data(surface: Surface) -> list[str]:
    if FACE_COLOR not in surface.attributes:
        return list_other_contents(surface, ["part names"])
    discarded, colors = (
        list_other_contents(surface, [FACE_COLOR]),
        surface.attributes[FACE_COLOR][0],
    )
    error = np.abs(_FIVE_BIT_COLORS.encode(colors[:, :3]) / 31 - colors[:, :3]).max(initial=0)
    if error > 1 / 255 and not get_source_data(surface, _BinarySource):
        discarded.append("the precision of face colors beyond 5 bits per channel")
    if (colors[:, 3:] != 1).any():
        discarded.append("the alpha of face colors")
    return discarded


def write_surface(path: Path, surface: Surface, side_files: SideFiles) -> None:
    """Only binary files have colors, and only text files have part names."""
    facets = np.zeros(len(surface.faces), _FACET)
    facets["corners"] = corners = surface.verts.astype(np.float32).take(surface.faces, 0)
    with np.errstate(all="ignore"):
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals /= np.sqrt(np.einsum("ij,ij->i", normals, normals))[:, None]
    facets["normal"] = np.where(np.isfinite(normals), normals, 0)
    header = b"geomrecon".ljust(_HEADER_SIZE - 4)
    if source := get_source_data(surface, _BinarySource):
        header, facets["attribute"] = source.header, np.resize(source.attribute_words, len(facets))
    elif FACE_COLOR in surface.attributes:
        levels = _FIVE_BIT_COLORS.encode(surface.attributes[FACE_COLOR].values[:, :3])
        facets["attribute"] = (levels << _RGB_SHIFTS).sum(1) | _COLOR_FLAG
    elif surface.parts and surface.face_parts is not None and len(facets):
        _write_text(path, facets, [*surface.parts, ""], surface.face_parts)
        return
    with path.open("wb") as file:
        file.writelines([header, len(facets).to_bytes(4, "little"), facets.data])


def _write_text(path: Path, facets: Array, names: list[str], face_parts: Array) -> None:
    order = face_parts.argsort(kind="stable")
    part_indices, starts = np.unique(face_parts[order], return_index=True)
    with path.open("wb") as file:
        for index, solid in zip(part_indices, np.split(facets[order], starts[1:]), strict=True):
            vectors = np.concatenate([solid["normal"][:, None], solid["corners"]], 1).reshape(-1, 3)
            file.write(encode_line(f"solid {names[index]}"))
            file.write(_TEXT_FACET * len(solid) % tuple(format_rows(b"", vectors).splitlines()))
            file.write(encode_line(f"endsolid {names[index][:200]}"))
