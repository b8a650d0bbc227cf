"""The silhouette experiment's tables and picture."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from geomrecon import viz
from geomrecon.models import Model
from geomrecon.training import tables
from geomrecon.training.bootstrap import PairedBootstrap
from geomrecon.training.datasets import Samples
from geomrecon.training.pictures import draw_comparison
from geomrecon.training.report import ExperimentOptions, furniture_groups, write_sections
from geomrecon.training.voxel_evaluation import Evaluation

BASELINE = "class mean"
MODELS: dict[str, dict[str, Any]] = {
    "factored": {"name": "factored"},
    "implicit": {"name": "silhouette_implicit", "silhouette_loss": "bce"},
    "explicit": {"name": "silhouette_explicit", "projection_loss": "mse"},
}
OTHER_LOSSES: dict[str, dict[str, Any]] = {
    "implicit-mse": {"name": "silhouette_implicit", "silhouette_loss": "mse"},
    "explicit-bce": {"name": "silhouette_explicit", "projection_loss": "bce"},
}
_PAIRS = [
    *((name, BASELINE) for name in MODELS),
    ("implicit", "factored"),
    ("explicit", "factored"),
]
_PICTURED_IMAGES = 3


def write_report(
    folder: Path,
    options: ExperimentOptions,
    results: dict[str, list[Evaluation]],
    dataset: Samples,
    models: Mapping[str, Model],
) -> str:
    """Write report.md, results.json and comparison.png, and return the first."""
    compared = {name: results[name] for name in (BASELINE, *MODELS)}
    images = results[BASELINE][0].image_index
    by_image = PairedBootstrap(compared, images)
    first_seed = {
        f"{name} ({loss})": results[key][0].summary()
        for name, loss, key in (
            ("implicit", "BCE", "implicit"),
            ("implicit", "MSE", "implicit-mse"),
            ("explicit", "BCE", "explicit-bce"),
            ("explicit", "MSE", "explicit"),
        )
    }
    sections: dict[str, tuple[Any, Any]] = {
        "Shape and pose from true boxes (Tables 1 and 2)": (
            tables.measure_tables,
            {name: by_image.intervals(name) for name in compared},
        ),
        "Paired differences, resampling images and seeds": (
            tables.means_table,
            _differences(by_image),
        ),
    }
    if (furniture := furniture_groups(dataset)) is not None:
        sections["Paired differences, resampling furniture models and seeds"] = (
            tables.means_table,
            _differences(PairedBootstrap(compared, furniture)),
        )
    sections["BCE against MSE, one seed (Tables 4 and 5)"] = (tables.measure_tables, first_seed)
    sections["From detections, one seed (Table 3)"] = (
        tables.precision_table,
        {name: results[name][0].average_precision for name in MODELS},
    )

    pictures = {"comparison.png": _draw(dataset, models)}
    return write_sections(folder, options, len(images), len(dataset), sections, pictures)


def _differences(bootstrap: PairedBootstrap) -> dict[str, Any]:
    return {f"{first} − {second}": bootstrap.intervals(first, second) for first, second in _PAIRS}


@torch.no_grad()
def _draw(dataset: Samples, models: Mapping[str, Model]) -> Image.Image:
    pictures = []
    for index in range(min(_PICTURED_IMAGES, len(dataset))):
        sample = dataset[index]
        found = {
            n: model(sample.image[None], sample.camera, [sample.boxes])[0]
            for n, model in models.items()
        }
        pictures.append(draw_comparison(sample, found))
    return viz.grid(pictures, columns=1)
