"""What only a GPU can show. The kernels' own tests run there through the `body` fixture."""

import warnings
from contextlib import contextmanager

import pytest
import torch
from torch.testing import assert_close

from geomrecon import SurfaceSnapping, models, project_voxels, rasterize, snap_meshes
from geomrecon._kernels.registry import body_name
from geomrecon.data import Rooms, collate
from geomrecon.training import evaluate, open_dataset, train
from tests.references import direct_snap
from tests.shapes import as_meshes, bumpy_sphere, noisy_normals, random_camera, random_pose
from tests.tiny_models import (
    MESH_MODELS,
    SIZE,
    VOXEL_MODELS,
    tiny_config,
    tiny_model,
    without_objects,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@contextmanager
def waits_for_the_gpu():
    """Fills a list with a warning for each."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "called a synchronizing")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode("default")


def layer_steps():
    """Forward and backward through each layer, by name. Each gives a gradient."""
    with torch.device("cuda"):
        voxels, pose = torch.rand(3, 8, 8, 8, requires_grad=True), random_pose(3, torch.float32)
        pose.rotation.requires_grad_()
        camera, layer = random_camera(3, (40, 50), dtype=torch.float32), SurfaceSnapping()
        meshes = as_meshes(*(bumpy_sphere(n, 0.02, torch.float32, 3) for n in (1, 4, 2)))
        normals = noisy_normals(len(meshes.faces_packed()), torch.float32).requires_grad_()
        normal_map = rasterize(meshes, camera).normals.roll(1, 2).requires_grad_()

    def gradient(outputs, *leaves):
        return torch.autograd.grad(torch.cat(list(outputs)).square().sum(), leaves)[0]

    return {
        "project": lambda: gradient(project_voxels(voxels, pose, camera), voxels, pose.rotation),
        "snap": lambda: gradient(snap_meshes(meshes, normals).verts_list(), normals),
        "layer": lambda: gradient(layer(meshes, normal_map, camera).verts_list(), normal_map),
    }


@pytest.mark.parametrize(("name", "count"), [("project", 0), ("snap", 2), ("layer", 10)])
def test_how_often_a_step_waits_for_the_gpu(name, count):
    step = layer_steps()[name]
    step()
    with waits_for_the_gpu() as waits:
        step()
    assert len(waits) <= count, [f"{wait.filename}:{wait.lineno}" for wait in waits]


def test_the_other_tests_here_do_run_triton():
    assert body_name("snap", torch.device("cuda")) == "triton"


def test_deterministic_mode_repeats_or_refuses(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    steps = layer_steps()
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.equal(steps["snap"](), steps["snap"]())
        assert torch.equal(steps["layer"](), steps["layer"]())
        with pytest.raises(RuntimeError, match="deterministic"):
            steps["project"]()
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 2e-5), (torch.float64, 1e-9)])
@pytest.mark.parametrize("levels", [[4], [0, 4, 1, 3, 0], [1] * 700], ids=len)
def test_teams_of_any_size_give_the_direct_solution(dtype, error, levels):
    with torch.device("cuda"):
        kinds = {level: bumpy_sphere(level, dtype=dtype) for level in set(levels)}
        normals = {level: noisy_normals(len(faces), dtype) for level, (_, faces) in kinds.items()}
    expected = {level: direct_snap(*kinds[level], normals[level], 30.0) for level in kinds}
    meshes = as_meshes(*(kinds[level] for level in levels))
    for _ in range(20):  # A race would not show every time.
        found = snap_meshes(meshes, torch.cat([normals[level] for level in levels]), 30.0)
        wanted = torch.cat([expected[level] for level in levels])
        assert_close(torch.cat(found.verts_list()).double(), wanted, atol=error, rtol=0)


@pytest.mark.parametrize("name", VOXEL_MODELS + MESH_MODELS)
def test_a_model_predicts_on_the_gpu_what_it_does_on_the_cpu(name):
    model = tiny_model(name, snapping="learned" if name in MESH_MODELS else "off").eval()
    sample = Rooms(1, image_size=SIZE, voxel_resolution=16)[0]
    batch = collate([sample, without_objects(sample)])

    def shapes(batch):
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            found, nothing = model.predict(batch)
        assert not len(nothing)
        return found.meshes.verts_packed() if name in MESH_MODELS else found.voxels

    expected = shapes(batch)
    model.cuda()
    assert (shapes(batch.to("cuda")).cpu() - expected).norm() < 1e-2 * expected.norm()
    empty = collate([without_objects(sample)]).to("cuda")
    assert sum(model.losses(empty).values()).isfinite()


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", VOXEL_MODELS + MESH_MODELS)
def test_a_model_trains_and_is_scored_on_the_gpu(tmp_path, name, precision):
    snapping = "learned" if name in MESH_MODELS else "off"
    changes = f"model.name={name}", f"model.snapping={snapping}", f"run.precision={precision}"
    config = tiny_config(*changes, "run.accelerator=cuda")
    train(config, tmp_path)
    model = models.load(tmp_path / "model.safetensors", "cuda")
    scores = evaluate(model, open_dataset(config.data, "test", 16)).scores
    assert all(len(values) and values.isfinite().all() for values in scores.values())
