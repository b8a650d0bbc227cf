"""`geomrecon evaluate`."""

import os
from argparse import Namespace
from pathlib import Path

import orjson

from geomrecon import models
from geomrecon._files import check_output_path, check_writable, write_atomically
from geomrecon.models.weights import weights_file
from geomrecon.training import (
    Config,
    RunConfig,
    evaluate,
    format_evaluation,
    hardware,
    load_config,
    open_dataset,
)
from geomrecon.training.config import SETTING_TYPES, reject_unused_settings
from geomrecon.training.config_files import CONFIG_NAME
from geomrecon.training.config_parser import parse_changes
from geomrecon.training.run_directory import RUN_FILE_NAMES

_USED_RUN_SETTINGS = ("run.accelerator", "run.workers", "run.progress")


def run(arguments: Namespace) -> int:
    weights = weights_file(arguments.weights)
    weights.stat()
    if not arguments.config and not (weights.parent / CONFIG_NAME).exists():
        raise ValueError(f"there is no {CONFIG_NAME} beside {weights}; name the data with --config")
    if fixed := [change for change in arguments.set if change.startswith(("model", "train"))]:
        raise ValueError(f"only data and run settings apply to a trained model, got {fixed[0]}")
    config_source = arguments.config or weights.parent / CONFIG_NAME
    config = load_config(config_source, arguments.set)
    _check_changes(config, arguments.set, arguments.split)
    hardware.check_hardware(RunConfig(accelerator=config.run.accelerator))
    if arguments.json:
        check_output_path(arguments.json, [weights, config_source])
        _check_json_path(arguments.json)
    model = models.load(weights, hardware.device_type(config.run))
    dataset = open_dataset(config.data, arguments.split, model.config.voxel_resolution)
    result = evaluate(model, dataset, workers=config.run.workers, progress=config.run.progress)
    print(format_evaluation(result, model.config.name))
    if arguments.json:
        figures = {
            "format_version": 1,
            **result.summary(),
            "average_precision": result.average_precision,
        }
        write_atomically(arguments.json, orjson.dumps(figures, option=orjson.OPT_INDENT_2))
    return 0


def _check_changes(config: Config, changes: list[str], split: str) -> None:
    """Reject a `--set` that evaluating `split` would ignore."""
    reasons = {
        name: "evaluation reads only " + ", ".join(_USED_RUN_SETTINGS)
        for name in SETTING_TYPES
        if name.startswith("run.") and name not in _USED_RUN_SETTINGS
    }
    if split == "train":
        reasons["data.test_furniture"] = "--split is train"
    else:
        reasons["data.augment"] = f"it applies to the train split, and --split is {split}"
        if config.data.test_furniture:
            reasons["data.furniture"] = f"data.test_furniture furnishes the {split} split"
    changed_names = parse_changes(changes, SETTING_TYPES)
    reasons = {name: reason for name, reason in reasons.items() if name in changed_names}
    reject_unused_settings(config, reasons, {"run.precision": "32-true"})


def _check_json_path(path: Path) -> None:
    """Allow a new or empty file, or earlier scores. Any other may be part of a run or dataset."""
    target = Path(os.path.realpath(path))
    if target.name in RUN_FILE_NAMES:
        raise ValueError(f"--json must not have the name of a run's file, got {path}")
    if target.is_file() and target.stat().st_size and not _is_score_file(target):
        raise ValueError(
            f"--json would overwrite {path}, which holds no earlier scores; choose another path"
        )
    check_writable(path)


def _is_score_file(path: Path) -> bool:
    try:
        fields = orjson.loads(path.read_bytes())
    except orjson.JSONDecodeError:
        return False
    return isinstance(fields, dict) and {"format_version", "average_precision"} <= fields.keys()
