import pytest
import torch

from geomrecon import Pose
from geomrecon.data import Rooms
from geomrecon.metrics import Objects
from geomrecon.training import Evaluation, evaluate, format_evaluation
from geomrecon.training.bootstrap import PairedBootstrap
from geomrecon.training.class_means import ClassMeans
from geomrecon.training.voxel_evaluation import THRESHOLDS
from tests.tiny_models import SIZE, tiny_model, without_objects


class Listed(list):
    classes = Rooms.classes


def test_known_errors_are_reported(monkeypatch):
    rooms = Rooms(3, image_size=SIZE, voxel_resolution=16)
    samples = Listed([rooms[0], without_objects(rooms[1]), rooms[2]])

    def too_far_and_twice_as_large(images, *_, **__):
        return [
            Objects(
                boxes=true.boxes,
                labels=true.labels,
                scores=torch.ones(len(true.boxes)),
                voxels=0.3 * true.voxels,
                pose=Pose(
                    true.pose.rotation,
                    true.pose.translation + torch.tensor([0, 0, 0.75]),
                    2 * true.pose.scale,
                ),
            )
            for image in images
            for true in samples
            if torch.equal(true.image, image)
        ]

    model = tiny_model("factored")
    monkeypatch.setattr(model, "forward", too_far_and_twice_as_large)
    result = evaluate(model, samples, batch_size=2)
    means = [summary["mean"] for summary in result.summary().values()]
    assert means == pytest.approx([1, 0, 0.75, 1], abs=1e-4)
    assert result.image_index.unique().tolist() == [0, 2]
    ap = result.average_precision
    assert (ap["box AP50"], ap["-scale"], ap["all"]) == (1, 1, 0)
    lines = [" ".join(line.split()) for line in format_evaluation(result).splitlines()]
    assert "| model | 0.750 | 0.750 | 100.0 | 0.0 | 0.0 |" in lines


def test_class_means_are_means():
    rooms = Rooms(6, image_size=SIZE, voxel_resolution=16)
    means = ClassMeans(rooms, len(rooms.classes))
    chairs = [(s.voxels[s.labels == 1], s.pose[s.labels == 1]) for s in rooms]
    pose = Pose.cat([pose for _, pose in chairs])
    torch.testing.assert_close(means.voxels[1], torch.cat([v for v, _ in chairs]).float().mean(0))
    torch.testing.assert_close(means.pose.translation[1], pose.translation.mean(0))
    torch.testing.assert_close(means.pose.scale[1], pose.scale.prod(0) ** (1 / len(pose)))
    assert len(means.evaluate(rooms).image_index) == sum(len(s.boxes) for s in rooms)


def run(values):
    return Evaluation(dict.fromkeys(THRESHOLDS, values), torch.arange(len(values)), {})


def width(bootstrap, *methods):
    interval = bootstrap.intervals(*methods)["iou"]["mean"]
    return interval.high - interval.low


def test_intervals_are_paired_and_as_wide_as_the_normal_ones():
    values = torch.randn(200)
    methods = {"a": [run(values)], "b": [run(values + 0.01)]}
    bootstrap = PairedBootstrap(methods, torch.arange(200), 400)
    assert width(bootstrap, "a") == pytest.approx(
        2 * 1.96 * values.std().item() / 200**0.5, rel=0.15
    )
    assert bootstrap.intervals("b", "a")["iou"]["mean"] == pytest.approx([0.01] * 3, abs=1e-5)

    copies = PairedBootstrap({"a": [run(values.repeat(9))]}, torch.arange(200).repeat(9), 400)
    assert width(copies, "a") == pytest.approx(width(bootstrap, "a"), rel=1e-3)


def test_intervals_include_the_spread_of_seeds():
    seeds = [run(torch.full((10,), value)) for value in (0.1, 0.2, 0.6)]
    interval = PairedBootstrap({"a": seeds}, torch.arange(10), 300).intervals("a")["iou"]["mean"]
    assert interval.value == pytest.approx(0.3) and interval.low < 0.15 and interval.high > 0.45


def test_evaluate_rejects_dataset_with_reordered_classes():
    model = tiny_model("factored", class_names=list(Rooms.classes)[::-1])
    with pytest.raises(ValueError, match="the model knows the classes"):
        evaluate(model, Rooms(1, image_size=SIZE, voxel_resolution=16))
