"""Reads Wavefront OBJ. The `v` statements are the vertices: no seam or material splits one."""

import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.deformation import compute_area_vectors, normalize
from geomrecon.io.formats.attributes import POINTS_AND_LINES, normalize_colors
from geomrecon.io.formats.mtl import Library, read_library, split_statement
from geomrecon.io.formats.obj_writer import ObjSource, find_discarded_data, write_surface
from geomrecon.io.formats.text import (
    Rows,
    as_text,
    decode_text,
    get_columns,
    join_continued_lines,
    replace_surrogates,
    scan,
)
from geomrecon.io.polygons import Polygons, Triangulation, build_triangulation, check_polygons
from geomrecon.io.surfaces import COLOR, NORMAL, UV, Attribute, Material, Source, Surface

__all__ = ["find_discarded_data", "read", "read_surface", "write_surface"]

_FREE_FORM = "free-form curves and surfaces"
_FREE_FORM_KEYWORDS = {
    *("vp", "cstype", "deg", "bmat", "step", "curv", "curv2", "surf", "parm", "trim", "hole"),
    *("scrv", "sp", "end", "con", "mg", "ctech", "stech", "bsp", "bzp", "cdc", "cdp", "res"),
}
_DISPLAY_KEYWORDS = {
    *("bevel", "c_interp", "d_interp", "lod", "maplib", "usemap", "shadow_obj", "trace_obj")
}
# Both patterns match after a line feed, which is much faster to search for than a line start.
_OTHER_STATEMENT = re.compile(rb"\n[ \t\v]*+(?!(?:v[tn]?|fo?)\s)([a-z][^\n]*)", re.IGNORECASE)
_POLYPAINT = re.compile(rb"\n#MRGB ((?:[0-9a-fA-F]{8})+)")
_HEADER_COMMENTS = re.compile(rb"(?:\s*+#[^\n]*+)*+")


def read(path: Path) -> Polygons:
    text = join_continued_lines(as_text(path.read_bytes()))
    polygons = _read_polygons(text)[0]
    if b"cstype" in text and re.search(rb"[\r\n][ \t]*surf\s", text):
        warnings.warn(f"{path}: skipped its {_FREE_FORM}; tessellate them first", stacklevel=2)
    return polygons


def _read_polygons(text: bytes) -> tuple[Polygons, Rows, Rows]:
    verts, faces = scan(text, b"v"), scan(text, b"f", b"fo", field=0)
    sizes = np.diff(faces.offsets)
    if len(sizes) and sizes[-1] < 3 and not {*text[faces.positions[-1] :]} & {*b"\r\n"}:
        raise ValueError("it is cut short: it ends in the middle of a face")
    faces.require(sizes >= 2, "has a face with too few corners")
    if not len(sizes) and re.search(rb"[\r\n][ \t]*(surf|curv|bsp|bzp|cdc|cdp)\s", text):
        raise ValueError(f"it holds only {_FREE_FORM} (NURBS); export it as a polygon mesh")
    return Polygons(verts.points(), _resolve_indices(faces, verts), sizes, first=1), verts, faces


def _resolve_indices(elements: Rows, targets: Rows) -> Array:
    """Return zero-based indices. A negative one counts back from the statement that has it."""
    indices, is_relative = elements.values - 1, elements.values < 0
    if is_relative.any():
        counts = np.searchsorted(targets.positions, elements.positions)
        absolute = elements.values + counts.repeat(np.diff(elements.offsets))
        indices = np.where(is_relative & (absolute >= 0), absolute, indices)
    return indices


def read_surface(path: Path) -> Surface:
    text = join_continued_lines(as_text(path.read_bytes()))
    polygons, verts, faces = _read_polygons(text)
    triangulation = build_triangulation(polygons)
    lines = b"\n" + text.replace(b"\r", b"\n")  # the text at index i is at i + 1 here
    statements = [(m.start(), *split_statement(m[1])) for m in _OTHER_STATEMENT.finditer(lines)]
    statements = [(position, keyword.lower(), rest) for position, keyword, rest in statements]
    keywords = {keyword for _, keyword, _ in statements}
    library = read_library(path, (rest for _, keyword, rest in statements if keyword == "mtllib"))
    omitted = _describe_unsupported_keywords(keywords)

    attributes = _read_vertex_colors(verts, lines, omitted)
    corner_masks = {}
    for key in (UV, NORMAL):
        if result := _read_corner_attribute(text, key, polygons, triangulation, omitted):
            attributes[key], corner_masks[key] = result

    elements = _read_points_and_lines(polygons, verts, faces, keywords, omitted)
    state_keywords = {"o", "g", "s", "usemtl", *_DISPLAY_KEYWORDS}
    statements = sorted([item for item in statements if item[1] in state_keywords] + elements)
    face_positions = faces.positions[triangulation.polygon_indices]
    face_indices = np.searchsorted(face_positions, [item[0] for item in statements]).tolist()
    statements = [(index, *item[1:]) for index, item in zip(face_indices, statements, strict=True)]
    materials, face_materials = _assign_materials(statements, library, len(face_positions))
    parts, face_parts, has_other_names = _assign_parts(statements, len(face_positions))

    is_smoothed = any(k == "s" and rest.lower() not in ("0", "off") for _, k, rest in statements)
    is_present = {
        POINTS_AND_LINES: bool(elements),
        "smoothing groups": is_smoothed and NORMAL not in attributes,
        "nested object and group names": has_other_names,
        **{f"OBJ {keyword} statements": True for keyword in sorted(keywords & _DISPLAY_KEYWORDS)},
        **{f"MTL {keyword!r}": True for keyword in sorted(library.unconverted_keywords)},
    }
    header = next(_HEADER_COMMENTS.finditer(lines))[0].splitlines()
    comments = [decode_text(line) for line in header if line.strip() and b"#MRGB" not in line]
    source = ObjSource(comments, library, statements, corner_masks, len(face_positions))
    return Surface(
        polygons.verts,
        triangulation.faces,
        attributes,
        materials,
        face_materials if materials else None,
        parts,
        face_parts if parts else None,
        Source((".obj",), source, tuple(filter(is_present.get, is_present))),
        tuple(dict.fromkeys(omitted)),
        tuple(library.unread_files),
    )


def _describe_unsupported_keywords(keywords: set[str]) -> list[str]:
    supported = {"o", "g", "s", "usemtl", "mtllib", "l", "p", *_DISPLAY_KEYWORDS}
    return [
        _FREE_FORM if keyword in _FREE_FORM_KEYWORDS else f"OBJ {keyword[:40]!r} statements"
        for keyword in sorted(keywords - supported)
    ]


def _read_vertex_colors(verts: Rows, lines: bytes, omitted: list[str]) -> dict[str, Attribute]:
    starts, counts = verts.offsets[:-1] + 3, np.diff(verts.offsets) - 3
    has_color = counts >= 3
    if (counts > 4).any() or (verts.values[starts[(counts > 0) & ~has_color]] != 1).any():
        omitted.append("vertex values other than coordinates and colors")
    if has_color.any():
        values = get_columns(verts.values, starts, counts * has_color, min(counts.max(), 4), np.nan)
        return {COLOR: Attribute(normalize_colors(values, default=1))}
    # ZBrush writes a mask and a color for each vertex in comments, as hexadecimal MMRRGGBB.
    polypaint = np.frombuffer(bytes.fromhex(b"".join(_POLYPAINT.findall(lines)).decode()), np.uint8)
    if len(polypaint) == 4 * len(starts):
        return {COLOR: Attribute(polypaint.reshape(-1, 4)[:, 1:] / np.float32(255))}
    if len(polypaint):
        omitted.append("MRGB colors that do not match the vertex count")
    return {}


def _read_corner_attribute(
    text: bytes, key: str, polygons: Polygons, triangulation: Triangulation, omitted: list[str]
) -> tuple[Attribute, Array] | None:
    """Return `UV` or `NORMAL`, and an (F, 3) mask of the corners for which the file has it."""
    keyword, field = ("vt", 1) if key == UV else ("vn", 2)
    try:
        rows = scan(text, keyword.encode())
        if not len(rows.positions):
            return None
        indices = _resolve_indices(scan(text, b"f", b"fo", field=field), rows)
    except ValueError as error:
        omitted.append(f"OBJ {keyword} statements ({error})")
        return None
    counts = np.diff(rows.offsets)
    values = np.nan_to_num(get_columns(rows.values, rows.offsets[:-1], counts, 3, 0))
    if key == UV and not values[:, 2].any():
        values = values[:, :2]
    indices = indices[triangulation.corner_indices]
    mask = (indices >= 0) & (indices < len(values))
    if not mask.any():
        if len(values) == len(polygons.verts):  # Scanners write one for each `v`, without indices.
            return Attribute(values), ~mask
        omitted.append(f"OBJ {keyword} statements that no face uses")
        return None
    indices = np.where(mask, indices, len(values)).astype(np.int64)
    if key == UV and not mask.all():
        values = np.pad(values, [(0, 1), (0, 0)])
    elif not mask.all():
        is_partial = ~mask.all(1)
        indices += ~mask * (is_partial.cumsum() - 1)[:, None]
        areas = compute_area_vectors(polygons.verts, triangulation.faces[is_partial])
        values = np.concatenate([values, normalize(areas)])
    return Attribute(values, "corner", indices), mask


def _read_points_and_lines(
    polygons: Polygons, verts: Rows, faces: Rows, keywords: set[str], omitted: list[str]
) -> list[tuple[int, str, str]]:
    """Return `p` and `l` statements with absolute indices. A face with two corners is a line."""

    def format_indices(corners: Array, rows: Rows, row: int) -> str:
        indices = corners[rows.offsets[row] : rows.offsets[row + 1]]
        return " ".join(str(int(index) + 1) for index in indices)

    statements = [
        (int(faces.positions[row]), "l", format_indices(polygons.corners, faces, row))
        for row in np.flatnonzero(polygons.sizes == 2).tolist()
    ]
    for keyword in sorted(keywords & {"l", "p"}):
        try:
            rows = scan(verts.text, keyword.encode(), field=0)
            corners = _resolve_indices(rows, verts)
            check_polygons(Polygons(polygons.verts, corners, np.diff(rows.offsets), first=1))
            if scan(verts.text, keyword.encode(), field=1).values.any():
                omitted.append(f"texture coordinates of {POINTS_AND_LINES}")
        except ValueError:
            omitted.append(f"OBJ {keyword} statements with invalid indices")
            continue
        for row, position in enumerate(rows.positions.tolist()):
            statements.append((position, keyword, format_indices(corners, rows, row)))
    return statements


def _assign_materials(
    statements: list[tuple[int, str, str]], library: Library, face_count: int
) -> tuple[list[Material], Array]:
    indices: dict[str, int] = {}
    starts, values = [0], [-1]
    for start, keyword, name in statements:
        if keyword == "usemtl":
            if name not in library.materials and name.partition(" #")[0] in library.materials:
                name = name.partition(" #")[0]
            starts.append(start)
            values.append(indices.setdefault(name, len(indices)) if name else -1)
    materials = [library.materials.get(x) or Material(replace_surrogates(x)) for x in indices]
    return materials, np.repeat(values, np.diff([*starts, face_count]))


def _assign_parts(
    statements: list[tuple[int, str, str]], face_count: int
) -> tuple[list[str], Array, bool]:
    """A part is an object, or a group if its object has several. Also tell if a name is unused."""
    starts, names = [0], [("", "")]
    for start, keyword, name in statements:
        if keyword in ("o", "g"):
            starts.append(start)
            names.append((name, "") if keyword == "o" else (names[-1][0], name))
    lengths = np.diff([*starts, face_count])
    pairs = dict.fromkeys(x for x, length in zip(names, lengths, strict=True) if length and any(x))
    group_counts = Counter(object_name for object_name, _ in pairs)
    parts = [
        group_name if group_name and (not name or group_counts[name] > 1) else name
        for name, group_name in pairs
    ]
    indices = {pair: index for index, pair in enumerate(pairs)}
    face_parts = np.repeat([indices.get(pair, -1) for pair in names], lengths)
    has_other_names = bool({name for pair in pairs for name in pair} - {"", *parts})
    return [replace_surrogates(name) for name in parts], face_parts, has_other_names
