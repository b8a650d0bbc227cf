from geomrecon.training.schedule import Schedule
from geomrecon.training.study import Study
from tests.tiny_models import tiny_config


def test_schedule_starts_first_phase_from_given_weights(tmp_path):
    config = tiny_config("model.name=mesh_rcnn", "train.start_from=initial.safetensors")
    method = {"name": "mesh_rcnn", "snapping": "learned"}
    schedule = Schedule(Study(config, tmp_path, "test", None, [method]))
    schedule.add("run", method, 0)
    assert [run.train.start_from for phase in schedule.phases for run in phase.values()] == [
        "initial.safetensors",
        str(tmp_path / "shared/model.safetensors"),
        str(tmp_path / "mesh_rcnn/model.safetensors"),
    ]
