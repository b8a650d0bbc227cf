"""What was found in a photo, and its three files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from geomrecon import io, viz
from geomrecon._files import PathLike, write_atomically
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Camera, Pose
from geomrecon.metrics import Objects
from geomrecon.viz.images import palette

_VERSION = 1


@dataclass(frozen=True)
class Reconstruction:
    """The objects of one photo, surest first.

    Attributes:
        objects: Their `boxes` in the upright photo's pixels, `scores`, `labels`, and `meshes` in
            the camera frame; also `voxels` and `pose` if the model gives those.
        classes: The names of the labels.
        K: (1, 3, 3) the intrinsics that were assumed, in the photo's pixels.
        image_size: The upright photo's (H, W).
        focal_source: `given`, `exif` or `default`.
        preview: The upright photo, reduced if it is large.

    Example:
        >>> import tempfile
        >>> from geomrecon.scenes import reconstruct
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Image.new("RGB", (64, 48)).save(f"{folder}/dark.jpg")
        ...     reconstruct(f"{folder}/dark.jpg").focal_source
        'default'
    """

    objects: Objects
    classes: list[str]
    K: Tensor
    image_size: tuple[int, int]
    focal_source: str
    preview: Image.Image

    @property
    def names(self) -> list[str]:
        """One for each object, such as `chair_2`."""
        labels = self._column("labels")
        return [f"{self.classes[c]}_{labels[: n + 1].count(c)}" for n, c in enumerate(labels)]

    def overlay(self) -> Image.Image:
        """The meshes and their names, drawn on `preview`."""
        (height, width), (columns, rows) = self.image_size, self.preview.size
        zoom = torch.tensor([columns / width, rows / height, 1])
        camera = Camera(self.K * zoom[:, None], (rows, columns))
        picture = viz.draw_meshes(self._meshes(), camera, photo=self.preview, opacity=0.8)
        pen, font = ImageDraw.Draw(picture), ImageFont.load_default(max(10, columns // 50))
        corners = (self.objects.boxes[:, :2].cpu() * zoom[:2]).tolist()
        colors = palette(None, len(corners))
        for name, corner, color in zip(self.names, corners, colors, strict=True):
            pen.text(corner, name, color, font, stroke_width=2, stroke_fill="black")
        return picture

    def save(self, folder: PathLike) -> None:
        """Write scene.glb, scene.json and overlay.jpg into `folder`, which is made if need be."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        # glTF has y up, and its cameras look along −z.
        half_turn = Pose(torch.tensor([[0.0, 1, 0, 0]]), torch.zeros(1, 3))
        meshes, colors = (
            half_turn.transform_meshes(self._meshes()),
            palette(None, len(self.objects)),
        )
        io.save_scene(folder / "scene.glb", meshes, self.names, colors)
        text = orjson.dumps(self._description(), option=orjson.OPT_INDENT_2)
        write_atomically(folder / "scene.json", text)
        viz.save_image(folder / "overlay.jpg", self.overlay())

    def _description(self) -> dict[str, Any]:
        columns = {
            "name": self.names,
            "label": [self.classes[label] for label in self._column("labels")],
            "score": self._column("scores"),
            "box": self._column("boxes"),
            "distance": self._column("distances"),
        }
        if (pose := self.objects.pose) is not None:
            columns |= {n: getattr(pose, n).tolist() for n in ("rotation", "translation", "scale")}
        rows = zip(*columns.values(), strict=True)
        return {
            "format_version": _VERSION,
            "camera": {"K": self.K[0].tolist(), "image_size": self.image_size},
            "focal_source": self.focal_source,
            "objects": [dict(zip(columns, row, strict=True)) for row in rows],
        }

    def _column(self, name: str) -> list[Any]:
        return list(getattr(self.objects, name).tolist())

    def _meshes(self) -> Meshes:
        assert self.objects.meshes is not None
        return self.objects.meshes.to("cpu")
