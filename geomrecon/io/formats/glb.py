"""glTF 2.0, as one binary file or as JSON. `geomrecon.io.gltf` holds the implementation."""

from collections.abc import Sequence
from pathlib import Path

from geomrecon.io.gltf.document import Document
from geomrecon.io.gltf.editing import edit_document, find_discarded_edits
from geomrecon.io.gltf.exporting import export_surfaces, find_discarded_exports
from geomrecon.io.gltf.importing import SourceScene, import_surface
from geomrecon.io.gltf.scene import evaluate_scene, join_placements
from geomrecon.io.gltf.serialization import write_tree
from geomrecon.io.polygons import Polygons
from geomrecon.io.side_files import SideFiles
from geomrecon.io.surfaces import Surface


def read(path: Path) -> Polygons:
    return Polygons.of_triangles(*join_placements(evaluate_scene(Document(path))))


def read_surface(path: Path) -> Surface:
    return import_surface(Document(path))


def write_surface(path: Path, surface: Surface, side_files: SideFiles) -> None:
    """Embed every buffer and image, so that there is no side file."""
    if scene := _get_source_scene(surface):
        write_tree(path, edit_document(scene, surface), scene.document)
    else:
        write_scene(path, [surface])


def write_scene(path: Path, surfaces: Sequence[Surface]) -> None:
    write_tree(path, export_surfaces(surfaces))


def find_discarded_data(surface: Surface) -> list[str]:
    scene = _get_source_scene(surface)
    return find_discarded_edits(scene, surface) if scene else find_discarded_exports(surface)


def _get_source_scene(surface: Surface) -> SourceScene | None:
    data = surface.source and surface.source.data
    return data if isinstance(data, SourceScene) else None
