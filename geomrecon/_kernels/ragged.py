"""Packed ragged batches: checks that must look at values, and who owns each row."""

from collections.abc import Iterator

import torch
from torch import Tensor


def check_packing(verts: Tensor, faces: Tensor, vert_offsets: Tensor, face_offsets: Tensor) -> None:
    """The shapes that the tuned bodies rely on, as they check no bounds of their own."""
    if not verts.shape[1:] == faces.shape[1:] == (3,) or vert_offsets.shape != face_offsets.shape:
        raise ValueError(f"verts {verts.shape} and faces {faces.shape} are not a packed batch")


def check_faces(faces: Tensor, vert_offsets: Tensor, face_offsets: Tensor) -> None:
    """Name the first face with a vertex that its mesh lacks. Tuned bodies call this on a find."""
    sizes = vert_offsets.diff().repeat_interleave(face_offsets.diff(), output_size=len(faces))
    bad = ((faces < 0) | (faces >= sizes[:, None])).any(1).nonzero()
    if not len(bad):
        return
    face = int(bad[0])
    mesh = int(torch.searchsorted(face_offsets, face, right=True)) - 1
    raise ValueError(
        f"faces must index the {int(sizes[face])} vertices of their mesh, but face "
        f"{face - int(face_offsets[mesh])} of mesh {mesh} is {faces[face].tolist()}"
    )


def owners(offsets: Tensor, count: int) -> Tensor:
    """The mesh that each of `count` packed rows belongs to."""
    return torch.repeat_interleave(offsets.diff(), output_size=count)


def sum_by_owner(values: Tensor, owner: Tensor, count: int) -> Tensor:
    """Add up one value a row into one a mesh."""
    if count == 1:
        return values.sum(0, keepdim=True)
    return values.new_zeros(count).index_add(0, owner, values)


def count_off(counts: Tensor, at_once: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Each i, with each whole number below `counts[i]`, a bounded number of pairs at a time."""
    ends, total = counts.cumsum(0), int(counts.sum())
    for start in range(0, total, at_once):
        pair = torch.arange(start, min(start + at_once, total), device=counts.device)
        owner = torch.searchsorted(ends, pair, right=True)
        yield owner, pair - (ends - counts)[owner]
