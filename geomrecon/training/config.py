"""A run's settings, as dataclasses and as a flat mapping from dotted names."""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import InitVar, dataclass, field, fields
from numbers import Integral, Real
from types import UnionType
from typing import Any, get_args, get_origin

from geomrecon._checks import as_count, as_image_size, check_choice
from geomrecon.data.furniture import SPLITS
from geomrecon.models import ModelConfig, available
from geomrecon.training.config_parser import TYPE_DESCRIPTIONS
from geomrecon.training.unused_settings import (
    DERIVED_SETTINGS,
    PART_SIZE_SETTINGS,
    ROOMS_SETTINGS,
    Settings,
    find_unused_by_data_kind,
    find_unused_by_models,
)

CONFIG_VERSION = 2


@dataclass
class DataConfig:
    """Which images to use.

    Attributes:
        kind: `rooms`, `pix3d` or `folder`.
        root: The folder of a `pix3d` or `folder` dataset.
        splits: The dataset's own names for `train`, `val` and `test`. Without `val`, training
            does not validate. `all` is the whole of a `pix3d` or `folder` dataset.
        image_size: (H, W) that images are drawn at, or scaled and padded to.
        furniture: The sources of the training rooms. This and all below are only for `rooms`.
        test_furniture: Those of the validation and test rooms. By default the same.
        rooms: How many rooms each split has.
        seed: Chooses the rooms.
        augment: Whether the training rooms are made more like photos.

    Example:
        >>> DataConfig(kind="folder", root="my_data").image_size
        [192, 256]
    """

    kind: str = "rooms"
    root: str | None = None
    splits: dict[str, str | None] = field(
        default_factory=lambda: {"train": "train", "val": "val", "test": "test"}
    )
    image_size: list[int] = field(default_factory=lambda: [192, 256])
    furniture: list[str] = field(default_factory=lambda: ["procedural"])
    test_furniture: list[str] | None = None
    rooms: dict[str, int] = field(
        default_factory=lambda: {"train": 16000, "val": 300, "test": 1000}
    )
    seed: int = 0
    augment: bool = False
    # The room settings as they were while `kind` was `rooms`. Changing `kind` leaves them unused.
    _room_settings: InitVar[Mapping[str, Any] | None] = None

    def __post_init__(self, _room_settings: Mapping[str, Any] | None) -> None:
        check_choice("data.kind", self.kind, ("rooms", "pix3d", "folder"))
        as_image_size("data.image_size", self.image_size)
        for name in ("splits", "rooms"):
            for split in getattr(self, name):
                check_choice(f"each key of data.{name}", split, SPLITS)
        if (self.root is None) != (self.kind == "rooms"):
            raise ValueError(
                f"data.root is for the kinds 'pix3d' and 'folder', which need it; got the kind "
                f"{self.kind!r} and the root {self.root!r}"
            )
        if self.test_furniture is not None and not self.test_furniture:
            raise ValueError("data.test_furniture must be null or name a source, got []")
        values = {name: _get_field(self, name, DEFAULT_SETTINGS[name]) for name in ROOMS_SETTINGS}
        self._room_settings = values if self.kind == "rooms" else _room_settings  # type: ignore[attr-defined]
        if self.kind != "rooms":
            for name, reason in find_unused_by_data_kind(self.kind).items():
                if _room_settings is None or _room_settings[name] != values[name]:
                    _check_value(name, values[name], DEFAULT_SETTINGS[name], reason)


@dataclass
class TrainConfig:
    """What is learned, and how. The optimiser is AdamW, with a warm-up and a cosine decay.

    Attributes:
        parts: `detector`, `objects` (the 3D heads) or both. One alone needs a frozen backbone.
        detector_from: Weights whose backbone and detector this run starts from.
        start_from: Weights to fine-tune. Every layer that they share with this model is taken.
        steps: How many batches.
        batch_size: Images in a step, over all devices.
        learning_rate: At its peak.
        weight_decay: Of matrices and kernels.
        max_gradient_norm: Larger gradients are scaled down to this.
        seed: For the first weights, the order of the images and the box jitter.

    Example:
        >>> TrainConfig(steps=500).batch_size
        16
    """

    parts: list[str] = field(default_factory=lambda: ["detector", "objects"])
    detector_from: str | None = None
    start_from: str | None = None
    steps: int = 3500
    batch_size: int = 16
    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    max_gradient_norm: float = 10.0
    seed: int = 0

    def __post_init__(self) -> None:
        for part in self.parts or [None]:  # type: ignore[list-item]
            check_choice("each of train.parts", part, ("detector", "objects"))
        as_count("train.steps", self.steps, 10**9)
        as_count("train.batch_size", self.batch_size, 10**6)
        as_count("train.seed", self.seed, 2**31, least=0)
        for name in ("learning_rate", "max_gradient_norm"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"train.{name} must be above 0, got {getattr(self, name)}")
        if not 0 <= self.weight_decay < math.inf:
            raise ValueError(f"train.weight_decay must be 0 or more, got {self.weight_decay}")


@dataclass
class RunConfig:
    """How the work is carried out. Only these settings may change when a run resumes.

    Attributes:
        accelerator: `auto`, `cpu` or `cuda`.
        devices: How many GPUs, or CPU processes.
        precision: `32-true`, `bf16-mixed`, `16-mixed`, or `auto`: bfloat16 where it is fast.
        workers: Processes that load data, for each device.
        cache_features: Whether a frozen backbone runs once an image, not once a step.
        cache_folder: For those features. By default, `cache` in the run's folder.
        checkpoint_every: Steps.
        validate_every: Steps. Each validation also draws a picture.
        progress: Whether to show progress bars.

    Example:
        >>> RunConfig(workers=4).accelerator
        'auto'
    """

    accelerator: str = "auto"
    devices: int = 1
    precision: str = "auto"
    workers: int = 0
    cache_features: bool = False
    cache_folder: str | None = None
    checkpoint_every: int = 250
    validate_every: int = 1000
    progress: bool = True

    def __post_init__(self) -> None:
        check_choice("run.accelerator", self.accelerator, ("auto", "cpu", "cuda"))
        check_choice("run.precision", self.precision, ("auto", "32-true", "bf16-mixed", "16-mixed"))
        as_count("run.workers", self.workers, 1024, least=0)
        for name in ("devices", "checkpoint_every", "validate_every"):
            as_count(f"run.{name}", getattr(self, name), 10**9)


@dataclass
class Config:
    """All settings. The data decide the model's `num_classes`, `class_names` and `image_size`.

    Example:
        >>> Config(model=ModelConfig("scene"), train=TrainConfig(steps=500)).data.kind
        'rooms'
    """

    version: int = CONFIG_VERSION
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    run: RunConfig = field(default_factory=RunConfig)
    # The values that came from the defaults, a preset or a saved run. These may go unused, whereas
    # a value that the user chose may not. An InitVar survives `replace` but is not a field.
    _inherited: InitVar[Mapping[str, Any] | None] = None

    def __post_init__(self, _inherited: Mapping[str, Any] | None) -> None:
        self._inherited = _inherited  # type: ignore[attr-defined]
        flatten_config(self)  # Checks the types.
        check_choice("version", self.version, [CONFIG_VERSION])
        check_choice("model.name", self.model.name, available())
        if not self.model.freeze_backbone and (
            self.run.cache_features or len(set(self.train.parts)) == 1
        ):
            raise ValueError(
                "run.cache_features, or a single entry in train.parts, needs "
                "model.freeze_backbone=true"
            )
        if self.train.batch_size % self.run.devices:
            raise ValueError(
                f"train.batch_size, {self.train.batch_size}, must be a multiple of run.devices, "
                f"{self.run.devices}"
            )


_SECTION_TYPES = {"model": ModelConfig, "data": DataConfig, "train": TrainConfig, "run": RunConfig}


def _describe_settings() -> tuple[dict[str, Any], Settings]:
    """The type and the default of every setting, by dotted name."""
    types: dict[str, Any] = {"version": int}
    defaults: Settings = {"version": CONFIG_VERSION}
    for section, section_type in _SECTION_TYPES.items():
        for setting in fields(section_type):
            name, factory = f"{section}.{setting.name}", setting.default_factory
            default: Any = factory() if callable(factory) else setting.default
            if isinstance(default, dict):
                types |= {f"{name}.{split}": get_args(setting.type)[1] for split in default}
                defaults |= {f"{name}.{split}": value for split, value in default.items()}
            else:
                types[name], defaults[name] = setting.type, default
    return types, defaults


SETTING_TYPES, DEFAULT_SETTINGS = _describe_settings()


def flatten_config(config: Config) -> Settings:
    """Every setting by its dotted name, as a plain value of its declared type."""
    settings: Settings = {"version": config.version}
    for name, declared_type in SETTING_TYPES.items():
        if name != "version":
            missing_split = 0 if declared_type is int else None
            value = _get_field(getattr(config, name.split(".")[0]), name, missing_split)
            settings[name] = _as_declared_type(name, value, declared_type)
    return settings


def build_config(settings: Settings, inherited: Mapping[str, Any]) -> Config:
    """The inverse of `flatten_config`. It resets inherited settings of another data kind."""
    settings = settings | {
        name: DEFAULT_SETTINGS[name]
        for name in find_unused_by_data_kind(settings["data.kind"])
        if name in inherited and inherited[name] == settings[name]
    }
    nested: dict[str, Any] = {}
    for name, value in settings.items():
        *parents, key = name.split(".")
        mapping = nested
        for parent in parents:
            mapping = mapping.setdefault(parent, {})
        mapping[key] = list(value) if isinstance(value, list) else value
    sections = {name: cls(**nested[name]) for name, cls in _SECTION_TYPES.items()}
    if "model.snapping" in inherited and inherited["model.snapping"] is None:
        inherited = {**inherited, "model.snapping": sections["model"].snapping}
    return Config(nested["version"], **sections, _inherited=inherited)


def validate_config(config: Config) -> Config:
    """A checked copy, since fields may have been assigned after construction."""
    return build_config(flatten_config(config), _get_inherited(config))


def reset_unused_model_settings(config: Config) -> Config:
    """A copy with the defaults for other models' settings, and inherited ones that data decide."""
    inherited = _get_inherited(config)
    settings = flatten_config(config)
    names = list(find_unused_by_models([config.model.name]))
    if all(inherited.get(name) == settings[name] for name in DERIVED_SETTINGS):
        names += DERIVED_SETTINGS
    defaults = {name: DEFAULT_SETTINGS[name] for name in names}
    return build_config(settings | defaults, {**inherited, **defaults})


def reject_unused_settings(
    config: Config, reasons: Mapping[str, str], effective_values: Mapping[str, Any] | None = None
) -> None:
    """Raise if the user chose a value for a setting that has no effect.

    Args:
        config: The configuration to check.
        reasons: For each such setting, why it has no effect.
        effective_values: The values that apply regardless, and so are accepted. For any other
            setting, its default is accepted.
    """
    settings, inherited = flatten_config(config), _get_inherited(config)
    accepted = DEFAULT_SETTINGS | {"model.snapping": "off"} | dict(effective_values or {})
    for name, reason in reasons.items():
        if name not in inherited or inherited[name] != settings[name]:
            _check_value(name, settings[name], accepted[name], reason)


def _check_value(name: str, value: Any, accepted_value: Any, reason: str) -> None:
    if (list(value) if isinstance(value, tuple) else value) != accepted_value:
        message = f"{name}={value!r} would have no effect, because {reason}"
        if name not in PART_SIZE_SETTINGS:
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)


def _get_inherited(config: Config) -> Mapping[str, Any]:
    inherited = vars(config)["_inherited"]
    return DEFAULT_SETTINGS if inherited is None else inherited


def _get_field(section: Any, name: str, missing_split: Any) -> Any:
    _, field_name, *split = name.split(".")
    value = getattr(section, field_name)
    return value.get(split[0], missing_split) if split else value


def _as_declared_type(name: str, value: Any, declared_type: Any) -> Any:
    if isinstance(declared_type, UnionType):
        return None if value is None else _as_declared_type(name, value, get_args(declared_type)[0])
    if declared_type is Any:
        return value
    if get_origin(declared_type) is list:
        if name.endswith("furniture") and isinstance(value, str | os.PathLike):
            value = [value]  # As `Rooms` takes it.
        if not isinstance(value, list | tuple):
            raise TypeError(f"{name} must be a list, got {value!r}")
        return [_as_declared_type(name, item, *get_args(declared_type)) for item in value]
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    accepted_type = {int: Integral, float: Real}.get(declared_type, declared_type)
    if not isinstance(value, accepted_type) or isinstance(value, bool) != (declared_type is bool):
        raise TypeError(f"{name} must be {TYPE_DESCRIPTIONS[declared_type]}, got {value!r}")
    return declared_type(value)
