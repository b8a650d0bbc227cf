"""Reads the folder format: dataset.json, beside the images, masks and meshes that it names."""

from collections.abc import Sequence
from pathlib import Path

from geomrecon._checks import check_type
from geomrecon._files import PathLike
from geomrecon.data.records import RecordDataset
from geomrecon.data.schema import INDEX_NAME, Index, normalize_name, read_json


class SceneFolder(RecordDataset):
    """Your own images with posed meshes, or a dataset that `write_folder` saved.

    Meshes may have any frame and units. A missing mask is rendered from the posed mesh.

    Args:
        root: The folder with dataset.json.
        split: Keep only the records whose `split` is this, ignoring case, surrounding whitespace
            and Unicode normalization form. By default, all of them.
        image_size: (H, W) to scale and pad to, as `resize_sample` does. By default each image
            keeps its size.
        voxel_resolution: Cells a side, or None to skip the voxels.

    Raises:
        ValueError: A field is wrong, here or when its record is loaded. The message names both.

    Example:
        >>> import tempfile
        >>> from geomrecon.data import Rooms, write_folder
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write_folder(folder, {"train": Rooms(2), "val": Rooms(1, "val")})
        ...     SceneFolder(folder, "val", image_size=(48, 64))[0].image.shape
        torch.Size([3, 48, 64])
    """

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        *,
        image_size: Sequence[int] | None = None,
        voxel_resolution: int | None = 32,
    ) -> None:
        if split is not None:
            check_type("split", split, str)
        path = Path(root, INDEX_NAME)
        index = read_json(path, Index)
        records = {
            f"{INDEX_NAME}: records[{row}]": record
            for row, record in enumerate(index.records)
            if split is None or normalize_name(record.split or "") == normalize_name(split)
        }
        if split is not None and not records:
            names = sorted(
                {normalize_name(record.split) for record in index.records if record.split}
            )
            raise ValueError(
                f"no record in {path} has the split {split!r}; "
                f"its splits are: {', '.join(names) or 'none'}"
            )
        super().__init__(root, index.classes, records, image_size, voxel_resolution)
