"""An experiment's report, as Markdown and as JSON."""

import io
import warnings
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import torch
from PIL import Image

from geomrecon._files import write_atomically
from geomrecon.data import Rooms
from geomrecon.training.datasets import Samples

_VERSION = 1


class ExperimentOptions(NamedTuple):
    """Tells apart the reports that one directory's runs can give."""

    paper: str
    split: str
    seeds: int


def furniture_groups(dataset: Samples) -> torch.Tensor | None:
    """For generated rooms, the number of each object's furniture model."""
    if not isinstance(dataset, Rooms):
        return None
    numbers = {name: number for number, name in enumerate(dataset.models)}
    return torch.tensor([numbers[n] for i in range(len(dataset)) for n in dataset.furniture_ids(i)])


def write_sections(
    folder: Path,
    options: ExperimentOptions,
    objects: int,
    images: int,
    sections: Mapping[str, tuple[Any, Any]],
    pictures: Mapping[str, Image.Image],
    prefix: str = "",
) -> str:
    """Write report.md, results.json and the PNG files in `pictures`, and return the report.

    A section is a function that formats, and its figures.
    """
    parts = [f"{objects:,} objects in {images:,} images; 95% intervals in brackets."]
    parts += [f"## {title}\n\n{render(figures)}" for title, (render, figures) in sections.items()]
    report = "\n\n".join(parts) + "\n"
    figures = {"format_version": _VERSION, "experiment": options._asdict()} | {
        title: figures for title, (_, figures) in sections.items()
    }
    contents = {name: _encode_png(picture) for name, picture in pictures.items()}
    contents[f"{prefix}report.md"] = report.encode()
    contents[f"{prefix}results.json"] = orjson.dumps(figures, list, orjson.OPT_INDENT_2)
    _write_without_loss(folder, contents, options)
    return report


def _write_without_loss(
    directory: Path, contents: Mapping[str, bytes], options: ExperimentOptions
) -> None:
    """Number the file names, as in report-2.md, if other content would be overwritten.

    The last item of `contents` is the JSON file. It is written last, so that a killed attempt is
    completed under the same names.
    """
    for number in count(1):
        suffix = f"-{number}" if number > 1 else ""
        files = {
            (directory / name).with_stem(Path(name).stem + suffix): content
            for name, content in contents.items()
        }
        is_free = all(not p.exists() or p.read_bytes() == content for p, content in files.items())
        if is_free or _has_fewer_seeds(list(files)[-1], options):
            break
    for path, content in files.items():
        write_atomically(path, content)
    if suffix:
        names = ", ".join(path.name for path in files)
        warnings.warn(f"{directory} holds other results, so these are in {names}", stacklevel=2)


def _has_fewer_seeds(results_path: Path, options: ExperimentOptions) -> bool:
    """Whether the file holds the same experiment on a subset of the seeds."""
    try:
        stored = ExperimentOptions(**orjson.loads(results_path.read_bytes())["experiment"])
        return stored.seeds < options.seeds and stored._replace(seeds=options.seeds) == options
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _encode_png(picture: Image.Image) -> bytes:
    picture.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
