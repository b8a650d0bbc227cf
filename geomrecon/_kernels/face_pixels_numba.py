"""`spread_to_pixels` and `sum_over_faces` on the CPU, one item to a thread."""

import numpy as np
import torch
from torch import Tensor

from geomrecon._kernels.cpu import Array, array, inline, jit, run_tasks, thread_count

_NO_MASKS = np.empty((0, 0, 0), np.bool_)


def spread(
    values: Tensor, face_index: Tensor, masks: Tensor | None, known: Tensor | None, images: Tensor
) -> None:
    arguments = (array(values), *_filters(face_index, masks, known, values), array(images))
    threads = thread_count(face_index.numel() * 1e-9)
    run_tasks(lambda item: _spread(*arguments, item), range(len(face_index)), threads)


def total(
    images: Tensor, face_index: Tensor, masks: Tensor | None, known: Tensor | None, num_faces: int
) -> tuple[Tensor, Tensor]:
    arguments = (array(images), *_filters(face_index, masks, known, images), num_faces)
    parts: dict[int, tuple[int, Array]] = {}

    def total_one(item: int) -> None:
        parts[item] = _total(*arguments, item)

    run_tasks(total_one, range(len(face_index)), thread_count(face_index.numel() * 1e-9))
    # Items may show the same faces, so their sums meet only here, in a fixed order.
    sums = np.zeros((num_faces, 4))
    for item in range(len(face_index)):
        first, part = parts[item]
        sums[first : first + len(part)] += part
    *axes, counts = torch.from_numpy(sums).unbind(1)
    return torch.stack(axes, 1), counts.long()


def _filters(
    face_index: Tensor, masks: Tensor | None, known: Tensor | None, like: Tensor
) -> tuple[Array, Array, Array]:
    return (
        array(face_index),
        _NO_MASKS if masks is None else array(masks),
        array(like.new_empty(0, 0, 0, 0) if known is None else known),
    )


@inline
def _of(batch: Array, item: int) -> Array:
    """One item, flat. A batch of one serves all, and an empty batch gives nothing."""
    item = item if len(batch) > 1 else 0
    return batch[item : item + 1].reshape(-1)


@inline
def _shown(face_index: Array, masks: Array, known: Array, num_faces: int, item: int) -> Array:
    """Each pixel's face, or −1 where it takes no part. Separate passes vectorize."""
    faces, mask, vectors = _of(face_index, item), _of(masks, item), _of(known, item)
    shown = np.empty_like(faces)
    for pixel in range(len(faces)):
        shown[pixel] = faces[pixel] if np.uint64(faces[pixel]) < np.uint64(num_faces) else -1
    for pixel in range(len(mask)):
        shown[pixel] = shown[pixel] if mask[pixel] else -1
    x, y, z = vectors[: len(faces)], vectors[len(faces) :], vectors[2 * len(faces) :]
    for pixel in range(len(x)):
        shown[pixel] = shown[pixel] if (x[pixel] != 0) | (y[pixel] != 0) | (z[pixel] != 0) else -1
    return shown


@jit
def _spread(
    values: Array, face_index: Array, masks: Array, known: Array, images: Array, item: int
) -> None:
    shown = _shown(face_index, masks, known, len(values), item)
    image = _of(images, item).reshape(3, len(shown))
    for pixel in range(len(shown)):
        face = shown[pixel]
        for axis in range(3):
            image[axis, pixel] = values[np.uint64(face), axis] if face >= 0 else 0


@jit
def _total(
    images: Array, face_index: Array, masks: Array, known: Array, num_faces: int, item: int
) -> tuple[np.int64, Array]:
    """The item's first face, and (x, y, z, count) from there to its last."""
    shown = _shown(face_index, masks, known, num_faces, item)
    image = _of(images, item).reshape(3, len(shown))
    first, last = np.uint64(num_faces), -1
    for pixel in range(len(shown)):
        first, last = min(first, np.uint64(shown[pixel])), max(last, shown[pixel])
    sums = np.zeros((int(last + 1 - np.int64(first)) if last >= 0 else 0, 4))
    for pixel in range(len(shown)):
        if shown[pixel] >= 0:
            row = np.uint64(shown[pixel]) - first
            for axis in range(3):
                sums[row, axis] += image[axis, pixel]
            sums[row, 3] += 1
    return np.int64(first), sums
