"""Distinct edges on the CPU, in linear time: each vertex lists its higher neighbours."""

import numpy as np
import torch
from torch import Tensor

from geomrecon._kernels import cpu
from geomrecon._kernels.cpu import Array
from geomrecon._kernels.ragged import check_faces


def find_edges(faces: Tensor, vert_offsets: Tensor, face_offsets: Tensor) -> tuple[Tensor, Tensor]:
    edges = np.empty((2, faces.numel()), np.int64)
    offsets = np.zeros(len(vert_offsets), np.int64)
    if not _list_edges(*map(cpu.array, (faces, vert_offsets, face_offsets)), edges, offsets):
        check_faces(faces, vert_offsets, face_offsets)
    return torch.from_numpy(edges[:, : offsets[-1]].copy()), torch.from_numpy(offsets)


@cpu.jit
def _list_edges(
    faces: Array, vert_offsets: Array, face_offsets: Array, edges: Array, offsets: Array
) -> bool:
    """Fill `edges` and `offsets`, or return False at a face with a bad index."""
    count = 0
    for mesh in range(len(offsets) - 1):
        first, size = vert_offsets[mesh], vert_offsets[mesh + 1] - vert_offsets[mesh]
        own = faces[face_offsets[mesh] : face_offsets[mesh + 1]]
        if not cpu.indices_fit(own, size):
            return False
        # The sides of faces that share a lower vertex form a chain.
        newest = np.full(size, -1)
        earlier, higher = np.empty(own.size, np.int64), np.empty(own.size, np.int64)
        for face in range(len(own)):
            for corner in range(3):
                a, b = own[face, corner], own[face, (corner + 1) % 3]
                side, low = np.uint64(3 * face + corner), np.uint64(min(a, b))
                earlier[side], higher[side] = newest[low], max(a, b)
                newest[low] = side
        last_partner = np.full(size, -1)
        for vertex in range(size):
            link = newest[vertex]
            while link >= 0:
                high = higher[np.uint64(link)]
                edges[0, count], edges[1, count] = first + vertex, first + high
                count += last_partner[np.uint64(high)] != vertex  # A repeat is overwritten.
                last_partner[np.uint64(high)] = vertex
                link = earlier[np.uint64(link)]
        offsets[mesh + 1] = count
    return True
