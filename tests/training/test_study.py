import torch

from geomrecon import models
from geomrecon.training.study import _evaluate
from tests.tiny_models import tiny_config, tiny_model


def test_evaluate_saves_detector_into_version_1_run(tmp_path):
    detector_model, model = tiny_model("factored"), tiny_model("factored")
    models.save(detector_path := tmp_path / "detector.safetensors", detector_model)
    models.save(weights_path := tmp_path / "model.safetensors", model)
    config = tiny_config(f"run.cache_folder={tmp_path / 'cache'}", "data.rooms.test=1")
    _evaluate(config, str(detector_path), "test", False, str(weights_path), False)
    saved_model = models.load(weights_path)
    for part, source in (("detector", detector_model), ("voxel_head", model)):
        actual, expected = (getattr(each, part).state_dict() for each in (saved_model, source))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
