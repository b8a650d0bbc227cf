"""Where an object stands: rotation, translation and scale along its own axes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import torch
from torch import Tensor

from geomrecon._checks import as_float, check_type, common_batch
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import affine
from geomrecon.geometry.batch import TensorBatch
from geomrecon.geometry.meshes import expand_meshes, move_rows, pack_verts, with_verts
from geomrecon.geometry.registration import register_batch_type
from geomrecon.geometry.rotations import quaternion_to_matrix
from geomrecon.geometry.winding import reverse_winding

# Loose enough for a matrix that was printed with three decimals.
_MATRIX_TOLERANCE = 5e-3


@register_batch_type
@dataclass(init=False, repr=False, eq=False)
class Pose(TensorBatch):
    """A batch of maps from object to world: x' = R·diag(s)·x + t.

    Args:
        rotation: (B, 4) quaternions, wxyz. They are normalised on use; a zero one gives NaN.
        translation: (B, 3).
        scale: (B, 3), along the object's axes. Ones by default. A negative product mirrors.

    Example:
        >>> quarter_turn_about_z = torch.tensor([[1.0, 0.0, 0.0, 1.0]])
        >>> pose = Pose(quarter_turn_about_z, torch.tensor([[0.0, 0.0, 5.0]]))
        >>> pose.transform_points(torch.tensor([[[1.0, 0.0, 0.0]]]))
        tensor([[[0., 1., 5.]]])
    """

    _CHILD_FIELDS: ClassVar = {"rotation": 1, "translation": 1, "scale": 1}

    rotation: Tensor
    translation: Tensor
    scale: Tensor

    def __init__(self, rotation: Tensor, translation: Tensor, scale: Tensor | None = None) -> None:
        rotation = as_float("rotation", rotation, ("B", 4))
        translation = as_float("translation", translation, ("B", 3))
        if scale is not None:
            scale = as_float("scale", scale, ("B", 3))
        batch = common_batch(rotation=rotation, translation=translation, scale=scale)
        parts = [rotation, translation, torch.ones_like(translation) if scale is None else scale]
        dtype = reduce(torch.promote_types, [part.dtype for part in parts])
        self.rotation, self.translation, self.scale = (
            affine.expand_batch(part.to(dtype), batch) for part in parts
        )

    @classmethod
    def identity(
        cls,
        batch: int = 1,
        *,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> "Pose":
        """Poses that leave every point where it is."""
        rotation = torch.eye(1, 4, dtype=dtype, device=device).repeat(batch, 1)
        return cls(rotation, rotation.new_zeros(batch, 3))

    @classmethod
    def from_matrix(cls, matrix: Tensor) -> "Pose":
        """Split (B, 4, 4) matrices. A mirror becomes a negative x scale.

        Raises:
            ValueError: If a matrix shears or flattens, or is transposed.
        """
        from pytorch3d.transforms import matrix_to_quaternion

        matrix = as_float("matrix", matrix, ("B", 4, 4))
        identity = torch.eye(4, dtype=matrix.dtype, device=matrix.device)
        if ((matrix[:, 3] - identity[3]).abs() > _MATRIX_TOLERANCE).any():
            raise ValueError(
                "matrix must end in the row (0, 0, 0, 1); transpose one made for row vectors"
            )
        linear = matrix[:, :3, :3].permute(1, 2, 0).contiguous()
        lengths = (linear * linear).sum(0).sqrt()
        axes = linear / lengths
        x, y, z = axes.detach().unbind(1)
        shear = (axes.unsqueeze(1) * axes.unsqueeze(2)).sum(0) - identity[:3, :3, None]
        if (lengths == 0).any() or (shear.abs() > _MATRIX_TOLERANCE).any():
            raise ValueError("matrix must be R·diag(s) with s ≠ 0, but it shears or flattens")
        mirrored = (affine.cross(x, y) * z).sum(0) < 0
        signs = 1 - 2 * mirrored * identity[:3, :1]
        rotation = matrix_to_quaternion((axes * signs).permute(2, 0, 1))
        return cls(rotation, matrix[:, :3, 3], affine.from_planes(lengths * signs))

    @classmethod
    def cat(cls, poses: Sequence["Pose"]) -> "Pose":
        """Join batches end to end. No poses give an empty batch."""
        for pose in poses:
            check_type("each of poses", pose, Pose)
        if not poses:
            return cls.identity(0)
        return cls(
            torch.cat([pose.rotation for pose in poses]),
            torch.cat([pose.translation for pose in poses]),
            torch.cat([pose.scale for pose in poses]),
        )

    def rotation_matrix(self) -> Tensor:
        """R, (B, 3, 3)."""
        return quaternion_to_matrix(self.rotation)

    def matrix(self) -> Tensor:
        """Object to world, (B, 4, 4), for column vectors."""
        return affine.homogeneous(self._linear(), self.translation)

    def inverse_matrix(self) -> Tensor:
        """World to object, (B, 4, 4). Under unequal scale this is not itself a `Pose`."""
        linear = self._inverse_transpose().mT
        return affine.homogeneous(linear, -(linear * self.translation[:, None]).sum(2))

    def transform_points(self, points: Tensor) -> Tensor:
        """Move (B, P, 3) points from the object's frame to the world."""
        points, pose = self._matched("points", points)
        return affine.apply(pose._top_rows(), points.to(pose.dtype)).to(points.dtype)

    def inverse_transform_points(self, points: Tensor) -> Tensor:
        """Move (B, P, 3) points from the world to the object's frame."""
        points, pose = self._matched("points", points)
        # Subtracting first keeps the precision of an object far from the origin.
        offsets = (points - pose.translation[:, None]).to(points.dtype)
        return affine.apply(pose._inverse_transpose().mT, offsets)

    def transform_normals(self, normals: Tensor) -> Tensor:
        """Turn (B, P, 3) normals into unit normals of the posed surface. Zero stays zero.

        Outward normals stay outward, also under a mirror.
        """
        normals, pose = self._matched("normals", normals)
        return affine.unit(affine.apply(pose._inverse_transpose(), normals))

    def transform_meshes(self, meshes: Meshes) -> Meshes:
        """Move meshes to the world, with their textures.

        Where a pose mirrors, each face's first two corners are swapped, so that it stays outward.
        """
        check_type("meshes", meshes, Meshes)
        meshes = expand_meshes(meshes, common_batch(pose=self, meshes=meshes))
        verts, offsets = pack_verts(meshes)
        pose = self._promote(verts.dtype)
        moved = move_rows(pose._top_rows(), offsets, verts.to(pose.dtype)).to(verts.dtype)
        is_mirrored = self.scale.detach().sign().prod(1) < 0
        return reverse_winding(with_verts(meshes, moved), is_mirrored)

    def __repr__(self) -> str:
        return f"Pose(rotation={self.rotation}, translation={self.translation}, scale={self.scale})"

    def _top_rows(self) -> Tensor:
        """`matrix()` less its last row, which is slow to add on small inputs."""
        return torch.cat([self._linear(), self.translation.unsqueeze(2)], 2)

    def _linear(self) -> Tensor:
        return self.rotation_matrix() * self.scale.unsqueeze(1)

    def _inverse_transpose(self) -> Tensor:
        return self.rotation_matrix() / self.scale[:, None]

    def _matched(self, name: str, vectors: Tensor) -> tuple[Tensor, "Pose"]:
        vectors = as_float(name, vectors, ("B", "P", 3))
        common_batch(**{"pose": self, name: vectors})
        return vectors, self._promote(vectors.dtype)

    def _promote(self, dtype: torch.dtype) -> "Pose":
        """A float64 pose is never rounded: its translation may cancel large coordinates."""
        return self if self.dtype in (dtype, torch.float64) else self.to(dtype)

    def _lead(self) -> Tensor:
        return self.rotation

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Pose":
        return Pose._from_fields(
            rotation=function(self.rotation),
            translation=function(self.translation),
            scale=function(self.scale),
        )
