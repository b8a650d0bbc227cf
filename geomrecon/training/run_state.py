"""run.json: what a run was started with, beyond its config.yaml."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from geomrecon._files import write_atomically
from geomrecon.io.errors import reading
from geomrecon.training.paths import expand_path

STATE_NAME = "run.json"


class RunState(BaseModel):
    """Identifies a run.

    Attributes:
        settings: The settings by dotted name, so that an edit of config.yaml is detected.
        fingerprints: The digest of each split and initial weights file. Empty until computed.
        locations: For each relative path in the settings, the same path relative to the run
            directory, and as an absolute path.
        owns_config: Whether the run wrote config.yaml. A file that the user wrote is not replaced.
        has_failed: Whether the last attempt raised before its first checkpoint. Its settings and
            data may then be corrected.
    """

    format: Literal["geomrecon run"]
    format_version: Literal[1]
    settings: dict[str, Any]
    fingerprints: dict[str, str] = {}
    locations: dict[str, tuple[str, str]] = {}
    owns_config: bool
    has_failed: bool = False

    def locate_path(self, path: str, directory: Path) -> str:
        """`path` from the current working directory, also if it moved along with `directory`."""
        if path not in self.locations:
            return path
        relative_path, absolute_path = self.locations[path]
        candidates = os.path.realpath(directory / relative_path), absolute_path, path
        location = next(filter(os.path.exists, candidates), absolute_path)
        return path if os.path.realpath(path) == os.path.realpath(location) else location


def compute_locations(paths: Iterable[str], directory: Path) -> dict[str, tuple[str, str]]:
    return {
        path: (os.path.relpath(os.path.realpath(path), directory.resolve()), os.path.realpath(path))
        for path in paths
        if not Path(expand_path(path)).is_absolute()
        and (Path(path).exists() or not path.endswith(".json"))  # A split file within data.root.
    }


def read_run_state(directory: Path) -> RunState | None:
    """None for a new directory, or a run whose config.yaml has version 1."""
    if not (directory / STATE_NAME).exists():
        return None
    with reading(directory / STATE_NAME) as path:
        fields = json.loads(path.read_bytes())
        if not isinstance(fields, dict) or fields.get("format") != "geomrecon run":
            raise ValueError("the file is not a geomrecon run state; choose another directory")
        return RunState.model_validate(fields)


def write_run_state(directory: Path, state: RunState) -> None:
    write_atomically(directory / STATE_NAME, json.dumps(state.model_dump(), indent=2).encode())
