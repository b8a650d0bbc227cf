"""Loads a configuration: the defaults, then a preset or YAML file, then single changes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from geomrecon._checks import check_choice
from geomrecon._files import PathLike, write_atomically
from geomrecon.data.furniture import SPLITS
from geomrecon.io.errors import reading
from geomrecon.training.config import (
    CONFIG_VERSION,
    DEFAULT_SETTINGS,
    SETTING_TYPES,
    Config,
    build_config,
)
from geomrecon.training.config_parser import convert_node, parse_changes, read_setting_nodes
from geomrecon.training.paths import map_paths
from geomrecon.training.run_state import read_run_state
from geomrecon.training.unused_settings import (
    DERIVED_SETTINGS,
    Settings,
    find_unused_by_data_kind,
    find_unused_by_models,
)

CONFIG_NAME = "config.yaml"
_PRESETS = {path.stem: path for path in (Path(__file__).parent / "presets").glob("*.yaml")}
# A file that lacks one of these was written by hand. Version 1 could omit a split.
_ALWAYS_SAVED_SETTINGS = {name for name in SETTING_TYPES if name.rpartition(".")[2] not in SPLITS}


def load_config(source: PathLike = "cpu", changes: Sequence[str] = ()) -> Config:
    """Read a preset or a YAML file, and apply `NAME=VALUE` changes.

    The presets are `cpu` and `paper` for voxels, and `cpu_meshes` and `pix3d` for meshes.

    Raises:
        ValueError: A setting is unknown or has a wrong value. The message names it.

    Example:
        >>> load_config("paper", ["train.steps=500"]).train.steps
        500
    """
    path = _PRESETS.get(str(source), Path(source))
    if not path.exists():
        raise FileNotFoundError(
            f"{source} is neither a file nor a preset ({', '.join(sorted(_PRESETS))})"
        )
    with reading(path):
        file_nodes = read_setting_nodes(path, SETTING_TYPES)
        settings = _convert_nodes(file_nodes)
        is_saved = settings.keys() >= _ALWAYS_SAVED_SETTINGS
        version = settings.pop("version", CONFIG_VERSION)
        check_choice("version", version, (1, CONFIG_VERSION))
    if is_saved and version == 1:
        settings = _upgrade_version_1(settings)
    settings = DEFAULT_SETTINGS | settings
    if path.name == CONFIG_NAME and (state := read_run_state(path.parent)):
        settings = map_paths(settings, lambda text: state.locate_path(text, path.parent))

    chosen_nodes = {} if is_saved or str(source) in _PRESETS else file_nodes
    if is_saved and version == CONFIG_VERSION:
        # A run saves the defaults of these, so any other value is an edit.
        unused_names = (
            *find_unused_by_data_kind(settings["data.kind"]),
            *find_unused_by_models([settings["model.name"]]),
            *DERIVED_SETTINGS,
        )
        chosen_nodes = {
            name: file_nodes[name]
            for name in unused_names
            if settings[name] not in (DEFAULT_SETTINGS[name], "off")
        }
    change_nodes = parse_changes(changes, SETTING_TYPES)
    chosen_nodes |= change_nodes
    settings |= _convert_nodes(change_nodes)
    if settings["data.kind"] != "rooms" and "data.root" in chosen_nodes:
        # The root is required here, so `null` or `~` can only be a directory's name.
        settings["data.root"] = settings["data.root"] or chosen_nodes["data.root"].value or None
    inherited = {name: value for name, value in settings.items() if name not in chosen_nodes}
    return build_config(settings, inherited)


def save_config(path: PathLike, config: Config) -> None:
    text = yaml.dump(asdict(config), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    write_atomically(path, text.encode())


def _convert_nodes(nodes: Mapping[str, yaml.Node]) -> Settings:
    return {name: convert_node(name, node, SETTING_TYPES[name]) for name, node in nodes.items()}


def _upgrade_version_1(settings: Settings) -> Settings:
    """Version 1 escaped `${`, omitted missing splits, and read `test_furniture: []` as null."""

    def unescape(value: Any) -> Any:
        if isinstance(value, list):
            return [unescape(item) for item in value]
        return re.sub(r"(\\*)\1\\\$\{", r"\1${", value) if isinstance(value, str) else value

    settings = settings | {"data.test_furniture": settings["data.test_furniture"] or None}
    missing = {f"data.splits.{split}": None for split in SPLITS}
    missing_counts = {f"data.rooms.{split}": 0 for split in SPLITS}
    return missing | missing_counts | {name: unescape(value) for name, value in settings.items()}


class _Dumper(yaml.SafeDumper):
    """Double-quotes non-printable text. Other styles would turn U+0085 into a space."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')
