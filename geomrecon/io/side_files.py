"""The files that a mesh file refers to: material libraries, buffers and images."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from geomrecon._files import PathLike, replacing

_MAX_STEM_LENGTH = 60  # characters, so that a name is within 255 bytes of UTF-8
_MAX_TRAILING_COMPONENT_COUNT = 8


def resolve_directory(mesh_path: PathLike) -> Path:
    """Return the directory that the references in the file at `mesh_path` are relative to."""
    return Path(os.path.realpath(Path(mesh_path).parent))


def has_contents(path: Path, data: bytes) -> bool:
    """Whether `path` is a regular file, not a link, that holds `data`."""
    is_regular = path.is_file() and not path.is_symlink()
    return is_regular and path.stat().st_size == len(data) and path.read_bytes() == data


def resolve_side_file(mesh_path: Path, reference: str, referrer: Path | None = None) -> Path:
    """Return the regular file that `reference` names inside the directory tree of `mesh_path`.

    `reference` may be percent-encoded, and may have Windows' separators and letter case. Exporters
    also write absolute paths of the author's machine, so its trailing components are tried by
    themselves, the longest run first.

    Args:
        mesh_path: The file that the user named.
        reference: A path as a file states it.
        referrer: The side file that states it, if `mesh_path` does not.

    Raises:
        ValueError: If there is no such file in that tree.
    """
    root = resolve_directory(mesh_path)
    directories = [root] if referrer is None else [referrer.parent, root]
    paths = [PurePosixPath(text.replace("\\", "/")) for text in (reference, unquote(reference))]
    candidates = [path.parts for path in paths if not path.is_absolute()]
    for count in range(_MAX_TRAILING_COMPONENT_COUNT, 0, -1):
        candidates += [path.parts[-count:] for path in paths if len(path.parts) > count]
    for components, directory in itertools.product(dict.fromkeys(candidates), directories):
        if path := _find_file(root, directory, components):
            return path
    raise ValueError(f"{reference[:200]!r} is not a file inside the directory of {mesh_path.name}")


def read_side_file(mesh_path: Path, reference: str, referrer: Path | None = None) -> bytes:
    """Read the file that `resolve_side_file` finds. Every failure is a `ValueError`."""
    try:
        return resolve_side_file(mesh_path, reference, referrer).read_bytes()
    except OSError as error:
        raise ValueError(f"{reference[:200]!r} is not readable: {error.strerror}") from None


def _find_file(root: Path, directory: Path, components: tuple[str, ...]) -> Path | None:
    path = directory
    try:
        for component in components:
            if not os.path.lexists(path / component):
                matches = (x.name for x in path.iterdir() if x.name.lower() == component.lower())
                component = min(matches, default=component)
            path = Path(os.path.realpath(path / component))
            if not path.is_relative_to(root):
                return None
        return path if path.is_file() else None
    except (OSError, ValueError):  # not a directory, or not a valid name
        return None


class SideFiles:
    """Creates files next to the mesh file at `path`, and never modifies an existing one."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.created_paths: list[Path] = []

    def add(self, name: str, data: bytes) -> str:
        """Store `data`, and return the file name to refer to it by.

        That is the last component of `name`, with `_` for each character that would need quoting,
        and with a number if a file of that name has other contents.
        """
        suggestion = PurePosixPath(re.sub(r"[^\w./+-]", "_", name.replace("\\", "/")))
        stem = suggestion.stem.lstrip(".-")[:_MAX_STEM_LENGTH] or "file"
        number = 0
        while True:
            path = self.path.with_name(
                f"{stem}{f'_{number}' if number else ''}{suggestion.suffix[:9]}"
            )
            if path.name != self.path.name and self._store(path, data):
                return path.name
            number += 1

    def _store(self, path: Path, data: bytes) -> bool:
        try:
            with path.open("xb") as file:
                self.created_paths.append(path)
                file.write(data)
        except FileExistsError:
            return has_contents(path, data)
        return True


@contextmanager
def write_with_side_files(path: PathLike) -> Iterator[tuple[Path, SideFiles]]:
    """Yield a temporary path that replaces `path` on success. A failure removes new side files."""
    side_files = SideFiles(path)
    try:
        with replacing(path) as temporary_path:
            yield temporary_path, side_files
    except BaseException:
        for created_path in side_files.created_paths:
            created_path.unlink(missing_ok=True)
        raise
