"""One training run, in one directory."""

import signal
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from geomrecon import models
from geomrecon._files import PathLike
from geomrecon.models import Model
from geomrecon.training import hardware
from geomrecon.training.cache import CachedFeatures
from geomrecon.training.checkpoints import PeriodicCheckpoint, SafeCheckpointIO
from geomrecon.training.config import (
    Config,
    flatten_config,
    reject_unused_settings,
    reset_unused_model_settings,
    validate_config,
)
from geomrecon.training.datasets import Samples, open_training_datasets, select_training_datasets
from geomrecon.training.fingerprints import compute_run_fingerprints
from geomrecon.training.initial_weights import first_model
from geomrecon.training.launchers import is_main_process, select_cluster_environment
from geomrecon.training.module import TrainingModule
from geomrecon.training.paths import expand_path
from geomrecon.training.run_directory import CHECKPOINT_NAME, RunDirectory, lock_directory
from geomrecon.training.unused_settings import find_disabled_settings, find_unused_by_models

_SAMPLES_FOR_PREPARING = 512


def train(config: Config, folder: PathLike, datasets: dict[str, Samples] | None = None) -> Model:
    """Train a model, and save it in `folder` as model.safetensors.

    A run that was stopped resumes from its last checkpoint; a finished one is only loaded.

    Args:
        config: From `load_config`.
        folder: Also receives the configuration, the checkpoint, logs and pictures.
        datasets: `"train"` and optionally `"val"`, in place of those that `config.data` names.

    Raises:
        ValueError: A setting would have no effect, or `folder` holds a run with other settings or
            other data.
        RuntimeError: Another process is training in `folder`.

    Example:
        >>> import tempfile
        >>> from geomrecon.training import load_config
        >>> brief = ["train.steps=1", "train.batch_size=1", "data.rooms={train: 1, val: 0}"]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model = train(load_config("cpu", [*brief, "run.progress=false"]), folder)
    """
    config = validate_config(config)
    reasons = find_disabled_settings(flatten_config(config))
    reject_unused_settings(config, reasons | find_unused_by_models([config.model.name]))
    return run_training(config, Path(folder), datasets)


def run_training(
    config: Config,
    directory: Path,
    datasets: Mapping[str, Samples] | None = None,
    before_saving: Callable[[Model], None] | None = None,
) -> Model:
    """`train`, ignoring the settings of other models. `before_saving` may modify the result."""
    run = RunDirectory(directory, reset_unused_model_settings(config))
    if not run.weights_path.exists():  # A finished run needs no lock, and may be read-only.
        hardware.check_hardware(config.run)
        select_cluster_environment(config.run.devices)
        is_main = is_main_process(config.run.devices)
        with ExitStack() as stack:
            if is_main:
                stack.enter_context(lock_directory(directory))
            if not run.weights_path.exists():
                run.check_settings()
                if is_main:
                    stack.enter_context(run.record_attempt())
                return _train_model(run, datasets, is_main, before_saving)
    run.check_settings()
    try:
        _open_inputs(run, datasets)
    except FileNotFoundError:  # The inputs of a finished run may have been deleted.
        run.check_settings(has_inputs=False)
    model = models.load(run.weights_path)
    with suppress(OSError):
        run.checkpoint_path.unlink()  # It remains if the run was killed just after saving.
    return model


def _open_inputs(
    run: RunDirectory, datasets: Mapping[str, Samples] | None
) -> tuple[dict[str, Samples], dict[str, str]]:
    """The datasets and the run's fingerprints, which must match the recorded ones."""
    if datasets is None:
        datasets = open_training_datasets(run.config.data, run.config.model.voxel_resolution)
    datasets = select_training_datasets(datasets)
    if "val" not in datasets:
        reject_unused_settings(run.config, {"run.validate_every": "the val split has no images"})
    fingerprints = compute_run_fingerprints(run.config, datasets)
    run.check_fingerprints(fingerprints)
    return datasets, fingerprints


def _train_model(
    run: RunDirectory,
    given_datasets: Mapping[str, Samples] | None,
    is_main: bool,
    before_saving: Callable[[Model], None] | None,
) -> Model:
    config = run.config
    datasets, fingerprints = _open_inputs(run, given_datasets)
    model = first_model(config, datasets["train"])
    has_checkpoint = run.checkpoint_path.exists()
    if is_main and not has_checkpoint:
        run.record_run(fingerprints)
    if config.run.cache_features:
        cache = expand_path(config.run.cache_folder or str(run.path / "cache"))
        datasets = {
            split: CachedFeatures(dataset, model.backbone, cache).fill(config.run.progress)
            for split, dataset in datasets.items()
        }
    if is_main and has_checkpoint:  # Only now, so that a wrong run.cache_folder is not stored.
        run.record_run(fingerprints)
    data = datasets["train"]
    if config.train.start_from is None:
        model.prepare(data[i] for i in range(0, len(data), len(data) // _SAMPLES_FOR_PREPARING + 1))

    with warnings.catch_warnings():
        # Lightning's hints on workers, modes and resumable loaders do not apply to this module.
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # From inside Lightning.
        trainer = _build_trainer(config, run.path, validates="val" in datasets)
        try:
            trainer.fit(
                TrainingModule(model, config, datasets, run.path),
                ckpt_path=run.checkpoint_path if has_checkpoint else None,
            )
        except SIGTERMException:  # Its exit status is 0, as if the run had finished.
            raise SystemExit(128 + signal.SIGTERM) from None
    if before_saving:
        before_saving(model)
    if is_main:
        models.save(run.weights_path, model)
        run.checkpoint_path.unlink(missing_ok=True)
    trainer.strategy.barrier()  # Every rank may read the weights once `train` returns.
    for name, child in model.named_children():
        child.requires_grad_(name != "backbone" or not config.model.freeze_backbone)
    return model.eval()


def _build_trainer(config: Config, folder: Path, validates: bool) -> Trainer:
    run, steps = config.run, config.train.steps
    precision: Any = hardware.precision(run)
    # A training stage may leave heads unused, and no buffer changes.
    parallel = DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
    return Trainer(
        accelerator=hardware.device_type(run),
        devices=run.devices,
        strategy=parallel if run.devices > 1 else "auto",
        precision=precision,
        max_steps=steps,
        max_epochs=1,  # The loader goes through the data as often as the steps need.
        val_check_interval=min(run.validate_every, steps),
        limit_val_batches=None if validates else 0,
        num_sanity_val_steps=0,
        use_distributed_sampler=False,
        logger=[
            CSVLogger(folder, "logs"),
            TensorBoardLogger(folder, "logs", "", default_hp_metric=False),
        ],
        log_every_n_steps=max(1, min(20, steps // 20)),
        plugins=[SafeCheckpointIO(), select_cluster_environment(run.devices)],
        callbacks=[PeriodicCheckpoint(folder / CHECKPOINT_NAME, run.checkpoint_every)],
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=run.progress,
        default_root_dir=folder,
    )
