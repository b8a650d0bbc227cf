"""Wavefront MTL, the material libraries of OBJ files."""

import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from geomrecon.io.formats.attributes import TextureLoader
from geomrecon.io.formats.text import (
    as_text,
    decode_text,
    encode_line,
    join_continued_lines,
    replace_surrogates,
)
from geomrecon.io.side_files import (
    SideFiles,
    has_contents,
    read_side_file,
    resolve_directory,
    resolve_side_file,
)
from geomrecon.io.surfaces import Material, Texture

_COLORS = {"Ka": "ambient", "Kd": "base_color", "Ks": "specular", "Ke": "emissive"}
_SCALARS = {"Ns": "shininess", "Ni": "ior", "d": "opacity", "Pm": "metallic", "Pr": "roughness"}
_TEXTURE_KEYWORDS = {
    **{"base_color": "map_Kd", "ambient": "map_Ka", "specular": "map_Ks", "emissive": "map_Ke"},
    **{"shininess": "map_Ns", "opacity": "map_d", "metallic": "map_Pm", "roughness": "map_Pr"},
    **{"normal": "norm", "bump": "map_Bump", "displacement": "disp"},
}
_FIELDS = {keyword.lower(): name for keyword, name in (_COLORS | _SCALARS).items()}
_TEXTURE_SLOTS = {keyword.lower(): slot for slot, keyword in _TEXTURE_KEYWORDS.items()}
_TEXTURE_SLOTS |= {"bump": "bump", "map_disp": "displacement", "map_kn": "normal"}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_OPTION = re.compile(
    rf"(?<!\S)-(?:([ost]|mm)((?:\s+{_NUMBER}(?!\S)){{1,3}})"
    r"|(blend[uv]|bm|boost|cc|clamp|colorspace|imfchan|texres|type)\s+(\S+))",
    re.IGNORECASE,
)


class _Line(NamedTuple):
    text: bytes  # with its line ending
    prefix: str = ""  # a texture statement without `reference`
    reference: str = ""
    texture: Texture | None = None


@dataclass
class Library:
    """The concatenated libraries of an OBJ file."""

    file_name: str = ""
    lines: list[_Line] = field(default_factory=list)
    materials: dict[str, Material] = field(default_factory=dict)
    missing_references: list[str] = field(default_factory=list)
    unconverted_keywords: set[str] = field(default_factory=set)  # what `materials` lacks
    unread_files: list[str] = field(default_factory=list)  # as in `Surface`
    directory: Path | None = None  # of the OBJ file
    arguments: list[str] = field(default_factory=list)  # of its `mtllib` statements
    contents: dict[Path, bytes] = field(default_factory=dict)  # of each library and image


def read_library(mesh_path: Path, arguments: Iterable[str]) -> Library:
    """Read the files that the `arguments` of `mtllib` statements name."""
    library = Library(directory=resolve_directory(mesh_path), arguments=list(arguments))
    loader = TextureLoader(mesh_path)
    references = (name for argument in library.arguments for name in _split_references(argument))
    for reference in dict.fromkeys(references):
        try:
            path = resolve_side_file(mesh_path, reference)
            if path in library.contents:
                continue
            text = as_text(data := read_side_file(mesh_path, reference))
        except ValueError as error:
            library.missing_references.append(reference)
            cause = error if repr(reference) in str(error) else f"{reference!r}: {error}"
            library.unread_files.append(f"a material library ({cause})")
            continue
        library.contents[path] = data
        library.file_name = library.file_name or path.name
        _parse_library(join_continued_lines(text), path, loader, library)
    library.unread_files += loader.unread_files
    library.contents |= {path: texture.data or b"" for path, texture in loader.textures.items()}
    return library


def _split_references(argument: str) -> list[str]:
    """Spaces separate file names, but exporters also leave them unquoted inside a name."""
    names = re.split(r"""(?i)(?:(?<=\.mtl)|(?<="))\s+""", argument)
    comment_index = next((i for i, name in enumerate(names) if name.startswith("#")), len(names))
    return [name.strip('"') for name in names[:comment_index] if name]


def _parse_library(text: bytes, path: Path, loader: TextureLoader, library: Library) -> None:
    definitions: dict[str, dict[str, Any]] = {}
    fields: dict[str, Any] = {"textures": {}}
    for raw_line in text.splitlines(keepends=True):
        keyword, argument = split_statement(raw_line)
        line, name = _Line(raw_line.replace(b"\v", b" ")), keyword.lower()
        if name == "newmtl":
            fields = {"name": replace_surrogates(argument), "textures": {}}
            definitions.setdefault(argument, fields)
        elif name.startswith("map_") or name in ("bump", "disp", "decal", "refl", "norm"):
            reference = _OPTION.sub("", argument).strip()
            if reference and name != "map_aat":
                prefix = " ".join([keyword, *(match[0] for match in _OPTION.finditer(argument))])
                line = _Line(line.text, prefix, reference, texture := loader.load(reference, path))
                texture, other_options = _apply_options(texture, argument)
                library.unconverted_keywords |= {f"{keyword} -{x}" for x in other_options}
                if name in _TEXTURE_SLOTS:
                    fields["textures"][_TEXTURE_SLOTS[name]] = texture
                else:
                    library.unconverted_keywords.add(keyword)
        elif name in _FIELDS and (numbers := _parse_numbers(argument)):
            is_color = _FIELDS[name] in _COLORS.values()
            fields[_FIELDS[name]] = tuple((numbers * 3)[:3]) if is_color else numbers[0]
        elif name == "tr" and (numbers := _parse_numbers(argument)):
            fields.setdefault("opacity", 1 - numbers[0])
        elif argument.startswith("spectral "):
            library.unread_files.append(f"a spectral curve ({argument!r})")
        elif name[:1].isalpha() and not (name == "illum" and argument in ("1", "2")):
            library.unconverted_keywords.add(keyword)
        library.lines.append(line)
    if not text.endswith((b"\n", b"\r")):
        library.lines.append(_Line(b"\n"))
    for name, fields in definitions.items():
        # Exporters write a black Kd to mean that the texture replaces it.
        if "base_color" in fields["textures"] and fields.get("base_color") == (0, 0, 0):
            del fields["base_color"]
        library.materials.setdefault(name, Material(**fields))


def split_statement(line: bytes) -> tuple[str, str]:
    """Return the keyword and the rest of a line of an OBJ or MTL file."""
    keyword, argument, *_ = (
        *line.replace(b"\v", b" ").strip(b" \t\r\n\x1a").split(None, 1),
        b"",
        b"",
    )
    return decode_text(keyword), decode_text(argument)


def _parse_numbers(argument: str) -> list[float]:
    try:
        numbers = [float(word) for word in argument.partition("#")[0].split()]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def _apply_options(texture: Texture, argument: str) -> tuple[Texture, list[str]]:
    """Return `texture` with the options in `argument`, and the options that it cannot hold."""
    options = {(m[1] or m[3]).lower(): m[2] or m[4] for m in _OPTION.finditer(argument)}
    scale = [*_parse_numbers(options.pop("s", "")), 1.0, 1.0]
    offset = [*_parse_numbers(options.pop("o", "")), 0.0, 0.0]
    clamp = options.pop("clamp", "").lower() == "on"
    texture = texture._replace(
        scale=(scale[0], scale[1]), offset=(offset[0], offset[1]), clamp=clamp
    )
    return texture, list(options)


def write_library(library: Library, side_files: SideFiles) -> list[str]:
    """Write `library` as it was read, with its images. Return the arguments of `mtllib`."""
    if library.directory == resolve_directory(side_files.path) and all(
        has_contents(*item) for item in library.contents.items()
    ):
        return library.arguments
    file_names: dict[Texture, str] = {}
    lines = []
    for text, prefix, reference, texture in library.lines:
        if texture is not None and texture.data is not None:
            if texture not in file_names:
                file_names[texture] = side_files.add(texture.name, texture.data)
            if file_names[texture] != reference:
                text = encode_line(f"{prefix} {file_names[texture]}")
        lines.append(text)
    written = [side_files.add(library.file_name, b"".join(lines))] if library.file_name else []
    return written + library.missing_references


def build_library(materials: Mapping[str, Material], file_name: str) -> Library:
    """Express `materials`, by unique name, as MTL statements."""
    lines = [line for item in materials.items() for line in _format_material(*item)]
    return Library(file_name, lines)


def find_discarded_textures(materials: Iterable[Material]) -> list[str]:
    slots = {slot for material in materials for slot in material.textures}
    return [
        f"{slot} textures" for slot in sorted(slots - {*_TEXTURE_KEYWORDS, "metallic_roughness"})
    ]


def _format_material(name: str, material: Material) -> Iterator[_Line]:
    if material.base_color is None:
        material = replace(material, base_color=(1, 1, 1))
    yield _Line(encode_line(f"newmtl {name}"))
    for keyword, field_name in (_COLORS | _SCALARS).items():
        if (value := getattr(material, field_name)) is not None:
            numbers = value if keyword in _COLORS else [value]
            yield _Line(encode_line(" ".join([keyword, *(f"{x:.9g}" for x in numbers)])))
    for slot, texture in material.textures.items():
        if slot == "metallic_roughness":
            yield _format_channel_texture("map_Pr", texture, "G")
            yield _format_channel_texture("map_Pm", texture, "B")
        elif slot in _TEXTURE_KEYWORDS:
            yield _format_texture(_TEXTURE_KEYWORDS[slot], texture)
    yield _Line(b"\n")


def _format_texture(prefix: str, texture: Texture) -> _Line:
    if texture.scale != (1, 1):
        prefix += " -s {:.9g} {:.9g} 1".format(*texture.scale)
    if texture.offset != (0, 0):
        prefix += " -o {:.9g} {:.9g} 0".format(*texture.offset)
    if texture.clamp:
        prefix += " -clamp on"
    return _Line(encode_line(f"{prefix} {texture.name}"), prefix, "", texture)


def _format_channel_texture(keyword: str, texture: Texture, channel: str) -> _Line:
    """Few readers implement -imfchan, so the channel gets its own image if Pillow decodes it."""
    buffer = io.BytesIO()
    try:
        with Image.open(io.BytesIO(texture.data or b""), formats=["PNG", "JPEG", "WEBP"]) as image:
            image.convert("RGB").getchannel(channel).save(buffer, "PNG")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return _format_texture(f"{keyword} -imfchan {channel.lower()}", texture)
    name = f"{Path(texture.name).stem}_{_TEXTURE_SLOTS[keyword.lower()]}.png"
    return _format_texture(keyword, texture._replace(name=name, data=buffer.getvalue()))
