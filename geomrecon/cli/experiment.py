"""`geomrecon experiment`."""

from argparse import Namespace

from geomrecon.training import (
    load_config,
    run_experiment,
    run_mesh_experiment,
    run_scene_experiment,
)
from geomrecon.training.config import reject_unused_settings

_PAPERS = {
    "silhouettes": (run_experiment, "cpu"),
    "snapping": (run_mesh_experiment, "cpu_meshes"),
    "both": (run_scene_experiment, "cpu_meshes"),
}


def run(arguments: Namespace) -> int:
    experiment, preset = _PAPERS[arguments.paper]
    config = load_config(arguments.config or preset, arguments.set)
    if arguments.furniture is not None:
        if config.data.kind != "rooms":
            raise ValueError(f"--furniture is for data.kind 'rooms', got {config.data.kind!r}")
        sources = {
            "data.furniture": ["procedural", *arguments.furniture],
            "data.test_furniture": arguments.furniture,
        }
        reject_unused_settings(config, dict.fromkeys(sources, "--furniture overrides it"), sources)
        config.data.furniture, config.data.test_furniture = sources.values()
    options = {name: getattr(arguments, name) for name in ("seeds", "detector_steps", "split")}
    if options["seeds"] is None:
        del options["seeds"]
    elif arguments.paper == "both":
        raise ValueError("--seeds is not for --paper both, which trains each model once")
    print(experiment(config, arguments.folder, **options), end="")
    return 0
