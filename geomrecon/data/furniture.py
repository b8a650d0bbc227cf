"""The furniture models that a source offers, with each one's class and split."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, combinations, islice
from pathlib import Path, PurePosixPath
from random import Random

from geomrecon._files import UNSUPPORTED_MESH_SUFFIXES, PathLike, list_files, normalize_path
from geomrecon._pytorch3d import Meshes
from geomrecon.data.procedural import procedural_mesh
from geomrecon.data.schema import normalize_name
from geomrecon.data.sweet_home import CatalogueEntry, libraries_in, read_catalogue
from geomrecon.geometry.bounds import trim_to_surface
from geomrecon.io import MESH_SUFFIXES, load_mesh

CLASSES = ("bed", "chair", "desk", "sofa", "table", "television")
SPLITS = ("train", "val", "test")

_SHARES = (0.6, 0.15, 0.25)
# Picked by counts alone, to share out each class of Debian's libraries near those proportions.
_SPLIT_SALT = 2593
_PROCEDURAL_NUMBERS = {"train": range(300), "val": range(300, 375), "test": range(375, 500)}
_USUAL_DIAGONALS = dict(zip(CLASSES, (2.8, 1.2, 1.75, 2.3, 1.7, 1.05), strict=True))

_SYNONYMS = {"armchair": "chair", "couch": "sofa", "desk table": "desk", "tv": "television"}
_QUALIFIER = re.compile(r" (with|on|\d).*| bz$")
_LOOKALIKES = re.compile(
    r"(baby|day|mezzanine|loft|dog) bed|(beach|deck|high|relax|ryokan) chair|opened .*sofa"
    r"|(bedside|night|changing|dressing|football|pool|technical) table"
)
_LOWEST_CHAIR = 0.5  # Anything lower has no back, whatever its name.


@dataclass(frozen=True)
class FurnitureModel:
    """A piece of furniture that rooms may hold.

    Attributes:
        id: Such as "procedural/chair/12" or "Scopia/scopia/bed1/bed1.obj".
        label: An index into the classes.
        family: Shared by near-duplicates, which stay in one split.
        load: Gives the mesh, with y up and facing +z.
        diagonal: If the mesh's unit is unknown, the length in metres to give its box's diagonal.
        creator: Whom to credit, where known.
        licence: Where known.
        file: The mesh file or library that holds it.
    """

    id: str
    label: int
    family: str
    load: Callable[[], Meshes] = field(compare=False, repr=False)
    diagonal: float | None = None
    creator: str = ""
    licence: str = ""
    file: Path | None = None


def list_furniture(source: PathLike, split: str) -> list[FurnitureModel]:
    """One split's models, from "procedural", a Sweet Home 3D library or a folder."""
    if source == "procedural":
        return list(_procedural_models(split))
    path = Path(source).expanduser().absolute()
    if not path.exists():
        raise FileNotFoundError(f"furniture must be 'procedural' or a path, but {path} is missing")
    if path.is_dir():
        models = [*_mesh_files(path), *_library_models(libraries_in(path))]
    else:
        models = list(_library_models([path]))
    if not models:
        raise ValueError(
            f"{path} holds no furniture: expected .sh3f libraries, or meshes in subfolders, "
            f"of the classes {', '.join(CLASSES)}"
        )
    chosen = []
    for label in range(len(CLASSES)):
        splits = _assign_splits({model.family for model in models if model.label == label})
        chosen += [m for m in models if m.label == label and splits[m.family] == split]
    if not chosen:
        raise ValueError(f"{path} has none left for {split!r}: a class needs three models for that")
    return chosen


def _assign_splits(families: set[str]) -> dict[str, str]:
    """By each family's name alone, so that adding one moves no other, unless a split is empty."""
    splits = {
        family: Random(f"{_SPLIT_SALT}/{family}").choices(SPLITS, _SHARES)[0]
        for family in sorted(families)
    }
    if len(set(splits.values())) < len(SPLITS):
        splits.update(zip(sorted(families), ("train", "test", "val"), strict=False))
    return splits


def _procedural_models(split: str) -> Iterator[FurnitureModel]:
    for label, kind in enumerate(CLASSES):
        for number in _PROCEDURAL_NUMBERS[split]:
            name = f"procedural/{kind}/{number}"
            yield FurnitureModel(name, label, name, partial(procedural_mesh, kind, number))


def _load_surface(file: Path) -> Meshes:
    return trim_to_surface(load_mesh(file))


def _mesh_files(root: Path) -> Iterator[FurnitureModel]:
    skipped: list[Path] = []
    for directory in sorted(root.glob("[!.]*")):
        kind = normalize_name(directory.name).removesuffix("s")
        if kind not in CLASSES or not directory.is_dir():
            paths = chain([directory], directory.rglob("[!.]*"))
            skipped += islice((path for path in paths if path.suffix.lower() in MESH_SUFFIXES), 1)
            continue
        for name in list_files(directory):
            if name.suffix.lower() in UNSUPPORTED_MESH_SUFFIXES:
                skipped.append(directory / name)
            elif name.suffix.lower() in MESH_SUFFIXES:
                # The family's name decides the split, which must not vary with the file system.
                normalized = normalize_path(name)
                yield FurnitureModel(
                    f"{root.name}/{directory.name}/{normalized.as_posix()}",
                    CLASSES.index(kind),
                    f"{kind}/{normalized.parts[0] if len(name.parts) > 1 else normalized.stem}",
                    partial(_load_surface, directory / name),
                    _USUAL_DIAGONALS[kind],
                    file=directory / name,
                )
    if skipped:
        warnings.warn(
            f"furniture omits some meshes, such as {skipped[0]}; a mesh must end in "
            f"{', '.join(MESH_SUFFIXES)}, and be below a directory named {', '.join(CLASSES)}",
            stacklevel=1,
        )


def _library_models(libraries: Sequence[Path]) -> Iterator[FurnitureModel]:
    entries = [entry for library in libraries for entry in read_catalogue(library)]
    kinds = [_class_of(entry) for entry in entries]
    name_counts: Counter[str] = Counter()
    for label, kind in enumerate(CLASSES):
        members = [entry for entry, found in zip(entries, kinds, strict=True) if found == kind]
        families = [entry.member for entry in members]
        for i, j in combinations(range(len(members)), 2):
            if _are_variants(members[i], members[j]):
                kept, merged = sorted((families[i], families[j]))
                families = [kept if family == merged else family for family in families]
        for entry, family in zip(members, families, strict=True):
            name = f"{entry.library.stem}/{entry.member}"
            name_counts[name] += 1
            if name_counts[name] > 1:  # A catalogue may list one file at several sizes.
                name += f"#{name_counts[name]}"
            yield FurnitureModel(
                name, label, family, entry.load, None, entry.creator, entry.licence, entry.library
            )


def _class_of(entry: CatalogueEntry) -> str | None:
    """From the noun that ends the name: a "Coffee table" is a table, a "Table fan" is not."""
    name = _QUALIFIER.sub("", entry.name.lower())
    noun = name.rpartition(" ")[2]
    kind = _SYNONYMS.get(name, _SYNONYMS.get(noun, noun))
    if _LOOKALIKES.search(name) or (kind == "chair" and entry.size[1] < _LOWEST_CHAIR):
        return None
    return kind if kind in CLASSES else None


def _are_variants(first: CatalogueEntry, second: CatalogueEntry) -> bool:
    """One creator's models whose files start with the same two words, or that are of one size."""
    if first.creator != second.creator:
        return False
    words = [
        re.findall(r"[a-z]+|\d+", PurePosixPath(e.member).stem.lower()) for e in (first, second)
    ]
    sides = zip(first.size, second.size, strict=True)
    return words[0][:2] == words[1][:2] or all(abs(a - b) < 0.05 * max(a, b) for a, b in sides)
