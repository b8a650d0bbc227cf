import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch3d.utils import ico_sphere

from geomrecon import Pose, rasterize
from geomrecon.data import Sample, resize_sample
from tests.shapes import random_camera

sides = st.integers(1, 70)


def ball(size, orthographic=False):
    """Its image holds each pixel's own coordinates, as shares of the width and the height."""
    camera = random_camera(1, size, orthographic, torch.float32)
    pose = Pose(torch.randn(1, 4), torch.tensor([[0.0, 0, 2]]))
    mesh = ico_sphere(2).scale_verts(0.5)
    raster = rasterize(pose.transform_meshes(mesh), camera)
    rows, columns = torch.meshgrid(*((torch.arange(n) + 0.5) / n for n in size), indexing="ij")
    image = torch.stack([columns, rows, torch.ones(size)])
    boxes = torch.tensor([[0.0, 0, size[1], size[0]]])
    return Sample(
        image, camera, boxes, torch.tensor([0]), raster.mask, mesh, pose, None,
        raster.mask, raster.depth[0], raster.normals[0],
    )  # fmt: skip


@pytest.mark.parametrize("orthographic", [False, True])
@pytest.mark.parametrize("size", [(30, 50), (41, 40)])
def test_a_third_of_the_size_equals_rendering_at_that_size(size, orthographic):
    small = resize_sample(ball((90, 120), orthographic), size)
    raster = rasterize(small.pose.transform_meshes(small.meshes), small.camera)
    assert small.masks.any() and torch.equal(small.masks, raster.mask)
    assert torch.equal(small.visible_masks, raster.mask)
    torch.testing.assert_close(small.depth, raster.depth[0], atol=1e-4, rtol=0)
    torch.testing.assert_close(small.normal_map, raster.normals[0], atol=1e-4, rtol=0)
    assert small.boxes.tolist() == [[0, 0, 40, 30]]
    expected = (torch.arange(1, 39) + 0.5) / 40
    torch.testing.assert_close(small.image[0, 5, 1:39], expected)


@given(st.tuples(sides, sides), st.tuples(sides, sides))
def test_any_size_keeps_the_aspect_ratio_and_pads_right_or_bottom(old, new):
    sample = ball(old)
    resized = resize_sample(sample, new)
    width, height = resized.boxes[0, 2:].round().int().tolist()
    assert resized.camera.image_size == resized.masks.shape[1:] == resized.depth.shape == new
    assert height == new[0] or width == new[1]
    assert abs(width * old[0] - height * old[1]) <= max(old)
    assert (resized.image[2, :height, :width] > 0.999).all()
    assert resized.image[2].count_nonzero() == height * width
    point = torch.tensor([[[0.3, -0.2, 2.0]]])
    torch.testing.assert_close(
        resized.camera.project(point) / torch.tensor([width, height]),
        sample.camera.project(point) / torch.tensor(old[::-1]),
    )
