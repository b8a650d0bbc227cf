"""Mesh files, chosen by suffix."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from geomrecon._checks import check_type
from geomrecon._files import PathLike
from geomrecon._kernels.cpu import Array, array
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.meshes import from_lists, pack
from geomrecon.io.errors import check_dtype, reading, suffix_of
from geomrecon.io.polygons import Polygons, check_polygons, triangulate
from geomrecon.io.side_files import SideFiles, write_with_side_files
from geomrecon.io.surfaces import Material, Surface
from geomrecon.io.textures import add_textures

MESH_SUFFIXES = (".obj", ".ply", ".off", ".stl", ".glb", ".gltf", ".vtk", ".vtu")

_FLOAT32_FORMATS = (".stl", ".glb", ".gltf")
_TEXTURED_FORMATS = (".obj", ".ply", ".glb", ".gltf")
_MAX_RELATIVE_ROUNDING = 1e-4  # of the mesh's size


def load_mesh(
    path: PathLike, *, dtype: torch.dtype | None = None, allow_empty: bool = False
) -> Meshes:
    """Read the surface in an OBJ, PLY, OFF, STL, glTF, VTK or VTU file, in the file's own frame.

    Polygons become triangles, and vertices keep their order and stay shared across texture seams.
    No material or image file is opened: `load_asset` also reads colors, textures and materials.

    Args:
        path: The file. Its suffix gives the format.
        dtype: `torch.float32` or `torch.float64`. By default float32, unless that would distort
            the mesh, as it does a georeferenced scan far from the origin.
        allow_empty: Whether a file without faces gives an empty mesh instead of an error.

    Returns:
        A batch of one, on the CPU.

    Raises:
        ValueError: The file is broken. The message names the file and the cause.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "square.obj")
        ...     _ = path.write_text("v 0 0 0\\nv 1 0 0\\nv 1 1 0\\nv 0 1 0\\nf 1 2 3 4\\n")
        ...     load_mesh(path).faces_packed().tolist()
        [[0, 1, 2], [0, 2, 3]]
    """
    if dtype is not None:
        check_dtype(dtype)
    module = import_format(suffix_of(path, MESH_SUFFIXES))
    with reading(path) as file:
        polygons = module.read(file)
        check_polygons(polygons)
        faces = triangulate(polygons)
        verts = convert_loaded_verts(polygons.verts, faces, dtype, allow_empty)
    return from_lists([verts], [torch.from_numpy(faces)])


def save_mesh(path: PathLike, meshes: Meshes) -> None:
    """Write one mesh and its textures, in the format that the suffix names.

    Coordinates are written exactly, but STL and glTF hold only float32, and reject a mesh that
    it would distort. `TexturesVertex` becomes vertex colors, and `TexturesUV` and `TexturesAtlas`
    become texture coordinates and PNG images, where the format has them. Images and material
    libraries are stored as by `save_asset`.

    Args:
        path: Ends in .obj, .ply, .off, .stl, .glb, .gltf, .vtk or .vtu.
        meshes: A batch of one, on any device. Index a larger batch: `meshes[i]`.

    Example:
        >>> import tempfile
        >>> from pytorch3d.utils import ico_sphere
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     save_mesh(f"{directory}/ball.ply", ico_sphere(1))
        ...     load_mesh(f"{directory}/ball.ply").verts_packed().shape
        torch.Size([42, 3])
    """
    surface = Surface(*get_mesh_arrays("meshes", meshes))
    save_surface(path, _attach_textures(path, surface, meshes))


def save_scene(
    path: PathLike,
    meshes: Meshes,
    names: Sequence[str],
    colors: Sequence[Sequence[int]] | None = None,
) -> None:
    """Write a batch as one glTF file, with a named node for each mesh that has faces.

    Args:
        path: Ends in .glb or .gltf. Viewers take y to be up.
        meshes: B meshes.
        names: B names.
        colors: B colors, as RGB from 0 to 255. Without them, each mesh keeps its textures.

    Example:
        >>> import tempfile
        >>> from pytorch3d.utils import ico_sphere
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     save_scene(f"{directory}/balls.glb", ico_sphere(1).extend(2), ["left", "right"])
        ...     load_mesh(f"{directory}/balls.glb").verts_packed().shape
        torch.Size([84, 3])
    """
    module = import_format(suffix_of(path, (".glb", ".gltf")))
    arrays = [(array(verts), array(faces)) for verts, faces in pack(meshes).split()]
    with _open_output(path, arrays) as (temporary_path, _):
        color_count = len(arrays if colors is None else colors)
        if isinstance(names, str) or not len(arrays) == len(names) == color_count:
            raise ValueError(f"names and colors must each list one item per mesh, {len(arrays)}")
        surfaces = []
        for index, ((verts, faces), name) in enumerate(zip(arrays, names, strict=True)):
            zeros = np.zeros(len(faces), np.int64)
            surface = Surface(verts, faces, parts=[str(name)], face_parts=zeros)
            if colors is not None:
                materials = [Material(base_color=_convert_to_linear(colors[index]))]
                surface = replace(surface, materials=materials, face_materials=zeros)
            elif meshes.textures is not None:
                surface = _attach_textures(path, surface, meshes[index])
            surfaces.append(surface)
        module.write_scene(temporary_path, surfaces)


def _convert_to_linear(color: Sequence[int]) -> list[float]:
    levels = [float(level) for level in color]
    if len(levels) != 3 or not all(0 <= level <= 255 for level in levels):
        raise ValueError(f"each of colors must be three numbers from 0 to 255, got {color}")
    return [(level / 255) ** 2.2 for level in levels]


def _attach_textures(path: PathLike, surface: Surface, mesh: Meshes) -> Surface:
    suffix = suffix_of(path, MESH_SUFFIXES)
    if mesh.textures is None or not len(surface.faces) or suffix == ".stl":
        return surface
    return add_textures(surface, mesh.textures, Path(path).stem, suffix in _TEXTURED_FORMATS)


def convert_loaded_verts(
    verts: Array, faces: Array, dtype: torch.dtype | None, allow_empty: bool
) -> Tensor:
    """Apply the `dtype` and `allow_empty` arguments of `load_mesh` to what a reader returned."""
    if not len(faces) and not allow_empty:
        raise ValueError(f"it holds {len(verts)} vertices and no faces")
    dtype = dtype or (torch.float64 if _needs_float64(verts) else torch.float32)
    converted = torch.from_numpy(np.require(verts, requirements=["C", "W", "A"])).to(dtype)
    if not np.isfinite(converted.numpy()).all():
        raise ValueError("its coordinates overflow float32; pass dtype=torch.float64")
    return converted


def get_mesh_arrays(name: str, meshes: Meshes) -> tuple[Array, Array]:
    """Return the vertices and faces of the argument `name`, which must be a batch of one."""
    check_type(name, meshes, Meshes)
    if len(meshes) != 1:
        raise ValueError(f"{name} must hold one mesh, got {len(meshes)}; pass each {name}[i]")
    packed = pack(meshes, name)
    return array(packed.verts), array(packed.faces)


def save_surface(path: PathLike, surface: Surface) -> None:
    module = import_format(suffix := suffix_of(path, MESH_SUFFIXES))
    # A glTF source stores vertices relative to its nodes, which may be far from the origin.
    is_relative = (
        suffix in (".glb", ".gltf") and surface.source and suffix in surface.source.suffixes
    )
    arrays = [] if is_relative else [(surface.verts, surface.faces)]
    with _open_output(path, arrays) as (temporary_path, side_files):
        module.write_surface(temporary_path, surface, side_files)


@contextmanager
def _open_output(
    path: PathLike, arrays: Sequence[tuple[Array, Array]]
) -> Iterator[tuple[Path, SideFiles]]:
    """Check that the format can hold each (verts, faces), and begin an atomic write."""
    suffix = Path(path).suffix.lower()
    try:
        for verts, faces in arrays:
            check_polygons(Polygons.of_triangles(verts, faces))
            if suffix in _FLOAT32_FORMATS and _needs_float64(verts):
                raise ValueError(
                    f"{suffix} holds float32, which would distort a mesh so far from the origin; "
                    "use .ply or .obj"
                )
        with write_with_side_files(path) as output:
            yield output
    except ValueError as error:
        raise ValueError(f"cannot write {path}: {error}") from None


def import_format(suffix: str) -> ModuleType:
    """Import a format's module on first use."""
    return import_module(f"geomrecon.io.formats.{'glb' if suffix == '.gltf' else suffix[1:]}")


def _needs_float64(verts: Array) -> bool:
    if verts.dtype == np.float32 or not len(verts):
        return False
    with np.errstate(over="ignore"):
        rounding = np.abs(verts.astype(np.float32) - verts).max()
        # The first vertex's farthest neighbour along an axis is at least half the box away.
        size = np.abs(verts - verts[0]).max()
    return bool(rounding == np.inf or rounding > _MAX_RELATIVE_ROUNDING * size > 0)
