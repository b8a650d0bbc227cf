"""The silhouette paper's experiment: one detector, and the three models on the same budget."""

from geomrecon import models
from geomrecon._files import PathLike
from geomrecon.training.class_means import ClassMeans
from geomrecon.training.config import Config
from geomrecon.training.report import ExperimentOptions
from geomrecon.training.schedule import by_method, seeded_runs
from geomrecon.training.silhouette_report import BASELINE, MODELS, OTHER_LOSSES, write_report
from geomrecon.training.study import Study
from geomrecon.training.voxel_evaluation import Evaluation


def run_experiment(
    config: Config,
    folder: PathLike,
    *,
    seeds: int = 3,
    detector_steps: int | None = None,
    split: str = "test",
) -> str:
    """Train what is not yet trained, and write report.md, results.json and comparison.png.

    The backbone is frozen and its features are cached, so the runs are independent. They are
    spread over one process for each of PyTorch's threads.

    Args:
        config: The data, the sizes, and the budget of each model.
        folder: Receives a subfolder for each run.
        seeds: Runs of each model.
        detector_steps: The shared detector's budget, by default 3,000. It cannot be combined with
            `train.detector_from`.
        split: To report on.

    Returns:
        The report, as Markdown.

    Example:
        >>> from geomrecon.training import load_config
        >>> report = run_experiment(load_config("cpu"), "runs")  # doctest: +SKIP
    """
    methods = MODELS | OTHER_LOSSES
    runs = seeded_runs(methods, seeds, MODELS)
    with Study(config, folder, split, detector_steps, methods.values()) as study:
        study.train(
            {
                run: study.variant(methods[method], seed=config.train.seed + seed)
                for run, (method, seed) in runs.items()
            }
        )
        scored = study.evaluate({run: run.removesuffix("-0") in MODELS for run in runs})
        means = ClassMeans(iter(study.cached["train"]), len(study.plain["train"].classes))
        results: dict[str, list[Evaluation]] = {
            BASELINE: [means.evaluate(iter(study.cached[split]))]
        }
        results |= by_method(runs, scored)
        trained = {name: models.load(study.weights(f"{name}-0")) for name in MODELS}
        options = ExperimentOptions("silhouettes", split, seeds)
        return write_report(study.folder, options, results, study.plain[split], trained)
