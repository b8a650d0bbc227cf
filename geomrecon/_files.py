"""Atomic writes, checks on output paths, and directory listings."""

import os
import secrets
import shutil
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]

# Listings report these, instead of skipping them as they do materials, buffers and textures.
UNSUPPORTED_MESH_SUFFIXES = (
    ".3ds",
    ".3mf",
    ".dae",
    ".fbx",
    ".msh",
    ".usd",
    ".usdz",
    ".vtp",
    ".wrl",
)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield an empty draft with the suffix of `path`, and put it in place if the block succeeds.

    The old file's permissions carry over, and a symbolic link keeps pointing at its target.
    """
    if Path(path).exists() and not Path(path).is_file():
        yield Path(path)  # Renaming would replace a pipe or device instead of writing to it.
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".geomrecon-{secrets.token_hex(8)}{Path(path).suffix}")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)  # First, so that a read-only file refuses the write.
        yield draft
        draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: PathLike, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)


def edition_of(path: Path) -> tuple[int, int]:
    """Differs once the file has been written again."""
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def check_output_path(output_path: PathLike, input_paths: Iterable[PathLike | None]) -> None:
    """Raise `ValueError` if `output_path` is the same file as one of `input_paths`.

    Files are compared by device and inode, so links and other spellings of a path are detected.
    Entries that are `None` or do not exist are skipped.
    """
    # `realpath`, as in `replacing`: it also resolves "missing_directory/../input".
    resolved_path = Path(os.path.realpath(output_path))
    if not resolved_path.is_file():
        return
    for input_path in input_paths:
        if input_path and Path(input_path).exists() and resolved_path.samefile(input_path):
            raise ValueError(
                f"the output {output_path} would overwrite the input {input_path}; "
                "choose another output path"
            )


def check_writable(path: PathLike) -> None:
    """Raise the `OSError` that `replacing(path)` would, so that it precedes a long computation."""
    target = Path(os.path.realpath(path))
    try:
        if target.is_dir() or target.is_file():
            target.open("ab").close()
        elif Path(path).exists():  # a pipe or a device
            return
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def list_files(directory: Path) -> list[Path]:
    """The sorted relative paths of the files below `directory`, except hidden ones.

    Links to directories are followed, but not in cycles. An unreadable directory raises `OSError`.
    """

    def raise_error(error: OSError) -> None:
        raise error

    paths = []
    for parent, directories, files in os.walk(directory, onerror=raise_error, followlinks=True):
        ancestors = [path.resolve() for path in (Path(parent), *Path(parent).absolute().parents)]
        directories[:] = [
            name
            for name in directories
            if name[0] != "." and Path(parent, name).resolve() not in ancestors
        ]
        paths += [Path(parent, name).relative_to(directory) for name in files if name[0] != "."]
    return sorted(paths, key=normalize_path)


def normalize_path(path: PathLike) -> Path:
    """Return `path` in Unicode form NFC. macOS and its archives often store names in NFD."""
    return Path(unicodedata.normalize("NFC", os.fspath(path)))
