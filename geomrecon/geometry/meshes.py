"""Reading and rebuilding `Meshes` as packed tensors."""

from typing import NamedTuple

import torch
from torch import Tensor

from geomrecon._checks import as_float, check_tensor, check_type
from geomrecon._kernels.ragged import check_faces, owners, sum_by_owner
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.affine import apply, apply_columns, constant, from_planes, total


class PackedMeshes(NamedTuple):
    """A ragged batch. Mesh i owns rows `offsets[i]:offsets[i + 1]` of the vertices and faces."""

    verts: Tensor  # (V, 3), float32 or float64
    faces: Tensor  # (F, 3), int64, counted from the first vertex of each face's own mesh
    vert_offsets: Tensor  # (B + 1,), int64
    face_offsets: Tensor  # (B + 1,), int64

    @classmethod
    def from_single(cls, verts: Tensor, faces: Tensor) -> "PackedMeshes":
        """A batch of one mesh."""
        offsets = constant([[0, verts.shape[0]], [0, faces.shape[0]]], faces.device)
        return cls(verts, faces, *offsets.unbind())

    def split(self) -> list[tuple[Tensor, Tensor]]:
        """Each mesh's vertices and faces."""
        if len(self.vert_offsets) == 1:
            return []
        verts = self.verts.split(self.vert_offsets.diff().tolist())
        return list(zip(verts, self.faces.split(self.face_offsets.diff().tolist()), strict=True))

    def global_faces(self) -> Tensor:
        """The faces as rows of `verts`."""
        if len(self.face_offsets) == 2:
            return self.faces
        return self.faces + per_row(self.vert_offsets[:-1, None], self.face_offsets, self.faces)


def per_row(values: Tensor, offsets: Tensor, rows: Tensor) -> Tensor:
    """Repeat one value a mesh for each of its packed `rows`. A lone value is left to broadcast."""
    if len(values) == 1:
        return values
    return values.repeat_interleave(offsets.diff(), dim=0, output_size=len(rows))


def columns_per_row(matrices: Tensor, offsets: Tensor, rows: Tensor) -> Tensor:
    """(B, R, 4) matrices as `affine.apply_columns` takes them, one for each packed row."""
    columns = matrices.to(rows.dtype).permute(2, 1, 0)
    if len(matrices) == 1:
        return columns
    return columns.contiguous().gather(2, owners(offsets, len(rows)).expand(*columns.shape[:2], -1))


def move_rows(matrices: Tensor, offsets: Tensor, rows: Tensor) -> Tensor:
    """Packed (N, 3) rows, each under its own mesh's one of (B or 1, 3, 4) matrices."""
    if len(matrices) == 1:
        return apply(matrices, rows[None])[0]
    return from_planes(apply_columns(columns_per_row(matrices, offsets, rows), rows))


def vertex_taint(meshes: PackedMeshes) -> Tensor:
    """(B,) zeros, but NaN for a mesh that is not finite."""
    verts, _, offsets, _ = meshes
    return sum_by_owner(total(verts * 0), owners(offsets, len(verts)), len(offsets) - 1)


def pack(meshes: Meshes, name: str = "meshes") -> PackedMeshes:
    """Check and pack a batch.

    Unlike `Meshes.verts_packed()`, this keeps the vertices, type and graph of a batch without
    faces, and copies nothing for a single mesh.
    """
    verts, vert_offsets = pack_verts(meshes, name)
    faces = _lists(meshes)[1]
    if len(faces) != len(vert_offsets) - 1:
        raise ValueError(
            f"{name} has {len(vert_offsets) - 1} lists of vertices but {len(faces)} of faces"
        )
    joined, face_offsets = _join(f"{name}' faces", faces, "F", torch.int64, meshes.device)
    return PackedMeshes(verts, joined.long(), vert_offsets, face_offsets)


def surface_verts(meshes: PackedMeshes) -> list[Tensor]:
    """Each mesh's vertices, less the loose ones beside its faces. They carry no gradient."""
    check_faces(*meshes[1:])
    used = meshes.faces.new_zeros(len(meshes.verts), dtype=torch.bool)
    used.index_fill_(0, meshes.global_faces().flatten(), True)
    counts = meshes.vert_offsets.diff().tolist()
    parts = (
        zip(meshes.verts.detach().split(counts), used.split(counts), strict=True) if counts else ()
    )
    return [verts if kept.all() or not kept.any() else verts[kept] for verts, kept in parts]


def from_parts(parts: list[tuple[Tensor, Tensor]]) -> Meshes:
    """The inverse of `PackedMeshes.split`."""
    return from_lists([verts for verts, _ in parts], [faces for _, faces in parts])


def pack_verts(meshes: Meshes, name: str = "meshes") -> tuple[Tensor, Tensor]:
    """Only the `verts` and `vert_offsets` of `pack`."""
    check_type(name, meshes, Meshes)
    name = f"{name}' vertices"
    verts, offsets = _join(name, _lists(meshes)[0], "V", torch.float32, meshes.device)
    return as_float(name, verts, ("V", 3)), offsets


def from_lists(verts: list[Tensor], faces: list[Tensor]) -> Meshes:
    """`Meshes(verts, faces)` for int64 faces without padding.

    That would search the faces for padding, copy them and wait for a GPU several times, which takes
    longer than most of our ops.
    """
    sizes = [(own.shape[0], corners.shape[0]) for own, corners in zip(verts, faces, strict=True)]
    if not any(map(all, sizes)):
        return Meshes(verts, faces)
    meshes = Meshes([], [])
    counts = constant(sizes, faces[0].device).T.contiguous()
    meshes._verts_list, meshes._faces_list, meshes.device = verts, list(faces), verts[0].device
    meshes._N, (meshes._V, meshes._F) = len(sizes), map(max, zip(*sizes, strict=True))
    meshes._num_verts_per_mesh, meshes._num_faces_per_mesh = counts
    meshes.valid, meshes.equisized = counts.all(0), len(set(sizes)) == 1
    return meshes


def with_verts(meshes: Meshes, packed_verts: Tensor) -> Meshes:
    """The same faces and textures on new packed vertices."""
    verts, faces = _lists(meshes)
    if not verts:
        return meshes
    moved = from_lists(list(packed_verts.split([item.shape[0] for item in verts])), faces)
    moved.textures = meshes.textures
    return moved


def select(meshes: Meshes, items: list[int]) -> Meshes:
    """`meshes[items]` without textures, and without its search of the faces."""
    verts, faces = _lists(meshes)
    return from_lists([verts[item] for item in items], [faces[item] for item in items])


def expand_meshes(meshes: Meshes, batch: int) -> Meshes:
    """Broadcast a single mesh to `batch` items that share its vertices."""
    if len(meshes) == batch:
        return meshes
    verts, faces = _lists(meshes)
    if meshes.textures is None or not batch:
        return from_lists(verts * batch, faces * batch).to(meshes.device)
    return Meshes(verts * batch, faces * batch, meshes.textures.extend(batch))


def _lists(meshes: Meshes) -> tuple[list[Tensor], list[Tensor]]:
    # PyTorch3D cannot split a padded batch without faces: it holds no sizes for one.
    if meshes._faces_list is None and meshes.isempty():
        return list(meshes.verts_padded()), list(meshes.faces_padded()[:, :0])
    if meshes._verts_list is None and meshes.isempty():
        return list(meshes.verts_padded()), meshes.faces_list()
    return meshes.verts_list(), meshes.faces_list()


def _join(
    name: str, items: list[Tensor], rows: str, empty_type: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """(N, 3) items end to end, and their offsets."""
    parts, offsets = [], [0]
    for item in items:
        if item.shape[1:] != (3,):  # PyTorch3D lets `torch.tensor([])` stand for no rows.
            item = item if item.numel() else item.reshape(0, 3)
            check_tensor(name, item, (rows, 3))
        # An empty list of faces may be of floats, which must not round the others' indices.
        parts.append(item if item.numel() or rows == "V" else item.to(empty_type))
        offsets.append(offsets[-1] + item.shape[0])
    parts = parts or [torch.zeros(0, 3, dtype=empty_type, device=device)]
    return parts[0] if len(parts) == 1 else torch.cat(parts), constant(offsets, device)
