"""Writes any dataset of samples in the folder format."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor
from tqdm import tqdm

from geomrecon import io, viz
from geomrecon._checks import check_type
from geomrecon._files import PathLike, write_atomically
from geomrecon._kernels.occupancy import check_occupancies
from geomrecon._pytorch3d import Meshes
from geomrecon.data.sample import Sample
from geomrecon.data.schema import FORMAT_VERSION, INDEX_NAME, Index, Record, parse
from geomrecon.io.arrays import write_npy

_FOLDERS = ("images", "masks", "maps", "meshes")


def write_folder(
    root: PathLike, dataset: Any, *, classes: Sequence[str] | None = None, progress: bool = False
) -> None:
    """Save samples so that `SceneFolder` reads them back. Equal meshes are stored once.

    Images are rounded to 8 bits and normals to 16. Boxes and voxels are made again on reading.
    A failure or an interrupt removes what was written.

    Args:
        root: A new or empty folder.
        dataset: A dataset or list of `Sample`, or a dictionary from split name to one.
        classes: The names that the labels index. By default, the datasets' own `classes`.
        progress: Whether to show a progress bar on a terminal.

    Raises:
        FileExistsError: `root` already holds something.

    Example:
        >>> import tempfile
        >>> from geomrecon.data import Rooms
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write_folder(folder, Rooms(1))
        ...     sorted(path.name for path in Path(folder).iterdir())
        ['dataset.json', 'images', 'maps', 'masks', 'meshes']
    """
    splits = dict(dataset) if isinstance(dataset, Mapping) else {None: dataset}
    header = {"format_version": FORMAT_VERSION, "classes": classes or _shared_classes(splits)}
    header["classes"] = names = parse(Index, {**header, "records": []}).classes
    items = [(split, row) for split, samples in splits.items() for row in range(len(samples))]
    root = make_empty_folder(root)
    with ExitStack() as undo:
        for folder in _FOLDERS:
            (root / folder).mkdir()  # Of two writers that started together, this stops one.
            undo.callback(shutil.rmtree, root / folder)
        lines: list[str] = []
        for split, row in tqdm(items, unit="image", leave=False, disable=not progress or None):
            sample = splits[split][row]
            try:
                record = _write_sample(root, f"{len(lines):06}", sample, names)
                record = parse(Record, {"split": split, **record})
            except ValueError as error:
                raise ValueError(f"sample {row} of {split or 'the dataset'}: {error}") from None
            lines.append(record.model_dump_json(exclude_defaults=True))
        records = ",\n".join(lines)
        text = f'{json.dumps(header)[:-1]}, "records": [\n{records}\n]}}\n'
        write_atomically(root / INDEX_NAME, text.encode())
        undo.pop_all()


def make_empty_folder(path: PathLike) -> Path:
    folder = Path(path)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty; name a new folder")
    return folder


def _shared_classes(splits: dict[Any, Any]) -> Sequence[str]:
    found = {tuple(getattr(samples, "classes", ())) for samples in splits.values()}
    if len(found) > 1 and () not in found:
        raise ValueError(f"the splits must have the same classes, got {sorted(found)}")
    if len(found) != 1 or () in found:
        raise ValueError("classes must be given for a dataset that has no `classes` of its own")
    return found.pop()


def _write_sample(root: Path, stem: str, sample: Sample, classes: Sequence[str]) -> Any:
    check_type("each item of dataset", sample, Sample)
    camera = sample.camera
    record: dict[str, Any] = {
        "name": sample.name or None,
        "image": f"images/{stem}.png",
        "camera": {"K": camera.K[0].tolist(), "image_size": camera.image_size},
        "objects": [],
    }
    if camera.orthographic:
        record["camera"]["orthographic"] = True
    if camera.world_to_camera is not None:
        record["camera"]["world_to_camera"] = camera.world_to_camera[0].tolist()
    for field in ("image", "masks", "visible_masks", "depth", "normal_map"):
        picture = getattr(sample, field)
        if picture is not None and picture.shape[-2:] != camera.image_size:
            raise ValueError(f"{field} must end in {camera.image_size}, got {tuple(picture.shape)}")
    for field in ("masks", "visible_masks", "meshes", "pose"):
        batch = getattr(sample, field)
        if batch is not None and len(batch) != len(sample.labels):
            raise ValueError(f"there are {len(sample.labels)} labels, but {field} has {len(batch)}")
    for field in ("masks", "visible_masks"):
        if (masks := getattr(sample, field)) is not None:
            check_occupancies(field, masks)

    viz.save_image(root / record["image"], sample.image)
    if sample.depth is not None:
        record["depth"] = f"maps/{stem}_depth.npy"
        write_npy(root / record["depth"], sample.depth.detach()[None])
    if sample.normal_map is not None:
        record["normal_map"] = f"maps/{stem}_normals.png"
        io.save_normal_map(root / record["normal_map"], sample.normal_map[None])
    for number, label in enumerate(sample.labels.tolist()):
        if not 0 <= label < len(classes):
            raise ValueError(f"the label {label} is not an index into {len(classes)} classes")
        if not (sample.masks[number] > 0.5).any():
            raise ValueError(f"masks[{number}] is empty, so that object has no box")
        fields = {
            "label": classes[label],
            "mesh": _write_mesh(root, sample.meshes[number]),
            "rotation": sample.pose.rotation[number].tolist(),
            "translation": sample.pose.translation[number].tolist(),
            "scale": sample.pose.scale[number].tolist(),
            "mask": _write_mask(root, f"{stem}_{number}", sample.masks[number]),
        }
        if sample.visible_masks is not None:
            visible = sample.visible_masks[number]
            fields["visible_mask"] = _write_mask(root, f"{stem}_{number}_visible", visible)
        record["objects"].append(fields)
    return record


def _write_mask(root: Path, stem: str, mask: Tensor) -> str:
    file = f"masks/{stem}.png"
    viz.save_image(root / file, Image.fromarray((mask > 0.5).cpu().numpy()))
    return file


def _write_mesh(root: Path, mesh: Meshes) -> str:
    verts, faces = mesh.verts_list()[0], mesh.faces_list()[0]
    content = b"".join(part.detach().cpu().numpy().tobytes() for part in (verts, faces))
    file = f"meshes/{hashlib.sha256(content).hexdigest()[:20]}.ply"
    if not (root / file).exists():
        io.save_mesh(root / file, mesh)
    return file
