"""Sweet Home 3D furniture libraries: zip files that hold models and a catalogue of them."""

import math
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import javaproperties
import torch

from geomrecon._files import PathLike
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.bounds import trim_to_surface
from geomrecon.io import load_mesh
from geomrecon.io.errors import reading
from geomrecon.ops import fit_to_cube

_CATALOGUE = "PluginFurnitureCatalog.properties"
_NO_ROTATION = "1 0 0 0 1 0 0 0 1"
_MOST_UNZIPPED_BYTES = 1 << 30


@dataclass(frozen=True)
class CatalogueEntry:
    """One model of a library.

    Attributes:
        library: The `.sh3f` file.
        member: The model's file within it.
        name: In English, such as "Oak table".
        size: Width, height and depth in metres.
        rotation: The 3×3 matrix, row by row, that stands the model upright and facing +z.
        creator: Whom to credit.
        licence: The model's own, or else the library's.
    """

    library: Path
    member: str
    name: str
    size: tuple[float, ...]
    rotation: tuple[float, ...]
    creator: str
    licence: str

    def load(self) -> Meshes:
        """The model at its size in metres, centred on the origin, with y up and facing +z."""
        with (
            reading(self.library) as file,
            zipfile.ZipFile(file) as archive,
            tempfile.TemporaryDirectory() as folder,
        ):
            if archive.getinfo(self.member).file_size > _MOST_UNZIPPED_BYTES:
                raise ValueError(f"{self.member} unzips to over {_MOST_UNZIPPED_BYTES:,} bytes")
            mesh = trim_to_surface(load_mesh(archive.extract(self.member, folder)))
        faces = mesh.faces_list()[0]
        verts = mesh.verts_list()[0] @ torch.tensor(self.rotation).view(3, 3).T
        fitted, _ = fit_to_cube(Meshes([verts], [faces]), stretch=True)
        return Meshes([fitted.verts_list()[0] * torch.tensor(self.size)], [faces])


def read_catalogue(path: PathLike) -> list[CatalogueEntry]:
    """The models of an `.sh3f` file, or of each such file in a folder. No model is loaded.

    Raises:
        ValueError: A library is broken. The message names the file and the cause.
    """
    if Path(path).is_dir():
        return [entry for file in libraries_in(Path(path)) for entry in read_catalogue(file)]
    with reading(path) as file, zipfile.ZipFile(file) as archive:
        if _CATALOGUE not in archive.namelist():
            raise ValueError(f"it holds no {_CATALOGUE}")
        if archive.getinfo(_CATALOGUE).file_size > _MOST_UNZIPPED_BYTES:
            raise ValueError(f"{_CATALOGUE} unzips to over {_MOST_UNZIPPED_BYTES:,} bytes")
        fields = javaproperties.loads(archive.read(_CATALOGUE))
        numbers = [key.removeprefix("name#") for key in fields if key.startswith("name#")]
        return [_entry(file.absolute(), fields, number) for number in numbers]


def libraries_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() == ".sh3f")


def _entry(library: Path, fields: dict[str, str], number: str) -> CatalogueEntry:
    def field(key: str, default: str | None = None) -> str:
        value = fields.get(f"{key}#{number}", default)
        if value is None:
            raise ValueError(f"its catalogue lacks {key}#{number}")
        return value.strip()

    size = tuple(float(field(side)) / 100 for side in ("width", "height", "depth"))
    if not all(0 < side < math.inf for side in size):
        raise ValueError(f"model {number} must have a positive size, got {size}")
    rotation = tuple(map(float, field("modelRotation", _NO_ROTATION).split()))
    if len(rotation) != 9 or not all(map(math.isfinite, rotation)):
        raise ValueError(f"modelRotation#{number} must hold nine numbers, got {rotation}")
    return CatalogueEntry(
        library,
        field("model").lstrip("/"),
        field("name"),
        size,
        rotation,
        field("creator", ""),
        field("license", fields.get("license", "")),
    )
