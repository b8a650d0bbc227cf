import multiprocessing
import subprocess
import sys
from datetime import timedelta

import pytest
import torch
from torchmetrics import MetricCollection

from geomrecon import metrics
from tests.detections import random_dataset
from tests.shapes import as_meshes, bumpy_sphere


def accumulators():
    """Each accumulator with ten items for it, the same in every call."""
    torch.manual_seed(0)
    images = random_dataset()
    meshes = [[bumpy_sphere(0, 0.1) for _ in range(10)] for _ in range(2)]
    return [
        (metrics.ScoreSummary([0.5]), [torch.rand(10)]),
        (metrics.VoxelIoU(threshold=0.25), torch.rand(2, 10, 2, 2, 2)),
        (metrics.SilhouetteIoU(), torch.rand(2, 10, 3, 3)),
        (metrics.RotationError(), 1 + 0.2 * torch.randn(2, 10, 4)),
        (metrics.TranslationError(), torch.rand(2, 10, 3)),
        (metrics.ScaleError(), 0.5 + torch.rand(2, 10, 3)),
        (metrics.MeshScores(num_samples=200), [as_meshes(*side) for side in meshes]),
        (metrics.Factored3DAP(), images),
        (metrics.Pix3DAP(criteria=["box", "mask"]), images),
    ]


def scored(batches):
    results = []
    for metric, inputs in accumulators():
        for start, end in batches:
            metric.update(*(values[start:end] for values in inputs))
        results.append(metric.compute())
    return results


def test_batch_by_batch_equals_the_functions_on_everything():
    _, voxels, masks, rotations, places, scales, meshes, images, _ = (x for _, x in accumulators())
    found = scored([(0, 3), (3, 3), (3, 4), (4, 10)])
    expected = [
        metrics.summarize(metrics.voxel_iou(*voxels, 0.25), (0.25, 0.5), higher_is_better=True),
        metrics.summarize(metrics.silhouette_iou(*masks), (0.25, 0.5), higher_is_better=True),
        metrics.summarize(metrics.rotation_error(*rotations), (30, 10, 5)),
        metrics.summarize(metrics.translation_error(*places), (1, 0.5, 0.1)),
        metrics.summarize(metrics.scale_error(*scales), (0.5, 0.3, 0.2)),
        metrics.factored3d_ap(*images),
        metrics.pix3d_ap(*images, criteria=["box", "mask"]),
    ]
    torch.testing.assert_close(found[1:6] + found[7:], expected)
    scores = metrics.compare_meshes(*meshes, num_samples=200)
    assert found[6]["chamfer"] == pytest.approx(scores.chamfer.mean().item())
    assert found[6]["recall@0.5"] == pytest.approx(scores.recall[:, 2].mean().item())


def test_calling_scores_the_batch_and_reset_forgets():
    summary = metrics.ScoreSummary()
    assert [summary(torch.tensor([value]))["mean"] for value in (1.0, 5.0)] == [1, 5]
    assert summary.clone().compute()["mean"] == 3
    summary.reset()
    summary.update(torch.tensor([7.0]))
    assert summary.compute()["mean"] == 7


def test_an_empty_mesh_stays_in_the_mean():
    verts, faces = sphere = bumpy_sphere(1)
    found = metrics.MeshScores()(
        as_meshes(sphere, sphere, sphere, (verts, faces[:0])), as_meshes(sphere)
    )
    assert found["f1@0.5"] == 0.75 and found["empty"] == 0.25
    assert found["chamfer"].isposinf() and found["median_chamfer"] < 0.1


def test_a_collection_keeps_apart_metrics_that_start_out_equal():
    collection = MetricCollection(
        {"loose": metrics.VoxelIoU(threshold=0.25), "strict": metrics.VoxelIoU()}
    )
    full = torch.ones(1, 2, 2, 2)
    collection.update(full, full)
    collection.update(0.3 * full, full)
    found = collection.compute()
    assert (found["loose_mean"], found["strict_mean"]) == (1, 0.5)


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:The ``compute`` method")
def test_two_processes_agree_with_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    whole, nothing = scored([(0, 10)]), scored([])
    splits = [
        ([(0, 1), (1, 3), (8, 10)], [(3, 8)], whole),
        ([(0, 10)], [], whole),
        ([], [(0, 4), (4, 10)], whole),
        ([], [], nothing),
    ]

    def work(rank):
        torch.set_num_threads(1)
        store = torch.distributed.FileStore(str(tmp_path / "store"), 2)
        torch.distributed.init_process_group(
            "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=60)
        )
        for split in splits:
            torch.testing.assert_close(scored(split[rank]), split[2], equal_nan=True)
        torch.distributed.destroy_process_group()

    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=work, args=[rank], daemon=True) for rank in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0, 0]


def test_torchmetrics_loads_only_for_an_accumulator():
    code = (
        "import sys, geomrecon.metrics, geomrecon.losses; assert 'torchmetrics' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
