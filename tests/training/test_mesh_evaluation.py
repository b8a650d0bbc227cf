import pytest
import torch

from geomrecon import Pose
from geomrecon.data import Rooms
from geomrecon.metrics import Objects
from geomrecon.models.mesh_targets import depth_ranges
from geomrecon.training import evaluate, format_evaluation
from geomrecon.training.bootstrap import PairedBootstrap
from tests.tiny_models import SIZE, tiny_model


@pytest.fixture(scope="module")
def result():
    """Perfect shapes at twice their distance, and in the second image only a stray detection."""
    rooms = Rooms(2, image_size=SIZE)

    def predict(batch, detect=False, **_):
        (true,) = (sample for sample in rooms if sample.name == batch.names[0])
        pose = Pose(true.pose.rotation, 2 * true.pose.translation, 2 * true.pose.scale)
        meshes = pose.transform_meshes(true.meshes)
        missed = detect and true.name == rooms[1].name
        found = Objects(
            boxes=true.boxes + 1000 * missed,
            labels=true.labels,
            scores=torch.full((len(pose),), 0.5 + 0.1 * missed),
            masks=true.visible_masks,
            meshes=meshes,
            distances=depth_ranges(meshes).mean(1),
        )
        return [found]

    model = tiny_model("mesh_rcnn")
    model.predict = predict
    return evaluate(model, rooms, batch_size=1)


def test_true_depth_forgives_the_distance_and_stray_detections_are_ignored(result):
    first = result.image_index == 0
    recalls = {int(c): first[result.labels == c].float().mean() for c in result.labels.unique()}
    precision = result.average_precision
    for label, recall in recalls.items():
        for criterion in ("box", "mask", "mesh"):
            assert precision[f"{criterion}/{Rooms.classes[label]}"] == pytest.approx(recall.item())
    assert precision["mesh, predicted depth"] == 0
    assert result.scores["F1@0.3"].min() > 0.95 and result.scores["visible normal"].min() > 0.99
    assert f"{100 * precision['mesh']:.1f}" in format_evaluation(result)


def test_average_precision_is_resampled_by_image(result):
    def mesh_ap(*images):
        return result.summary(torch.tensor(images))["mesh AP"]["mean"]

    assert (mesh_ap(0, 0), mesh_ap(1, 1)) == (1, 0)
    assert mesh_ap(0, 1) == pytest.approx(result.average_precision["mesh"])
    interval = PairedBootstrap({"a": [result]}, torch.arange(2), 100).intervals("a")["mesh AP"]
    assert interval["mean"] == pytest.approx((mesh_ap(0, 1), 0, 1))
