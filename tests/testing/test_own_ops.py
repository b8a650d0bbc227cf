"""Our ops under the public checks, as a user would run them."""

from functools import partial

import pytest
from hypothesis import settings

import geomrecon as gr
from geomrecon import losses, testing
from geomrecon.testing import cameras, mesh_batches, normal_maps, point_sets, poses, voxel_grids


def depth_and_normals(meshes, camera):
    raster = gr.rasterize(meshes, camera)
    return raster.depth, raster.normals


# Each op, and its inputs for a batch size and options of the strategies.
OPS = {
    "project_voxels": (gr.project_voxels, voxel_grids, poses, cameras),
    "alpha": (partial(gr.project_voxels, reduce="alpha"), voxel_grids, poses, cameras),
    "rasterize": (depth_and_normals, mesh_batches, cameras),
    "SurfaceSnapping": (gr.SurfaceSnapping(), mesh_batches, normal_maps, cameras),
    "soft_silhouette": (gr.soft_silhouette, mesh_batches, cameras),
    "chamfer_loss": (partial(losses.chamfer_loss, reduction="none"), point_sets, point_sets),
}
each_op = pytest.mark.parametrize("name", OPS)


@pytest.fixture(autouse=True)
def few_examples():
    settings.register_profile("few", settings.get_profile("seeded"), max_examples=8)
    settings.load_profile("few")
    yield
    settings.load_profile("seeded")


def case(name, batch=2, **options):
    op, *strategies = OPS[name]
    return op, *(strategy(batch, **options) for strategy in strategies)


@each_op
def test_a_batch_equals_its_items(name):
    testing.check_batching(*case(name))


@each_op
def test_degenerate_input_gives_finite_values_and_gradients(name):
    testing.check_finite(*case(name))


@each_op
def test_gradients(name):
    testing.check_gradients(*case(name, 1, awkward=False))


@each_op
def test_types_and_devices_agree(name):
    testing.check_types_and_devices(*case(name, awkward=False))


@each_op
@pytest.mark.parametrize("under", ["rigid motion", "scale", "vertex order"])
def test_symmetries(name, under):
    inputs = case(name, awkward=False)
    if under == "vertex order" and OPS[name][1] is voxel_grids:
        with pytest.raises(ValueError, match="needs Meshes or points"):
            testing.check_invariance(*inputs, under=under, kinds=["fixed", "points", "points"])
        return
    output = {"rasterize": ["length", "fixed"], "SurfaceSnapping": "points", "chamfer_loss": "area"}
    kinds = ["fixed" if part in (voxel_grids, normal_maps) else "points" for part in OPS[name][1:]]
    testing.check_equivariance(*inputs, under=under, kinds=kinds, output=output.get(name, "fixed"))
