"""The snapping paper's experiment: four mesh models, each with and without snapping."""

import re
from typing import Any

import torch
from torch import Tensor

from geomrecon import models
from geomrecon._files import PathLike
from geomrecon.models.mesh_branch import VARIANTS
from geomrecon.training import tables
from geomrecon.training.bootstrap import PairedBootstrap
from geomrecon.training.config import Config
from geomrecon.training.mesh_evaluation import MeshEvaluation
from geomrecon.training.mesh_pictures import draw_growing_alpha, draw_with_and_without
from geomrecon.training.report import ExperimentOptions, furniture_groups, write_sections
from geomrecon.training.schedule import Schedule, by_method, seeded_runs
from geomrecon.training.study import Study

_MAIN, _PLAIN = "mesh_rcnn", "mesh_rcnn-off"
SEEDED = (_PLAIN, f"{_MAIN}-learned")
METHODS: dict[str, dict[str, Any]] = {
    f"{name}-{snapping}": {"name": name, "snapping": snapping}
    for name in VARIANTS
    for snapping in ("off", "learned")
}
_ABLATIONS: dict[str, dict[str, Any]] = {
    f"{_MAIN}-{alpha}{suffix}": {"name": _MAIN, "snapping": alpha, "normals": normals}
    for normals, suffix in (("predicted", ""), ("given", "-true"))
    for alpha in (1, 2, "learned")
}


def run_mesh_experiment(
    config: Config,
    folder: PathLike,
    *,
    seeds: int = 3,
    detector_steps: int | None = None,
    split: str = "test",
) -> str:
    """Train what is not yet trained, and write report.md, results.json, alpha.png and models.png.

    Each result has `train.steps` steps behind it, in three phases. The heads that all models share
    train first. From them, each model trains without snapping. Every compared run then fine-tunes
    its model, for the last 5%.

    Args:
        config: The data, the sizes and the budget.
        folder: Receives a subfolder for each run.
        seeds: Fine-tunings of `mesh_rcnn` without snapping, and as many with a learned α.
        detector_steps: The shared detector's budget, by default 3,000. It cannot be combined with
            `train.detector_from`.
        split: To report on.

    Returns:
        The report, as Markdown.

    Example:
        >>> from geomrecon.training import load_config
        >>> report = run_mesh_experiment(load_config("cpu_meshes"), "runs")  # doctest: +SKIP
    """
    methods = METHODS | _ABLATIONS
    runs = seeded_runs(methods, seeds, SEEDED)
    with Study(config, folder, split, detector_steps, methods.values()) as study:
        schedule = Schedule(study)
        for run, (method, seed) in runs.items():
            schedule.add(run, methods[method], seed)
        schedule.train()
        results = by_method(runs, study.evaluate(dict.fromkeys(runs, True)))

        trained = {method: models.load(study.weights(f"{method}-0")) for method in methods}
        dataset = study.plain[split]
        pairs = {name: (trained[f"{name}-off"], trained[f"{name}-learned"]) for name in VARIANTS}
        pictures = {
            "models.png": draw_with_and_without(dataset, pairs),
            "alpha.png": draw_growing_alpha(dataset, trained[_PLAIN]),
        }
        alphas = {
            method: model.state_dict()["branch.snapping.log_alpha"].exp().item()
            for method, model in trained.items()
            if model.config.snapping == "learned"
        }
        sections = _sections(results, furniture_groups(dataset))
        sections["Learned α, first seed"] = _alpha_table, alphas
        options = ExperimentOptions("snapping", split, seeds)
        counts = len(results[_PLAIN][0].labels), len(dataset)
        return write_sections(study.folder, options, *counts, sections, pictures)


def _sections(
    results: dict[str, list[MeshEvaluation]], furniture: Tensor | None
) -> dict[str, tuple[Any, Any]]:
    # A gain is paired by seed too, so the runs with several seeds have rows of their own.
    compared = {method: runs[:1] for method, runs in results.items()}
    compared |= {f"{name}, {len(runs)} seeds": runs for name, runs in results.items() if runs[1:]}

    def gains(bootstrap: PairedBootstrap) -> tuple[Any, Any]:
        plain = {name: re.sub("-[^,]*", "-off", name) for name in compared}
        rows = {name: bootstrap.intervals(name, off) for name, off in plain.items() if name != off}
        return tables.percent_table, rows

    by_image = PairedBootstrap(compared, torch.arange(results[_PLAIN][0].num_images))
    sections = {
        "Each run": (tables.percent_table, {name: by_image.intervals(name) for name in compared}),
        "Paired gain from snapping, resampling images": gains(by_image),
    }
    if furniture is not None:
        apart = {name: [run.by_object() for run in runs] for name, runs in compared.items()}
        sections["Paired gain, resampling furniture models"] = gains(
            PairedBootstrap(apart, furniture)
        )
    precision = {method: results[method][0].average_precision for method in METHODS}
    by_class = {f"{name}, all models": (precision[_PLAIN], name) for name in ("box", "mask")}
    by_class |= {f"mesh, {method}": (precision[method], "mesh") for method in METHODS}
    return sections | {"By class, first seed": (tables.class_table, by_class)}


def _alpha_table(alphas: dict[str, float]) -> str:
    return tables.markdown(["run", "α"], [[run, f"{alpha:.2f}"] for run, alpha in alphas.items()])
