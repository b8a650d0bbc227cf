"""Gives each photo of `geomrecon reconstruct` a directory that holds no other photo's results.

The source.json in a directory has the SHA-256 of the photo, and that of the scene.json that was
written for it. Results without that file, or that were changed since, are never replaced.
"""

import hashlib
import itertools
import json
import os
import secrets
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from geomrecon._files import check_output_path, normalize_path, write_atomically
from geomrecon.scenes import Reconstruction

FORMAT_VERSION = 1

_SOURCE_NAME, _SCENE_NAME = "source.json", "scene.json"
_RESULT_NAMES = (_SCENE_NAME, "scene.glb", "overlay.jpg")
_MAX_PREFIX_LENGTH = 56  # characters, so that a name is within 255 bytes of UTF-8


def name_directories(photos: Sequence[Path]) -> dict[Path, str]:
    """Each photo's stem, or its directory, stem and suffix if another photo has that stem."""

    def get_key(photo: Path) -> str:  # Some file systems ignore case and normalization form.
        return normalize_path(photo).stem.casefold()

    photos = list({photo.parent.resolve() / photo.name: photo for photo in photos}.values())
    stem_counts = Counter(map(get_key, photos))
    return {
        photo: photo.stem
        if stem_counts[get_key(photo)] == 1 and photo.stem not in (".", "..")
        else f"{photo.absolute().parent.name}_{photo.name}".replace(".", "_")
        for photo in photos
    }


class ResultDirectories:
    """Saves reconstructions below `root` without overwriting any of `input_paths`."""

    def __init__(self, root: Path, input_paths: Sequence[Path]) -> None:
        self.root = root
        self._input_paths = [
            path for path in input_paths if path.resolve().name.lower() in _RESULT_NAMES
        ]

    def save(self, scene: Reconstruction, photo: Path, name: str) -> Path:
        """Save into `root / name` or, if that is taken, a name with part of the photo's digest."""
        # A pipe cannot be read again, so it matches no earlier result.
        digest = _compute_digest(photo) if photo.is_file() else secrets.token_hex(32)
        alternative = f"{name[:_MAX_PREFIX_LENGTH]}_{digest[:8]}"
        names = itertools.chain(
            [name, alternative], (f"{alternative}_{number}" for number in itertools.count(2))
        )
        directory = next(self.root / name for name in names if _claim(self.root / name, digest))
        for result_name in _RESULT_NAMES:
            check_output_path(directory / result_name, self._input_paths)
        # Until the results are complete, so that an interrupted save can be repeated.
        write_atomically(directory / _SOURCE_NAME, _encode_source(digest, None))
        scene.save(directory)
        scene_digest = _compute_digest(directory / _SCENE_NAME)
        write_atomically(directory / _SOURCE_NAME, _encode_source(digest, scene_digest))
        return directory


def _claim(directory: Path, photo_digest: str) -> bool:
    """Return whether `directory` already belongs to this photo, or was free and now does."""
    source_path, scene_path = directory / _SOURCE_NAME, directory / _SCENE_NAME
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not any(os.path.lexists(directory / name) for name in _RESULT_NAMES):
            with source_path.open("xb") as file:  # Exclusive, against a concurrent command.
                file.write(_encode_source(photo_digest, None))
            return True
    except FileExistsError:
        if not directory.parent.is_dir():
            raise
    try:
        source = json.loads(source_path.read_bytes())
        if source["format_version"] != FORMAT_VERSION or source["photo_sha256"] != photo_digest:
            return False
        is_incomplete = source["scene_sha256"] is None or not scene_path.exists()
        return is_incomplete or source["scene_sha256"] == _compute_digest(scene_path)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _encode_source(photo_digest: str, scene_digest: str | None) -> bytes:
    fields = {
        "format_version": FORMAT_VERSION,
        "photo_sha256": photo_digest,
        "scene_sha256": scene_digest,
    }
    return f"{json.dumps(fields, indent=2)}\n".encode()


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
