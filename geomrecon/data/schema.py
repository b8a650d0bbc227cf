"""The fields of a folder dataset's dataset.json. Pix3D's records are translated into these."""

import json
import unicodedata
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from geomrecon.io.errors import reading

FORMAT_VERSION = 1
INDEX_NAME = "dataset.json"

_MOST_FAULTS_SHOWN = 5
# Loose enough for a matrix that was printed with three decimals.
_ROTATION_TOLERANCE = 4e-3


def normalize_name(name: str) -> str:
    """The form in which split and class names are compared: NFC, stripped and case-folded."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def _normalize_choice(value: Any) -> Any:
    return normalize_name(value) if isinstance(value, str) else value


# For a `Literal` of lower-case names.
CASE_INSENSITIVE = BeforeValidator(_normalize_choice)


def _relative(text: str) -> str:
    path = PureWindowsPath(text)  # Takes either slash, and knows every kind of absolute path.
    if path.anchor or ".." in path.parts or not path.parts:
        raise ValueError(f"must be a relative path inside the dataset's folder, got {text!r}")
    return path.as_posix()


def _parse_quoted_numbers(value: Any) -> Any:
    """Convert the strings within nested lists, as pydantic does for the typed fields."""
    if not isinstance(value, list):
        return value
    return [float(item) if isinstance(item, str) else _parse_quoted_numbers(item) for item in value]


def check_rotation(rotation: Any) -> Any:
    """Pass on a quaternion or a rotation matrix."""
    try:
        values = np.array(rotation, dtype=float)
    except (TypeError, ValueError, OverflowError):
        values = np.empty(0)
    if values.shape not in ((4,), (3, 3)) or not np.isfinite(values).all() or not values.any():
        raise ValueError("must be 3 rows of 3 numbers, or a quaternion [w, x, y, z] that is not 0")
    if values.ndim == 2:
        if np.abs(values.T @ values - np.eye(3)).max() > _ROTATION_TOLERANCE:
            raise ValueError("must only rotate, but it scales or shears")
        if np.linalg.det(values) < 0:
            raise ValueError("must only rotate, but it mirrors; is one axis flipped?")
    return values.tolist()


Axis = Annotated[Literal["x", "y", "z", "-x", "-y", "-z"], CASE_INSENSITIVE]
File = Annotated[str, AfterValidator(_relative)]
Positive = Annotated[FiniteFloat, Field(gt=0)]
Rotation = Annotated[list[Any], AfterValidator(check_rotation)]
Scale = Annotated[
    tuple[Positive, Positive, Positive],
    BeforeValidator(lambda scale: [scale] * 3 if isinstance(scale, int | float | str) else scale),
]
Vector = tuple[FiniteFloat, FiniteFloat, FiniteFloat]


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Placement(_Fields):
    """One object: a mesh file, and the pose that takes the file's own coordinates to the world."""

    label: str
    mesh: File
    rotation: Rotation
    translation: Vector
    scale: Scale = (1, 1, 1)
    up: Axis = "y"
    front: Axis = "z"
    mask: File | None = None
    visible_mask: File | None = None

    @model_validator(mode="after")
    def _check_axes(self) -> Self:
        if self.up[-1] == self.front[-1]:
            raise ValueError(f"up ({self.up}) and front ({self.front}) must be different axes")
        return self


class Record(_Fields):
    """One image. `camera` has the keys of a camera file."""

    name: str | None = None
    split: str | None = None
    image: File
    camera: dict[str, Annotated[Any, AfterValidator(_parse_quoted_numbers)]]
    depth: File | None = None
    normal_map: File | None = None
    objects: list[Placement]

    @model_validator(mode="after")
    def _check_visible_masks(self) -> Self:
        if len({placement.visible_mask is None for placement in self.objects}) > 1:
            raise ValueError("either all of its objects or none must have a visible_mask")
        return self


class Index(_Fields):
    """The whole of dataset.json."""

    format_version: int
    classes: list[str]
    records: list[Record]

    @model_validator(mode="before")
    @classmethod
    def _check_version(cls, fields: Any) -> Any:
        """First, because a newer file's other fields would only give puzzling errors."""
        if isinstance(fields, dict) and fields.get("format_version", 1) not in (
            FORMAT_VERSION,
            str(FORMAT_VERSION),
        ):
            raise ValueError(
                f"its format_version is {fields['format_version']!r}, "
                f"but this geomrecon reads version {FORMAT_VERSION}"
            )
        return fields

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        known = set(self.classes)
        if len(known) < len(self.classes):
            raise ValueError(f"classes must all differ, got {self.classes}")
        spellings = defaultdict(list)
        for name in self.classes:
            spellings[normalize_name(name)].append(name)
        for row, record in enumerate(self.records):
            for number, placement in enumerate(record.objects):
                if placement.label in known:
                    continue
                matches = spellings[normalize_name(placement.label)]
                if len(matches) != 1:
                    raise ValueError(
                        f"records[{row}].objects[{number}].label: {placement.label!r} "
                        f"is not one of classes, {self.classes}"
                    )
                placement.label = matches[0]
        return self


def parse[Parsed](kind: type[Parsed], fields: Any) -> Parsed:
    """Validate, or raise a one-line `ValueError` that gives each fault's place."""
    try:
        return TypeAdapter(kind).validate_python(fields)
    except ValidationError as error:
        faults = [_describe(fault) for fault in error.errors()[:_MOST_FAULTS_SHOWN]]
        if more := error.error_count() - len(faults):
            faults.append(f"and {more} more")
        raise ValueError("; ".join(faults)) from None


def read_json[Parsed](path: Path, kind: type[Parsed]) -> Parsed:
    with reading(path):
        try:
            return parse(kind, json.loads(path.read_bytes(), object_pairs_hook=_build_object))
        except json.JSONDecodeError as error:
            raise ValueError(f"it is not valid JSON ({error})") from None


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`dict(pairs)`, unless that would discard a value of a duplicate key."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for key, value in pairs:
            if value is not fields[key] and value != fields[key]:
                raise ValueError(
                    f"an object has the key {key!r} more than once, with the values "
                    f"{value!r:.80} and {fields[key]!r:.80}"
                )
    return fields


def _describe(fault: Any) -> str:
    place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in fault["loc"])
    message = {
        "extra_forbidden": "there is no such field",
        "missing": "it is missing",
        "model_type": "must be a JSON object",
    }.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    return f"{place.removeprefix('.')}: {message}" if place else message
