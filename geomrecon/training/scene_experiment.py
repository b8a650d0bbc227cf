"""The `scene` model against each paper's own models, and against itself without each cue."""

from typing import Any

import torch

from geomrecon._files import PathLike
from geomrecon.training import tables
from geomrecon.training.bootstrap import PairedBootstrap
from geomrecon.training.config import Config
from geomrecon.training.mesh_experiment import METHODS
from geomrecon.training.report import ExperimentOptions, write_sections
from geomrecon.training.schedule import Schedule, by_method, seeded_runs
from geomrecon.training.study import Study

_SCENE, _VOXEL_MODEL = "scene", "silhouette_explicit"
_ABLATIONS: dict[str, dict[str, Any]] = {
    "scene-no-implicit": {"silhouette_weight": 0.0},
    "scene-no-explicit": {"projection_weight": 0.0},
    "scene-no-snapping": {"snapping": "off"},
}


def run_scene_experiment(
    config: Config,
    folder: PathLike,
    *,
    detector_steps: int | None = None,
    split: str = "test",
) -> str:
    """Train what is not yet trained, and write scene-report.md and scene-results.json.

    The arguments and the phases are those of `run_mesh_experiment`, whose runs in `folder` are
    reused. Each model trains once.

    Example:
        >>> from geomrecon.training import load_config
        >>> report = run_scene_experiment(load_config("cpu_meshes"), "runs")  # doctest: +SKIP
    """
    full = {"name": _SCENE, "snapping": "learned"}
    methods = {_SCENE: full} | {name: full | cut for name, cut in _ABLATIONS.items()} | METHODS
    runs = seeded_runs(methods, 1, ())
    with Study(config, folder, split, detector_steps, methods.values()) as study:
        schedule = Schedule(study)
        for run, (method, seed) in runs.items():
            schedule.add(run, methods[method], seed)
        schedule.phases[0][_VOXEL_MODEL] = study.variant({"name": _VOXEL_MODEL, "snapping": "off"})
        schedule.train()
        runs[_VOXEL_MODEL] = _VOXEL_MODEL, 0
        results = by_method(runs, study.evaluate(dict.fromkeys(runs, True), as_meshes=True))

        first = results[_SCENE][0]
        bootstrap = PairedBootstrap(results, torch.arange(first.num_images))
        gains = {f"scene − {name}": bootstrap.intervals(_SCENE, name) for name in list(results)[1:]}
        sections = {
            "Each model": (
                tables.percent_table,
                {name: bootstrap.intervals(name) for name in results},
            ),
            "Paired differences, resampling images": (tables.percent_table, gains),
        }
        options, counts = ExperimentOptions("both", split, 1), (len(first.labels), first.num_images)
        return write_sections(study.folder, options, *counts, sections, {}, "scene-")
