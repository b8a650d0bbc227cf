"""Samples of any sizes and object counts, joined for a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from geomrecon._checks import check_type
from geomrecon._pytorch3d import Meshes
from geomrecon.data.sample import Sample
from geomrecon.geometry import Camera, Pose
from geomrecon.geometry.meshes import from_lists, pack, per_row
from geomrecon.ops import rasterize


@dataclass
class Batch:
    """B images, padded at the right and bottom to one size, and their N objects end to end.

    The other attributes are those of `Sample`. An optional one is None unless every sample has it.

    Attributes:
        images: (B, 3, H, W).
        image_sizes: Each image's (H, W) before padding.
        camera: B cameras.
        counts: How many objects each image has.
        image_meshes: Each image's meshes. `meshes` joins them.
        seen_masks: Each object's visible mask if that is known, and otherwise its amodal one.
        image_normals: Each image's own normal map, or None. `normals` joins them.

    Example:
        >>> from geomrecon.data import Rooms
        >>> collate(list(Rooms(2))).normals().shape
        torch.Size([2, 3, 192, 256])
    """

    images: Tensor
    image_sizes: list[tuple[int, int]]
    camera: Camera
    counts: list[int]
    boxes: Tensor
    labels: Tensor
    masks: Tensor
    image_meshes: list[Meshes]
    pose: Pose
    voxels: Tensor | None
    visible_masks: Tensor | None
    depth: Tensor | None
    normal_map: Tensor | None
    names: list[str]
    seen_masks: Tensor
    image_normals: list[Tensor | None]

    def __len__(self) -> int:
        return len(self.images)

    @property
    def meshes(self) -> Meshes:
        """The N meshes, each in its object's frame."""
        filled = [meshes for meshes in self.image_meshes if len(meshes)]
        verts = [item for meshes in filled for item in meshes.verts_list()]
        faces = [item for meshes in filled for item in meshes.faces_list()]
        return from_lists(verts, faces).to(self.boxes.device)

    def posed_meshes(self) -> Meshes:
        """The N meshes, each in its image's camera frame."""
        return self.pose.transform_meshes(self.meshes)

    def normals(self) -> Tensor:
        """`normal_map`. An image without one gets its posed meshes' normals, and zeros around."""
        if self.normal_map is not None:
            return self.normal_map
        verts, faces, vert_offsets, face_offsets = posed = pack(self.posed_meshes())
        starts = vert_offsets.new_tensor([0, *self.counts]).cumsum(0)
        faces = posed.global_faces() - per_row(
            vert_offsets[starts[:-1], None], face_offsets[starts], faces
        )
        scenes = from_lists(
            list(verts.split(vert_offsets[starts].diff().tolist())),
            list(faces.split(face_offsets[starts].diff().tolist())),
        )
        normals = rasterize(scenes, self.camera).normals
        for rendered, own in zip(normals, self.image_normals, strict=True):
            if own is not None:
                rendered[:, : own.shape[1], : own.shape[2]] = own
        return normals

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Batch":
        """The same batch on `device`."""
        moved: dict[str, Any] = {
            name: value.to(device, non_blocking=non_blocking)
            for name, value in vars(self).items()
            if isinstance(value, Tensor | Camera | Pose)
        }
        return replace(self, **moved)


def collate(samples: Sequence[Sample]) -> Batch:
    """Join samples. Give this to a `DataLoader` as its `collate_fn`.

    Example:
        >>> from geomrecon.data import Rooms
        >>> rooms = Rooms(2)
        >>> batch = collate([rooms[0], rooms[1]])
        >>> batch.images.shape, len(batch.pose) == sum(batch.counts)
        (torch.Size([2, 3, 192, 256]), True)
    """
    if not samples:
        raise ValueError("samples must hold at least one Sample")
    for sample in samples:
        check_type("each of samples", sample, Sample)

    def join(name: str, per_image: bool = False) -> Any:
        parts = [getattr(sample, name) for sample in samples]
        if any(part is None for part in parts):
            return None
        return cat_padded([part[None] for part in parts] if per_image else parts)

    images = join("image", per_image=True)
    cameras = [sample.camera for sample in samples]
    visible = join("visible_masks")
    seen = [s.masks if s.visible_masks is None else s.visible_masks for s in samples]
    return Batch(
        images=images,
        image_sizes=[sample.unpadded_size or sample.camera.image_size for sample in samples],
        camera=Camera.cat(
            [
                Camera._from_valid(c.K, images.shape[2:], c.world_to_camera, c.orthographic)
                for c in cameras
            ]
        ),
        counts=[len(sample.boxes) for sample in samples],
        boxes=torch.cat([sample.boxes for sample in samples]),
        labels=torch.cat([sample.labels for sample in samples]),
        masks=join("masks"),
        image_meshes=[sample.meshes for sample in samples],
        pose=Pose.cat([sample.pose for sample in samples]),
        voxels=_join_voxels([sample.voxels for sample in samples]),
        visible_masks=visible,
        seen_masks=cat_padded(seen) if visible is None else visible,
        image_normals=[sample.normal_map for sample in samples],
        depth=join("depth", per_image=True),
        normal_map=join("normal_map", per_image=True),
        names=[sample.name for sample in samples],
    )


def cat_padded(parts: Sequence[Tensor]) -> Tensor:
    """Join (N, ..., H, W) tensors, with zeros to the right of and below the smaller ones."""
    height, width = (max(part.shape[axis] for part in parts) for axis in (-2, -1))
    return torch.cat(
        [
            part
            if part.shape[-2:] == (height, width)
            else torch.nn.functional.pad(
                part, (0, width - part.shape[-1], 0, height - part.shape[-2])
            )
            for part in parts
        ]
    )


def _join_voxels(parts: list[Tensor | None]) -> Tensor | None:
    grids = [part for part in parts if part is not None]
    if len(sizes := {tuple(grid.shape[1:]) for grid in grids}) > 1:
        raise ValueError(f"samples must share one voxel resolution, got {sorted(sizes)}")
    return torch.cat(grids) if len(grids) == len(parts) else None
