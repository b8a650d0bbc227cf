import math

import pytest
import torch
from pytorch3d.structures import Meshes

from geomrecon import Camera
from geomrecon.metrics import (
    compare_meshes,
    normal_angles,
    normal_map_error,
    visible_normal_consistency,
)
from tests.shapes import as_meshes, bumpy_sphere, grid_faces, random_camera, random_motion
from tests.stray_geometry import STRAY_KINDS, add_stray_geometry


def wall(degrees=0.0):
    x, y = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 2).double().T
    return torch.stack([x, y, 4 + x * math.tan(math.radians(degrees))], 1), grid_faces(2, 2)


def test_a_tilted_wall_scores_its_cosine_whatever_its_winding():
    verts, faces = wall(30)
    pred = as_meshes((verts, faces), (verts, faces.flip(1)))
    found = visible_normal_consistency(pred, as_meshes(wall()), Camera.from_fov(40, (24, 24)))
    assert found.tolist() == pytest.approx([math.sqrt(3) / 2] * 2)


def test_what_is_hidden_or_masked_does_not_count():
    verts, faces = bumpy_sphere(3, noise=0, distance=4)
    target, camera = as_meshes((verts, faces)), Camera.from_fov(40, (32, 32))

    def crumpled(chosen):
        return as_meshes((verts + 0.06 * torch.randn_like(verts) * chosen[:, None], faces))

    back, right = crumpled(verts[:, 2] > 4.2), crumpled(verts[:, 0] > 0.3)
    assert visible_normal_consistency(back, target, camera).item() == pytest.approx(1)
    assert compare_meshes(back, target).normal_consistency < 0.95
    assert visible_normal_consistency(right, target, camera) < 0.97
    left = (torch.arange(32) < 16).expand(1, 32, 32)
    assert visible_normal_consistency(right, target, camera, left).item() == pytest.approx(1)


def test_visible_consistency_is_symmetric_and_moves_with_the_camera():
    parts, camera = [bumpy_sphere(1, 0.1, distance=4) for _ in range(2)], random_camera(2)
    score = visible_normal_consistency(*map(as_meshes, parts), camera)
    assert ((score > 0) & (score < 1)).all()
    motion = random_motion(1)
    moved = [as_meshes(((v - motion[0, :3, 3]) @ motion[0, :3, :3], f)) for v, f in parts[::-1]]
    placed = Camera(camera.K, camera.image_size, motion)
    torch.testing.assert_close(visible_normal_consistency(*moved, placed), score)


def test_an_unseen_mesh_scores_zero_and_a_broken_one_nan():
    (verts, faces), camera = wall(), Camera.from_fov(40, (8, 8))
    pred = as_meshes((verts[:0], faces[:0]), (-verts, faces), (verts / 0, faces))
    for target in (as_meshes(wall()), pred):
        found = visible_normal_consistency(pred, target, camera)
        assert found[:2].tolist() == [0, 0] and found[2].isnan()
    assert visible_normal_consistency(Meshes([], []), pred[0], camera).shape == (0,)


def test_angles_match_the_arccosine_and_ignore_length_and_frame():
    pred, target = torch.randn(2, 3, 3, 5, 7).double()
    expected = torch.cosine_similarity(pred, target).acos().rad2deg()
    torch.testing.assert_close(normal_angles(pred, target), expected)
    turn = random_motion(1)[0, :3, :3]
    turned = [torch.einsum("ij,bjhw->bihw", turn, normals) for normals in (3 * target, pred)]
    torch.testing.assert_close(normal_angles(*turned), expected)
    short = normal_angles(1e-15 * pred.float(), 1e-15 * target.float())
    torch.testing.assert_close(short, expected.float(), atol=1e-3, rtol=0)
    same = pred.float()
    assert normal_angles(same, same).max() < 1e-4 and normal_angles(same, -same).min() > 179.999


def test_the_mean_skips_unknown_targets_but_not_unknown_predictions():
    target = torch.tensor([[0.0, 0, 0, 0], [0, 0, 0, 0], [-1, -1, -1, 0]]).view(1, 3, 1, 4)
    pred = torch.tensor([[0.0, 1, 0, 1], [0, 0, 0, 0], [-1, -1, 0, 1]]).view(1, 3, 1, 4)
    masks = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 1], [0, 0, 0, 1]])[:, None]
    assert normal_map_error(pred, target, masks).tolist() == pytest.approx([45, 22.5, 90])
    assert normal_map_error(0 * pred, target) == 90
    assert normal_map_error(pred + torch.inf, target).isnan()


@pytest.mark.parametrize("kind", STRAY_KINDS)
def test_visible_normal_consistency_ignores_stray_geometry(kind):
    pred, target = (as_meshes(add_stray_geometry(wall(degrees), kind)) for degrees in (30, 0))
    actual = visible_normal_consistency(pred, target, Camera.from_fov(40, (24, 24)))
    assert actual.item() == pytest.approx(math.sqrt(3) / 2)


def test_normal_map_error_counts_mask_pixels_strictly_above_half():
    pred = torch.tensor([[0.0, 1], [0, 0], [-1, 0]]).view(1, 3, 1, 2)  # 0° and 90° off
    target = pred[..., :1].expand(1, 3, 1, 2)
    masks = torch.tensor([[[0.51, 0.5]], [[1.0, 0.51]], [[255, 0]]])
    assert normal_map_error(pred, target, masks).tolist() == [0, 45, 0]
    with pytest.raises(ValueError, match=r"masks\[0\] ranges from 3 to 255"):
        normal_map_error(pred, target, torch.tensor([[[255, 3]]], dtype=torch.uint8))
