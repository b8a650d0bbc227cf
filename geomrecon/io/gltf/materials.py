"""Converts between glTF materials and `Material`."""

import io
import mimetypes
from collections.abc import Sequence
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
from PIL import Image

from geomrecon._kernels.cpu import Array
from geomrecon.io.gltf.document import TEXTURE_TRANSFORM, Document, Json, get_extension
from geomrecon.io.gltf.serialization import NewView
from geomrecon.io.surfaces import Material, Texture
from geomrecon.io.textures import encode_png

_CLAMP_TO_EDGE = 33071
_SPECULAR_GLOSSINESS = "KHR_materials_pbrSpecularGlossiness"
_IOR, _EMISSIVE_STRENGTH = "KHR_materials_ior", "KHR_materials_emissive_strength"
_PBR_TEXTURES = {"base_color": "baseColorTexture", "metallic_roughness": "metallicRoughnessTexture"}
_OTHER_TEXTURES = {name: f"{name}Texture" for name in ("normal", "emissive", "occlusion")}
_SUPPORTED_TEXTURES = {*_PBR_TEXTURES, *_OTHER_TEXTURES, "opacity", "metallic", "roughness"}
_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"RIFF": "webp", b"\xabKTX 20": "ktx2"}
# Pillow must not guess among all its formats: it passes some to other programs.
_DECODED_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "DDS", "TGA")


class EncodedImage(NamedTuple):
    data: bytes | None  # None if its file could not be read
    media_type: str
    name: str


class UVMapping(NamedTuple):
    """Which TEXCOORD set a texture uses, and its KHR_texture_transform."""

    set_index: int = 0
    offset: tuple[float, ...] = (0, 0)
    rotation: float = 0
    scale: tuple[float, ...] = (1, 1)

    def transform_uvs(self, uvs: Array) -> Array:
        if self[1:] == UVMapping()[1:]:
            return uvs
        cosine, sine = np.cos(self.rotation), np.sin(self.rotation)
        return (uvs * self.scale) @ np.array([[cosine, -sine], [sine, cosine]]) + self.offset


def read_image(document: Document, index: int) -> EncodedImage:
    image = document.get_item("images", index)
    uri = image.get("uri", "")
    if "bufferView" in image:
        data = bytes(document.read_view(image["bufferView"]))
    else:
        try:
            data = document.read_uri(uri)
        except ValueError:
            return EncodedImage(None, "", unquote(uri[:200]))
    declared_type = image.get("mimeType") or mimetypes.guess_type(uri)[0] or "image/png"
    media_type = _detect_media_type(data) or declared_type
    file_name = "" if uri.startswith("data:") else unquote(uri)
    stem = PurePosixPath(file_name or str(image.get("name", ""))).stem
    suffix = media_type.rpartition("/")[2].replace("jpeg", "jpg")
    return EncodedImage(data, media_type, f"{stem or f'{document.path.stem}_{index}'}.{suffix}")


def import_material(
    document: Document, item: Json, images: Sequence[EncodedImage]
) -> tuple[Material, UVMapping, list[str]]:
    """Return the material, the mapping of all its textures, and what it cannot represent."""
    pbr = item.get("pbrMetallicRoughness", {})
    if legacy := get_extension(item, _SPECULAR_GLOSSINESS):
        pbr = {"metallicFactor": 0, "roughnessFactor": 1 - legacy.get("glossinessFactor", 1)}
        pbr["baseColorFactor"] = legacy.get("diffuseFactor", (1, 1, 1, 1))
        pbr["baseColorTexture"] = legacy.get("diffuseTexture")
    references = {name: pbr.get(key) for name, key in _PBR_TEXTURES.items()}
    references |= {name: item.get(key) for name, key in _OTHER_TEXTURES.items()}
    mappings = {name: _read_mapping(info) for name, info in references.items() if info}
    mapping = next(iter(mappings.values()), UVMapping())
    textures = {
        name: texture
        for name in mappings
        if mappings[name] == mapping
        and (texture := _import_texture(document, references[name]["index"], images))
    }
    alpha_mode = item.get("alphaMode", "OPAQUE")
    is_lost = {
        "textures with other coordinates than their material's first": len({*mappings.values()})
        > 1,
        "alpha modes": alpha_mode == "MASK" or (alpha_mode == "BLEND" and "base_color" in textures),
    }
    base_color = pbr.get("baseColorFactor", (1, 1, 1, 1))
    strength = get_extension(item, _EMISSIVE_STRENGTH).get("emissiveStrength", 1)
    emissive = item.get("emissiveFactor")
    material = Material(
        name=str(item["name"]) if "name" in item else None,
        base_color=tuple(map(float, base_color[:3])),
        opacity=float(base_color[3]) if alpha_mode == "BLEND" else None,
        emissive=emissive and tuple(float(strength * value) for value in emissive),
        metallic=float(pbr.get("metallicFactor", 1)),
        roughness=float(pbr.get("roughnessFactor", 1)),
        ior=get_extension(item, _IOR).get("ior"),
        textures=textures,
    )
    return material, mapping, [name for name in is_lost if is_lost[name]]


def _read_mapping(info: Json) -> UVMapping:
    transform = get_extension(info, TEXTURE_TRANSFORM)
    return UVMapping(
        (info | transform).get("texCoord", 0),
        tuple(transform.get("offset", (0, 0))),
        transform.get("rotation", 0),
        tuple(transform.get("scale", (1, 1))),
    )


def _import_texture(
    document: Document, index: int, images: Sequence[EncodedImage]
) -> Texture | None:
    item = document.get_item("textures", index)
    # An extension supplies the image if it is neither a PNG nor a JPEG.
    sources = [x["source"] for x in (item, *item.get("extensions", {}).values()) if "source" in x]
    if not sources:
        return None
    document.get_item("images", sources[0])
    sampler = document.get_item("samplers", item["sampler"]) if "sampler" in item else {}
    clamp = sampler.get("wrapS") == sampler.get("wrapT") == _CLAMP_TO_EDGE
    return Texture(images[sources[0]].name, images[sources[0]].data, clamp=clamp)


def find_discarded_material_data(material: Material, has_uvs: bool) -> list[str]:
    discarded = [
        f"{name} textures"
        for name, texture in material.textures.items()
        if texture.data is not None and name not in _select_textures(material, has_uvs)
    ]
    if any([*(material.ambient or ()), *(material.specular or ())]):
        discarded.append("ambient and specular colors")
    return discarded


def export_materials(tree: Json, materials: Sequence[Material], has_uvs: bool) -> None:
    """Set the materials, textures, images and samplers of `tree`."""
    tree.update(materials=[], textures=[], images=[], samplers=[])

    def append_item(section: str, item: Json) -> int:
        tree[section].append(item)
        return len(tree[section]) - 1

    @cache
    def add_image(name: str, data: bytes) -> int:
        if (media_type := _detect_media_type(data)) not in ("image/png", "image/jpeg"):
            data, media_type = encode_png(_decode_image(data)), "image/png"
        item = {"name": PurePosixPath(name).stem, "mimeType": media_type}
        return append_item("images", item | {"bufferView": NewView(data)})

    def add_texture(texture: Texture) -> Json:
        item = {"source": add_image(texture.name, texture.data)}
        if texture.clamp:
            tree["samplers"] = [{"wrapS": _CLAMP_TO_EDGE, "wrapT": _CLAMP_TO_EDGE}]
            item["sampler"] = 0
        info: Json = {"index": append_item("textures", item)}
        if (*texture.scale, *texture.offset) != (1, 1, 0, 0):
            offset = [texture.offset[0], 1 - texture.scale[1] - texture.offset[1]]  # v is flipped
            info["extensions"] = {TEXTURE_TRANSFORM: {"scale": [*texture.scale], "offset": offset}}
        return info

    for material in materials:
        textures = _pack_textures(_select_textures(material, has_uvs))
        item = _export_factors(material, textures)
        for owner, keys in ((item["pbrMetallicRoughness"], _PBR_TEXTURES), (item, _OTHER_TEXTURES)):
            owner |= {keys[name]: add_texture(textures[name]) for name in keys if name in textures}
        append_item("materials", item)


def _export_factors(material: Material, textures: dict[str, Texture]) -> Json:
    metallic, roughness = material.metallic, material.roughness
    if metallic is None:
        metallic = float(bool({"metallic", "metallic_roughness"} & material.textures.keys()))
    if roughness is None:
        has_texture = {"roughness", "metallic_roughness"} & material.textures.keys()
        # The Beckmann lobe that matches a Phong exponent has α² = 2 / (n + 2), and α = roughness².
        roughness = 1 if has_texture else (2 / (max(material.shininess or 0, 0) + 2)) ** 0.25
    opacity = 1 if material.opacity is None else material.opacity
    pbr = {
        "baseColorFactor": [*(material.base_color or (1, 1, 1)), opacity],
        "metallicFactor": metallic,
        "roughnessFactor": roughness,
    }
    pbr = {key: np.clip(value, 0, 1).tolist() for key, value in pbr.items()}
    # The other formats do not cull back faces.
    item: Json = {"pbrMetallicRoughness": pbr, "doubleSided": True}
    if material.name is not None:
        item["name"] = material.name
    if mode := "BLEND" if opacity < 1 else _find_alpha_mode(textures.get("base_color")):
        item["alphaMode"] = mode
    emissive = np.maximum(material.emissive or [float("emissive" in textures)] * 3, 0)
    extensions = {}
    if emissive.any():
        item["emissiveFactor"] = (emissive / max(emissive.max(), 1)).tolist()
    if emissive.max() > 1:
        extensions[_EMISSIVE_STRENGTH] = {"emissiveStrength": float(emissive.max())}
    if material.ior is not None and material.ior > 1:
        extensions[_IOR] = {"ior": material.ior}
    return item | ({"extensions": extensions} if extensions else {})


def _select_textures(material: Material, has_uvs: bool) -> dict[str, Texture]:
    return {
        name: texture
        for name, texture in material.textures.items()
        if has_uvs and name in _SUPPORTED_TEXTURES and _is_decodable(texture.data)
    }


def _pack_textures(textures: dict[str, Texture]) -> dict[str, Texture]:
    """Move separate opacity, metallic and roughness maps into the channels that glTF uses."""

    def merge_channels(name: str, channels: dict[int, Texture]) -> Texture:
        inputs = [*([textures[name]] if name in textures else []), *channels.values()]
        images = [_decode_image(texture.data) for texture in inputs]
        size = max(image.width for image in images), max(image.height for image in images)
        base = images.pop(0) if name in textures else Image.new("RGB", size, "white")
        bands = list(base.convert("RGBA" if 3 in channels else "RGB").resize(size).split())
        for channel, image in zip(channels, images, strict=True):
            has_alpha = channel == 3 and image.mode == "RGBA"
            bands[channel] = (image.getchannel("A") if has_alpha else image.convert("L")).resize(
                size
            )
        return inputs[0]._replace(data=encode_png(Image.merge("RGBA"[: len(bands)], bands)))

    packed = dict(textures)
    if (opacity := textures.get("opacity")) and not (
        opacity == textures.get("base_color") and _find_alpha_mode(opacity)
    ):
        packed["base_color"] = merge_channels("base_color", {3: opacity})
    if channels := {
        i: textures[x] for i, x in ((1, "roughness"), (2, "metallic")) if x in textures
    }:
        packed["metallic_roughness"] = merge_channels("metallic_roughness", channels)
    return packed


def _find_alpha_mode(texture: Texture | None) -> str | None:
    if texture is None or not _open_image(texture.data).has_transparency_data:
        return None
    histogram = _decode_image(texture.data).getchannel("A").histogram()
    return "BLEND" if any(histogram[1:255]) else "MASK" if histogram[0] else None


def _detect_media_type(data: bytes) -> str | None:
    return next(
        (f"image/{x}" for prefix, x in _SIGNATURES.items() if data.startswith(prefix)), None
    )


def _open_image(data: bytes | None) -> Image.Image:
    return Image.open(io.BytesIO(data or b""), formats=_DECODED_FORMATS)


def _is_decodable(data: bytes | None) -> bool:
    try:
        _open_image(data)
    except (OSError, Image.DecompressionBombError):
        return False
    return True


def _decode_image(data: bytes | None) -> Image.Image:
    image = _open_image(data)
    if image.mode.startswith("I;16"):  # `convert` would clip the values to 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    try:
        return image.convert("RGBA" if image.has_transparency_data else "RGB")
    except OSError as error:
        raise ValueError(f"a texture image is damaged: {error}") from None
