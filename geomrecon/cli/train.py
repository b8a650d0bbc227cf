"""`geomrecon train`."""

import logging
from argparse import Namespace
from pathlib import Path

from geomrecon.cli.messages import printable
from geomrecon.models.weights import WEIGHTS_NAME
from geomrecon.training import Config, hardware, load_config, train
from geomrecon.training.config import SETTING_TYPES, flatten_config, reset_unused_model_settings
from geomrecon.training.config_files import CONFIG_NAME
from geomrecon.training.config_parser import parse_changes
from geomrecon.training.launchers import is_main_process
from geomrecon.training.run_state import read_run_state


def run(arguments: Namespace) -> int:
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    hardware.tune_process()
    if arguments.config:
        config = load_config(arguments.config, arguments.set)
    else:
        config = _load_default_config(arguments.folder, arguments.set)
    train(config, arguments.folder)
    if is_main_process(config.run.devices):
        print(printable(str(arguments.folder / WEIGHTS_NAME)))
    return 0


def _load_default_config(directory: Path, changes: list[str]) -> Config:
    """Apply `changes` to the directory's own config.yaml, or else to the `cpu` preset."""
    path = directory / CONFIG_NAME
    if not path.exists():
        return load_config("cpu", changes)
    state = read_run_state(directory)
    is_new_run = any(not name.startswith("run.") for name in parse_changes(changes, SETTING_TYPES))
    if not (state and state.has_failed and state.owns_config and is_new_run):
        return load_config(path, changes)

    # After a failed attempt, `changes` may either correct it or replace it.
    configs, errors = [], []
    for source in (path, "cpu"):
        try:
            configs.append(load_config(source, changes))
        except ValueError as error:
            errors.append(error)
    if not configs:
        raise errors[0]
    corrected, replaced = (
        flatten_config(reset_unused_model_settings(config)) for config in (configs[0], configs[-1])
    )
    for name, value in corrected.items():
        if value != replaced[name]:
            raise ValueError(
                f"the attempt that failed in {directory} had {name}={value!r}, which --set omits; "
                f"add --config {path} to keep its other settings, or --config cpu to discard them"
            )
    return configs[-1]
