"""Training and evaluation of the reference models, on Lightning."""

from geomrecon._extras import needs_extra

with needs_extra("training"):
    from geomrecon.training.config import Config, DataConfig, RunConfig, TrainConfig
    from geomrecon.training.config_files import load_config
    from geomrecon.training.datasets import open_dataset
    from geomrecon.training.evaluation import evaluate
    from geomrecon.training.experiment import run_experiment
    from geomrecon.training.mesh_evaluation import MeshEvaluation
    from geomrecon.training.mesh_experiment import run_mesh_experiment
    from geomrecon.training.pictures import draw_comparison
    from geomrecon.training.runs import train
    from geomrecon.training.scene_experiment import run_scene_experiment
    from geomrecon.training.tables import format_evaluation
    from geomrecon.training.voxel_evaluation import Evaluation

__all__ = [
    "Config",
    "DataConfig",
    "Evaluation",
    "MeshEvaluation",
    "RunConfig",
    "TrainConfig",
    "draw_comparison",
    "evaluate",
    "format_evaluation",
    "load_config",
    "open_dataset",
    "run_experiment",
    "run_mesh_experiment",
    "run_scene_experiment",
    "train",
]
