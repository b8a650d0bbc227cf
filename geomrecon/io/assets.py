"""A mesh file with its colors, textures, materials and parts."""

import warnings
from dataclasses import replace
from pathlib import Path

import torch

from geomrecon._checks import check_type
from geomrecon._files import PathLike
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.meshes import from_lists
from geomrecon.io.deformation import deform_surface
from geomrecon.io.errors import check_dtype, reading, suffix_of
from geomrecon.io.meshes import (
    MESH_SUFFIXES,
    convert_loaded_verts,
    get_mesh_arrays,
    import_format,
    save_surface,
)
from geomrecon.io.polygons import Polygons, check_polygons
from geomrecon.io.side_files import resolve_directory
from geomrecon.io.surfaces import Surface


class Asset:
    """A mesh with everything else that its file holds. `load_asset` returns one.

    An asset is immutable: `with_mesh` returns a new one.

    Example:
        >>> import tempfile
        >>> from pytorch3d.utils import ico_sphere
        >>> from geomrecon.io import save_mesh
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     save_mesh(f"{directory}/ball.glb", ico_sphere(1))
        ...     asset = load_asset(f"{directory}/ball.glb")
        >>> asset.with_mesh(asset.mesh.scale_verts(2.0))
        Asset(42 vertices, 80 faces)
    """

    def __init__(self, surface: Surface, directory: Path | None = None) -> None:
        self._surface, self._directory = surface, directory

    def __repr__(self) -> str:
        return f"Asset({len(self._surface.verts)} vertices, {len(self._surface.faces)} faces)"

    @property
    def mesh(self) -> Meshes:
        """A copy of the geometry as `load_mesh` returns it: a batch of one, without textures."""
        return from_lists([torch.tensor(self._surface.verts)], [torch.tensor(self._surface.faces)])

    def with_mesh(self, mesh: Meshes) -> "Asset":
        """Return this asset on new geometry. Shading normals and tangents follow the surface.

        Args:
            mesh: A batch of one, on any device: `self.mesh` with moved vertices, and with each
                face split in four any number of times, as by `refine_meshes` or PyTorch3D's
                `SubdivideMeshes`. Its textures are ignored.

        Raises:
            ValueError: If `mesh` has other faces, or a vertex that is not finite.
        """
        verts, faces = get_mesh_arrays("mesh", mesh)
        check_polygons(Polygons.of_triangles(verts, faces))
        return Asset(deform_surface(self._surface, verts.copy(), faces.copy()), self._directory)


def load_asset(path: PathLike, *, dtype: torch.dtype | None = None) -> Asset:
    """Read a mesh file with its colors, texture coordinates, textures, materials and part names.

    Material libraries, buffers and images are read only from the directory of `path` and its
    subdirectories. A warning names each image or material library that is not there.

    Args:
        path: Any file that `load_mesh` reads.
        dtype: The dtype of the vertices, as in `load_mesh`.

    Raises:
        ValueError: If the file is broken or has no faces.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "triangle.obj")
        ...     _ = path.write_text("v 0 0 0\\nv 1 0 0\\nv 0 1 0\\nf 1 2 3\\n")
        ...     load_asset(path).mesh.faces_packed().tolist()
        [[0, 1, 2]]
    """
    if dtype is not None:
        check_dtype(dtype)
    module = import_format(suffix_of(path, MESH_SUFFIXES))
    with reading(path) as file:
        surface = module.read_surface(file)
        verts = convert_loaded_verts(surface.verts, surface.faces, dtype, allow_empty=False)
    if unread := (*surface.unread_files, *surface.omitted):
        warnings.warn(f"{path} is loaded without {'; '.join(unread)}", stacklevel=2)
    return Asset(replace(surface, verts=verts.numpy()), resolve_directory(path))


def save_asset(path: PathLike, asset: Asset) -> None:
    """Write an asset with all that the format can hold. `find_discarded_data` names the rest.

    Material libraries and images go into the directory of `path`, under names that no file with
    other contents has. A failed save leaves the directory as it was.

    Args:
        path: Ends in one of `MESH_SUFFIXES`.
        asset: From `load_asset` or `Asset.with_mesh`.

    Example:
        >>> import tempfile
        >>> from pytorch3d.utils import ico_sphere
        >>> from geomrecon.io import save_mesh
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     save_mesh(f"{directory}/ball.glb", ico_sphere(1))
        ...     save_asset(f"{directory}/ball.gltf", load_asset(f"{directory}/ball.glb"))
        ...     load_asset(f"{directory}/ball.gltf")
        Asset(42 vertices, 80 faces)
    """
    check_type("asset", asset, Asset)
    save_surface(path, asset._surface)


def find_discarded_data(path: PathLike, asset: Asset) -> list[str]:
    """Name what the asset's source file holds and `save_asset(path, asset)` would not write.

    Triangulating a polygon does not count as a loss. Nor does a side file that was not read, if
    `path` has the source's format and directory, where its reference stays valid. No file is
    opened.

    Args:
        path: Ends in one of `MESH_SUFFIXES`.
        asset: From `load_asset` or `Asset.with_mesh`.

    Returns:
        Descriptions such as "textures" and "animations". The list is empty if nothing is lost.

    Example:
        >>> import tempfile
        >>> from pytorch3d.utils import ico_sphere
        >>> from geomrecon.io import save_scene
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     save_scene(f"{directory}/ball.glb", ico_sphere(1), ["ball"])
        ...     asset = load_asset(f"{directory}/ball.glb")
        >>> find_discarded_data("ball.gltf", asset)
        []
    """
    check_type("asset", asset, Asset)
    suffix, surface = suffix_of(path, MESH_SUFFIXES), asset._surface
    is_source_format = surface.source is not None and suffix in surface.source.suffixes
    discarded = [*import_format(suffix).find_discarded_data(surface), *surface.omitted]
    if not is_source_format or resolve_directory(path) != asset._directory:
        discarded += surface.unread_files
    if surface.source is not None and not is_source_format:
        discarded += surface.source.contents
    return list(dict.fromkeys(discarded))
