"""Pix3D (Sun et al., CVPR 2018), in its own layout."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, PositiveInt

from geomrecon._files import PathLike
from geomrecon.data.records import RecordDataset
from geomrecon.data.schema import (
    CASE_INSENSITIVE,
    File,
    Placement,
    Positive,
    Record,
    Vector,
    normalize_name,
    parse,
    read_json,
)
from geomrecon.io.errors import reading

_Category = Literal["bed", "bookcase", "chair", "desk", "misc", "sofa", "table", "tool", "wardrobe"]

# Their masks do not fit their images: https://github.com/xingyuansun/pix3d/issues/18
_LEFT_OUT = ("img/table/0045.", "img/table/1749.")
_SENSOR_WIDTH = 32  # millimetres


class _Posed(BaseModel):
    model: File
    rot_mat: tuple[Vector, Vector, Vector]
    trans_mat: Vector


class _Entry(_Posed):
    """An item of pix3d.json."""

    img: File
    img_size: tuple[PositiveInt, PositiveInt]
    mask: File
    category: Annotated[_Category, CASE_INSENSITIVE]
    focal_length: Positive


class _Annotation(_Posed):
    image_id: int
    category_id: int
    segmentation: File
    K: tuple[Positive, float, float]


class _Image(BaseModel):
    id: int
    file_name: File
    height: PositiveInt
    width: PositiveInt


class _Class(BaseModel):
    id: int
    name: Annotated[_Category, CASE_INSENSITIVE]


class _Split(BaseModel):
    """One of Mesh R-CNN's split files."""

    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Class]


class Pix3D(RecordDataset):
    """Photos of furniture, each with one posed mesh and its amodal mask.

    Poses and meshes are converted to this library's frames, and voxels are made from the meshes.
    table/0045 and table/1749 are left out, because their masks do not fit their images.

    Args:
        root: The folder with pix3d.json, img/, mask/ and model/.
        split: The path of one of Mesh R-CNN's split files, or a name such as `"s1_test"` for
            pix3d_s1_test.json in `root`. By default, all of pix3d.json.
        image_size: (H, W) to scale and pad to, as `resize_sample` does. By default each image
            keeps its size.
        voxel_resolution: Cells a side, or None to skip the voxels.

    Example:
        >>> sample = Pix3D("pix3d", "s1_train", image_size=(480, 640))[0]  # doctest: +SKIP
    """

    def __init__(
        self,
        root: PathLike,
        split: PathLike | None = None,
        *,
        image_size: Sequence[int] | None = None,
        voxel_resolution: int | None = 32,
    ) -> None:
        path = Path(root, "pix3d.json") if split is None else _split_file(Path(root), split)
        found = _read_entries(path) if split is None else _read_split(path)
        records = {
            f"{path.name}: {place}": record
            for place, record in found.items()
            if not record.image.startswith(_LEFT_OUT)
        }
        super().__init__(root, get_args(_Category), records, image_size, voxel_resolution)


def _split_file(root: Path, split: PathLike) -> Path:
    normalized = root / f"pix3d_{normalize_name(str(split))}.json"
    for path in (root / f"pix3d_{split}.json", Path(split), root / split, normalized):
        if path.is_file():
            return path
    names = sorted(path.stem.removeprefix("pix3d_") for path in root.glob("pix3d_*.json"))
    raise FileNotFoundError(
        f"the split {str(split)!r} is not a file, and {root} has no pix3d_{split}.json; "
        f"the splits there are: {', '.join(names) or 'none'}"
    )


def _read_entries(path: Path) -> dict[str, Record]:
    records = {}
    entries = read_json(path, list[_Entry])
    with reading(path):
        for row, entry in enumerate(entries):
            width, height = entry.img_size
            K = (entry.focal_length * width / _SENSOR_WIDTH, width / 2, height / 2)
            records[f"[{row}]"] = Record(
                image=entry.img,
                camera=_camera(K, height, width),
                objects=[_placement(f"[{row}]", entry, entry.category, entry.mask)],
            )
    return records


def _read_split(path: Path) -> dict[str, Record]:
    split = read_json(path, _Split)
    images = {image.id: (row, image) for row, image in enumerate(split.images)}
    names = {category.id: category.name for category in split.categories}
    objects = defaultdict(list)
    intrinsics: dict[int, tuple[float, float, float]] = {}
    with reading(path):
        _check_unique_ids("images", split.images)
        _check_unique_ids("categories", split.categories)
        for row, item in enumerate(split.annotations):
            place = f"annotations[{row}]"
            if item.image_id not in images:
                raise ValueError(f"{place}.image_id: no image has the id {item.image_id}")
            if item.category_id not in names:
                raise ValueError(f"{place}.category_id: no category has the id {item.category_id}")
            if intrinsics.setdefault(item.image_id, item.K) != item.K:
                raise ValueError(f"{place}.K: an earlier object in the same image has another K")
            label = names[item.category_id]
            objects[item.image_id].append(_placement(place, item, label, item.segmentation))
    if unannotated := [image for _, image in images.values() if image.id not in objects]:
        warnings.warn(
            f"{len(unannotated)} of the images in {path} are left out, such as "
            f"{unannotated[0].file_name}: they have no annotation, which gives the camera",
            stacklevel=3,
        )
    return {
        f"images[{row}]": Record(
            image=image.file_name,
            camera=_camera(intrinsics[image.id], image.height, image.width),
            objects=objects[image.id],
        )
        for row, image in images.values()
        if image.id in objects
    }


def _check_unique_ids(field: str, items: Sequence[_Image | _Class]) -> None:
    items_by_id: dict[int, _Image | _Class] = {}
    for row, item in enumerate(items):
        if items_by_id.setdefault(item.id, item) != item:
            raise ValueError(f"{field}[{row}].id: an earlier, different item has the id {item.id}")


def _camera(K: tuple[float, float, float], height: int, width: int) -> dict[str, Any]:
    focal, cx, cy = K
    return {"K": [[focal, 0, cx], [0, focal, cy], [0, 0, 1]], "image_size": [height, width]}


def _placement(place: str, posed: _Posed, label: str, mask: str) -> Placement:
    """Pix3D's camera has x left and y up, and its models face −z."""
    signs = (-1, -1, 1)
    fields = {
        "label": label,
        "mesh": posed.model,
        "mask": mask,
        "rotation": [
            [sign * value for value in row] for sign, row in zip(signs, posed.rot_mat, strict=True)
        ],
        "translation": [sign * value for sign, value in zip(signs, posed.trans_mat, strict=True)],
        "front": "-z",
    }
    try:
        return parse(Placement, fields)
    except ValueError as error:
        raise ValueError(f"{place}.rot_mat: {error}") from None
