"""A folder dataset as a user would write it, whose masks are known without a rasterizer.

A 2 × 1 × 1 block stands with its front 4 from the camera, so it covers columns 12 to 52 and rows
14 to 34. Its top has a dimple toward the back and +x, which tells every way round it could be.
"""

import copy
import json

import numpy as np
from PIL import Image
from scipy.spatial import ConvexHull

SIZE = (48, 64)
BOX = [12, 14, 52, 34]
CORNERS = np.array([[x, y, z] for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (-0.5, 0.5)])
DIMPLE = [0.3, 0.4, -0.2]
VERTS = np.vstack([CORNERS, DIMPLE])
FACES = np.vstack([ConvexHull(CORNERS).simplices, [2, 6, 8]])
FACING_THE_CAMERA = np.diag([1.0, -1, -1])
RECORD = {
    "image": "photo.png",
    "camera": {"K": [[80, 0, 32], [0, 80, 24], [0, 0, 1]], "image_size": list(SIZE)},
    "objects": [
        {
            "label": "block",
            "mesh": "block.obj",
            "rotation": FACING_THE_CAMERA.tolist(),
            "translation": [0, 0, 4.5],
            "scale": [2, 1, 1],
            "mask": "mask.png",
        }
    ],
}


def block_mask(box=BOX):
    mask = np.zeros(SIZE, bool)
    mask[box[1] : box[3], box[0] : box[2]] = True
    return mask


def write_obj(path, verts=VERTS):
    lines = [f"v {x!r} {y!r} {z!r}" for x, y, z in verts.tolist()]
    path.write_text("\n".join(lines + [f"f {a} {b} {c}" for a, b, c in FACES + 1]) + "\n")


def write_files(root):
    root.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(0).integers(256, size=(*SIZE, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(root / "photo.png")
    Image.fromarray(block_mask()).save(root / "mask.png")
    write_obj(root / "block.obj")
    return root


def record(block=(), **fields):
    """`RECORD`, with some of its own and its object's fields changed."""
    changed = copy.deepcopy(RECORD)
    changed["objects"][0].update(block)
    return changed | fields


def write_index(root, *records, **fields):
    index = {"format_version": 1, "classes": ["ball", "block"], "records": records, **fields}
    (root / "dataset.json").write_text(json.dumps(index))
    return root
