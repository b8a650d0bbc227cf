"""What both experiments share: cached features, one detector, and a process for each core."""

import logging
import os
import threading
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from multiprocessing import get_context, parent_process
from multiprocessing.synchronize import Semaphore
from pathlib import Path
from typing import Any, Self

import torch
from tqdm import tqdm

from geomrecon import models
from geomrecon._checks import as_count
from geomrecon._files import PathLike
from geomrecon.models import Model
from geomrecon.models.weights import WEIGHTS_NAME
from geomrecon.training import hardware
from geomrecon.training.cache import CachedFeatures
from geomrecon.training.config import (
    Config,
    flatten_config,
    reject_unused_settings,
    validate_config,
)
from geomrecon.training.datasets import (
    open_dataset,
    open_training_datasets,
    select_training_datasets,
)
from geomrecon.training.evaluation import evaluate
from geomrecon.training.fingerprints import compute_run_fingerprints, hash_tensors
from geomrecon.training.initial_weights import copy_detector, first_model
from geomrecon.training.launchers import select_cluster_environment
from geomrecon.training.paths import expand_path
from geomrecon.training.run_directory import CHECKPOINT_NAME, RunDirectory, lock_directory
from geomrecon.training.run_state import STATE_NAME
from geomrecon.training.runs import run_training
from geomrecon.training.unused_settings import find_disabled_settings, find_unused_by_models

_DEFAULT_DETECTOR_STEPS = 3000
_DETECTOR_RUN = "detector"
_FIXED_SETTINGS = {
    "model.freeze_backbone": True,
    "train.parts": ["objects"],
    "run.cache_features": True,
    "run.devices": 1,
}

_detector_done: Semaphore  # In a worker. It is released once the detector's run has ended.


class Study:
    """Runs on one frozen backbone, each in a subdirectory. A `with` block holds the lock.

    Args:
        config: What each run starts from.
        folder: The experiment's directory.
        split: The split to evaluate.
        detector_steps: The shared detector's budget, or None for the default.
        methods: The model settings that each compared method overrides.

    Attributes:
        plain: Each split's dataset.
    """

    def __init__(
        self,
        config: Config,
        folder: PathLike,
        split: str,
        detector_steps: int | None,
        methods: Collection[Mapping[str, Any]],
    ) -> None:
        config = validate_config(config)
        _check_settings(config, detector_steps, methods)
        self.folder, self.split, self.shown = Path(folder).resolve(), split, config.run.progress
        for name in (WEIGHTS_NAME, CHECKPOINT_NAME, STATE_NAME):
            if (self.folder / name).exists():
                raise ValueError(
                    f"{folder} holds a training run's {name}; choose another directory"
                )
        self._cache_directory = expand_path(config.run.cache_folder or str(self.folder / "cache"))
        self.config = replace(
            config,
            model=replace(config.model, freeze_backbone=True),
            train=replace(config.train, parts=["objects"]),
            run=replace(
                config.run,
                cache_features=True,
                cache_folder=self._cache_directory,
                devices=1,
                progress=False,
            ),
        )
        hardware.check_hardware(self.config.run)
        select_cluster_environment(1)
        resolution = config.model.voxel_resolution
        datasets = open_training_datasets(config.data, resolution)
        self._training_datasets = select_training_datasets(datasets)
        if "val" not in self._training_datasets:
            reject_unused_settings(config, {"run.validate_every": "the val split has no images"})
        self.plain = self._training_datasets | {split: open_dataset(config.data, split, resolution)}
        if not len(self.plain[split]):
            raise ValueError(f"the {split} split has no images")
        self._detector = expand_path(config.train.detector_from or self.weights(_DETECTOR_RUN))
        self._waiting = {}
        if config.train.detector_from is None:
            self._waiting[_DETECTOR_RUN] = self.variant(
                {}, parts=["detector"], steps=detector_steps or _DEFAULT_DETECTOR_STEPS
            )

    def __enter__(self) -> Self:
        context = get_context("spawn")
        # Not an Event, whose `set` blocks forever if a waiting worker was killed.
        self._detector_done = context.Semaphore(0 if self._waiting else 1)
        with ExitStack() as stack:
            stack.enter_context(lock_directory(self.folder))
            worker_count = hardware.runs_at_once(self.config.run)
            self._pool = ProcessPoolExecutor(
                worker_count, context, _start_worker, (self._detector_done,)
            )
            stack.callback(self._pool.shutdown, cancel_futures=True)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @cached_property
    def cached(self) -> dict[str, CachedFeatures]:
        """Each split's dataset with its features, which `train` computes."""
        backbone = first_model(self.config, self.plain["train"]).backbone
        return {
            name: CachedFeatures(dataset, backbone, self._cache_directory)
            for name, dataset in self.plain.items()
        }

    def variant(self, model: Mapping[str, Any], **train: Any) -> Config:
        """`config` with other model and training settings."""
        old = self.config
        return replace(old, model=replace(old.model, **model), train=replace(old.train, **train))

    def weights(self, run: str) -> str:
        return str(self.folder / run / WEIGHTS_NAME)

    def train(self, runs: Mapping[str, Config]) -> None:
        """Train these, and the first time also the detector. Each is saved with that detector."""
        runs, self._waiting = self._waiting | dict(runs), {}
        for run, config in runs.items():  # A conflict is reported before any slow work.
            directory = RunDirectory(self.folder / run, config)
            directory.check_settings()
            directory.check_fingerprints(compute_run_fingerprints(config, self._training_datasets))
        for dataset in self.cached.values():
            dataset.fill(self.shown)
        futures = {}
        for run, config in runs.items():
            detector = None if run == _DETECTOR_RUN else self._detector
            futures[run] = self._pool.submit(_train, config, self.folder / run, detector)
            if run == _DETECTOR_RUN:
                futures[run].add_done_callback(lambda _: self._detector_done.release())
        self._collect_results("training", futures)

    def evaluate(self, detects: Mapping[str, bool], as_meshes: bool = False) -> dict[str, Any]:
        """Score each run, from detections too if its flag is set."""
        shared = self.config, self._detector, self.split, as_meshes
        futures = {
            run: self._pool.submit(_evaluate, *shared, self.weights(run), detect)
            for run, detect in detects.items()
        }
        return self._collect_results("evaluating", futures)

    def _collect_results(self, label: str, futures: Mapping[str, Future[Any]]) -> dict[str, Any]:
        finished = as_completed(futures.values())
        for future in tqdm(finished, label, len(futures), unit="run", disable=not self.shown):
            future.result()
        return {run: future.result() for run, future in futures.items()}


def _check_settings(
    config: Config, detector_steps: int | None, methods: Collection[Mapping[str, Any]]
) -> None:
    """Reject the settings that the experiment overrides, or that none of its models reads."""
    if detector_steps is not None:
        as_count("detector_steps", detector_steps, 10**9)
        if config.train.detector_from is not None:
            raise ValueError(
                f"detector_steps={detector_steps} (--detector-steps) would have no effect, because "
                "train.detector_from is set"
            )
    reasons = find_disabled_settings(flatten_config(config) | _FIXED_SETTINGS)
    model_names = {method["name"] for method in methods}
    reasons |= find_unused_by_models(model_names)
    for name, value in _FIXED_SETTINGS.items():
        reasons[name] = f"an experiment sets it to {value!r}"
    for method in methods:
        # An ablation that zeroes a loss weight is compared with the weight that the user chose.
        varied_names = [f"model.{name}" for name in method if not name.endswith("_weight")]
        reasons |= dict.fromkeys(varied_names, "the experiment varies it")
    # The presets' names stand for "the paper's models".
    baseline = {"model.name": "mesh_rcnn" if "mesh_rcnn" in model_names else "factored"}
    reject_unused_settings(config, reasons, _FIXED_SETTINGS | baseline)


def _start_worker(detector_done: Semaphore) -> None:
    global _detector_done
    _detector_done = detector_done
    torch.set_num_threads(1)
    hardware.tune_process()
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """An orphan would go on writing into the runs that a restarted experiment resumes."""
    if parent := parent_process():
        parent.join()
        os._exit(1)


def _train(config: Config, directory: Path, detector: str | None) -> None:
    def add_detector(model: Model) -> None:
        if detector is not None:
            with _detector_done:
                copy_detector(models.load(detector), model)

    run_training(config, directory, before_saving=add_detector)


def _evaluate(
    config: Config, detector: str, split: str, as_meshes: bool, weights: str, detect: bool
) -> Any:
    model = models.load(weights)
    saved_digest = hash_tensors(model.detector.state_dict().values())
    copy_detector(models.load(detector), model)
    # A version 1 run received its detector only here, so a stopped experiment's runs lack it.
    is_version_1 = not Path(weights).with_name(STATE_NAME).exists()
    if is_version_1 and hash_tensors(model.detector.state_dict().values()) != saved_digest:
        models.save(weights, model)
    dataset = open_dataset(config.data, split, config.model.voxel_resolution)
    cached = CachedFeatures(dataset, model.backbone, str(config.run.cache_folder)).fill(False)
    model.to(hardware.device_type(config.run))
    return evaluate(model, cached, detect=detect, as_meshes=as_meshes)
