"""Several pictures side by side."""

import math
from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont

from geomrecon._checks import as_count
from geomrecon._files import PathLike
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Camera
from geomrecon.geometry.meshes import pack
from geomrecon.viz.images import ImageLike, as_image
from geomrecon.viz.shading import draw_meshes
from geomrecon.viz.views import auto_camera


def grid(
    images: Mapping[str, ImageLike] | Sequence[ImageLike],
    columns: int = 4,
    *,
    font: PathLike | None = None,
) -> Image.Image:
    """Lay pictures out in rows, each at its own size and centred in its cell.

    Args:
        images: Pictures, or a dictionary from label to picture.
        columns: The most pictures in a row.
        font: A TrueType file. Pillow's own font has few letters beyond ASCII.

    Example:
        >>> import torch
        >>> grid([torch.rand(3, 40, 60)] * 3, columns=2).size
        (138, 98)
    """
    labels = [str(label) for label in images] if isinstance(images, Mapping) else [""] * len(images)
    pictures = images.values() if isinstance(images, Mapping) else images
    tiles = [as_image("each of images", picture) for picture in pictures]
    if not tiles:
        raise ValueError("images must hold at least one picture")
    columns = min(as_count("columns", columns, 1 << 16), len(tiles))
    width, height = max(tile.width for tile in tiles), max(tile.height for tile in tiles)
    text_size = max(12, width // 20)
    gap = text_size // 2
    face = ImageFont.truetype(font, text_size) if font else ImageFont.load_default(text_size)
    ruler = ImageDraw.Draw(tiles[0])
    extents = [ruler.textbbox((0, 0), label, face) for label in labels]
    width = max(width, *(math.ceil(extent[2]) for extent in extents))
    band = max(math.ceil(extent[3]) for extent in extents) + gap if any(labels) else 0

    across, down = width + gap, band + height + gap
    size = (gap + columns * across, gap + math.ceil(len(tiles) / columns) * down)
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    for index, (label, tile) in enumerate(zip(labels, tiles, strict=True)):
        left, top = gap + index % columns * across, gap + index // columns * down
        pen.text((left + width / 2, top), label, "#222222", face, anchor="ma", align="center")
        corner = (left + (width - tile.width) // 2, top + band + (height - tile.height) // 2)
        sheet.paste(tile, corner)
    return sheet


def before_after(
    before: Meshes, after: Meshes, camera: Camera | None = None, *, photo: ImageLike | None = None
) -> Image.Image:
    """Two labelled pictures from one camera, which by default frames both batches.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> picture = before_after(ico_sphere(0), ico_sphere(2))
    """
    if camera is None and photo is None:
        packs = [pack(before, "before"), pack(after, "after")]
        camera = auto_camera(Meshes([part.verts for part in packs], [part.faces for part in packs]))
    pair = {"before": before, "after": after}
    return grid({label: draw_meshes(meshes, camera, photo=photo) for label, meshes in pair.items()})
