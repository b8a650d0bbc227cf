"""The settings that hold paths."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from geomrecon.training.unused_settings import Settings

_PATH_SETTINGS = (
    *("data.root", "data.furniture", "data.test_furniture"),
    *("train.start_from", "train.detector_from", "run.cache_folder"),
)


def expand_path(path: str) -> str:
    """Expand a leading `~`, which a shell leaves in NAME=VALUE, unless `path` exists as it is."""
    return path if os.path.lexists(path) else os.path.expanduser(path)  # noqa: PTH111


def map_paths(settings: Mapping[str, Any], function: Callable[[str], str]) -> Settings:
    """A copy of `settings` with `function` applied to every path."""

    def map_value(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [map_value(name, item) for item in value]
        return function(value) if _is_path(name, value) else value

    return {name: map_value(name, value) for name, value in settings.items()}


def list_paths(settings: Mapping[str, Any]) -> list[str]:
    return [
        item
        for name, value in settings.items()
        for item in (value if isinstance(value, list) else [value])
        if _is_path(name, item)
    ]


def _is_path(name: str, value: Any) -> bool:
    if not isinstance(value, str) or (name.endswith("furniture") and value == "procedural"):
        return False
    # A Pix3D split may be the path of a split file.
    return name in _PATH_SETTINGS or (name.startswith("data.splits.") and value.endswith(".json"))
