"""Close views of what snapping does to one object."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

import torch
from PIL import Image
from torch import Tensor

from geomrecon import viz
from geomrecon._pytorch3d import Meshes
from geomrecon.data import Batch, collate
from geomrecon.geometry import Camera
from geomrecon.models import Model
from geomrecon.models.catalogue import untrained
from geomrecon.training.datasets import Samples

_SIDE = 200
_ALPHAS = (0.5, 1, 2, 10)
_SEARCHED_IMAGES = 20


class _Subject:
    """The best-seen object of a dataset's first images: large, unhidden and within the frame."""

    def __init__(self, dataset: Samples) -> None:
        batches = (collate([sample]) for sample in islice(iter(dataset), _SEARCHED_IMAGES))
        self.batch = max(batches, key=lambda batch: max(_clarity(batch).tolist(), default=-1))
        self.index = int(_clarity(self.batch).argmax())
        low, high = self.batch.boxes[self.index].view(2, 2)
        half = 0.6 * (high - low).max()
        self.window = torch.cat([(low + high) / 2 - half, (low + high) / 2 + half])
        self.camera: Camera = self.batch.camera.crop(self.window[None], (_SIDE, _SIDE))

    def references(self) -> dict[str, Image.Image]:
        pixels = (self.batch.images[0].movedim(0, 2) * 255).round().byte().numpy()
        photo = Image.fromarray(pixels).transform(
            (_SIDE, _SIDE), Image.Transform.EXTENT, self.window.tolist(), Image.Resampling.BICUBIC
        )
        return {"image": photo, "truth": self.draw(self.batch.posed_meshes())}

    def draw(self, meshes: Meshes | None) -> Image.Image:
        assert meshes is not None
        return viz.draw_meshes(meshes[self.index], self.camera)

    @torch.no_grad()
    def draw_prediction(self, model: Model) -> Image.Image:
        return self.draw(model.predict(self.batch)[0].meshes)


def _clarity(batch: Batch) -> Tensor:
    height, width = batch.image_sizes[0]
    inside = (batch.boxes[:, :2] > 0).all(1) & (
        batch.boxes[:, 2:] < torch.tensor([width, height])
    ).all(1)
    seen, whole = batch.seen_masks.sum((1, 2)), batch.masks.sum((1, 2))
    return seen * (seen > 0.95 * whole) * inside


def draw_with_and_without(
    dataset: Samples, pairs: Mapping[str, tuple[Model, Model]]
) -> Image.Image:
    """Each model without snapping, above the same with it."""
    subject, tiles = _Subject(dataset), {}
    for row, (label, reference) in enumerate(subject.references().items()):
        tiles[label] = reference
        for name, pair in pairs.items():
            tiles[name + row * ", snapping"] = subject.draw_prediction(pair[row])
    return viz.grid(tiles, columns=len(pairs) + 1)


def draw_growing_alpha(dataset: Samples, model: Model) -> Image.Image:
    """One model's weights under growing α: with its own normals, and below with the true ones."""
    subject, tiles = _Subject(dataset), {}
    rows = zip(
        subject.references().items(), (("predicted", ""), ("given", ", true normals")), strict=True
    )
    for (label, reference), (normals, suffix) in rows:
        tiles[label] = reference
        for alpha in (0, *_ALPHAS):
            snapping = untrained(replace(model.config, snapping=alpha, normals=normals))
            snapping.load_state_dict(model.state_dict(), strict=False)
            tiles[f"alpha {alpha}{suffix}"] = subject.draw_prediction(snapping.eval())
    return viz.grid(tiles, columns=len(_ALPHAS) + 2)
