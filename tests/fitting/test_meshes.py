import math

import pytest
import torch
from pytorch3d.renderer import TexturesVertex
from pytorch3d.structures import Meshes
from torch.testing import assert_close

from geomrecon import Camera, SurfaceSnapping, fit_to_cube, metrics, rasterize, refine_meshes
from geomrecon.data.procedural import procedural_mesh
from tests import rough
from tests.shapes import as_meshes, bumpy_sphere, random_camera


@pytest.fixture(scope="module")
def cases():
    kinds = "chair", "table", "sofa"
    return list(rough.cases([fit_to_cube(procedural_mesh(kind, 400))[0] for kind in kinds]))


def mean_scores(method, cases):
    scores = [rough.score(method(c.rough, c.normal_map, c.camera, c.mask), c) for c in cases]
    return rough.Scores(*torch.tensor(scores).mean(0))


def ball_scene(orthographic=False, size=(80, 96)):
    """A bumpy ball that is a tenth too large, and what a camera sees of the true one."""
    camera = random_camera(1, size, orthographic, placed=True)
    centre, (verts, faces) = torch.tensor([0, 0, 3.0]), bumpy_sphere(3, 0.01)
    seen = rasterize(as_meshes((0.7 * bumpy_sphere(4, 0)[0] + centre, bumpy_sphere(4)[1])), camera)
    return as_meshes((0.77 * verts + centre, faces)), seen.normals, camera, seen.mask


def radii(meshes):
    return (meshes.verts_packed() - torch.tensor([0, 0, 3.0])).norm(dim=1)


def test_both_cues_beat_snapping_and_each_cue_helps_alone(cases):
    before = mean_scores(lambda meshes, *_: meshes, cases)
    snapped, both = (mean_scores(method, cases) for method in (SurfaceSnapping(), refine_meshes))
    assert both.normal_error < 0.6 * snapped.normal_error
    assert both.f1 > before.f1 + 0.15 and both.iou > 0.93
    by_normals = mean_scores(lambda *cues: refine_meshes(*cues[:3]), cases)
    assert by_normals.normal_error < 0.8 * snapped.normal_error
    by_mask = mean_scores(lambda meshes, _, *rest: refine_meshes(meshes, None, *rest), cases)
    assert by_mask.f1 > before.f1 + 0.1 and by_mask.iou > 0.9


@pytest.mark.parametrize("orthographic", [False, True])
def test_a_swollen_ball_shrinks_on_its_hidden_side_too(body, orthographic):
    assert (radii(refine_meshes(*ball_scene(orthographic))) - 0.7).abs().mean() < 0.025


def test_no_face_folds_even_under_nonsense(cases):
    case = cases[0]
    cues = torch.randn_like(case.normal_map), case.camera, case.mask.mT
    refined = refine_meshes(case.rough, *cues, subdivide=False)
    assert torch.equal(refined.faces_packed(), case.rough.faces_packed())
    assert ((refined.faces_normals_packed() * case.rough.faces_normals_packed()).sum(1) > 0).all()


def test_subdivision_keeps_a_closed_surface_closed():
    meshes, *cues = ball_scene(size=(200, 200))
    refined = refine_meshes(meshes, *cues)
    verts, edges, faces = refined.verts_packed(), refined.edges_packed(), refined.faces_packed()
    assert len(faces) > 1280 and len(verts) - len(edges) + len(faces) == 2
    assert (refined.faces_packed_to_edges_packed().flatten().bincount() == 2).all()
    assert (verts[:642] - meshes.verts_packed()).norm(dim=1).max() < 0.2


def test_textured_meshes_keep_their_faces_and_textures():
    meshes, *cues = ball_scene(size=(200, 200))
    meshes.textures = TexturesVertex(torch.rand(1, 642, 3))
    refined = refine_meshes(meshes, *cues)
    assert refined.textures is meshes.textures and len(refined.faces_packed()) == 1280


def test_neither_the_frame_nor_an_occluder_shrinks_the_object():
    meshes, normal_map, camera, mask = ball_scene()
    left = camera.crop(torch.tensor([[0, 0, 50, 80]]), (80, 50))
    cut = refine_meshes(meshes, normal_map[..., :50], left, mask[..., :50])
    occluder = (torch.arange(96) >= 50).expand(1, 80, 96)
    normal_map = torch.where(occluder, torch.randn_like(normal_map), normal_map)
    hidden = refine_meshes(meshes, normal_map, camera, mask & ~occluder, unknown=occluder)
    unmarked = refine_meshes(meshes, normal_map, camera, mask & ~occluder)
    ious = [
        float(metrics.silhouette_iou(rasterize(each, camera).mask, mask))
        for each in (cut, hidden, unmarked)
    ]
    assert min(ious[:2]) > 0.93 > ious[2]


def test_a_batch_equals_its_items_and_the_unseen_stay():
    meshes, normal_map, camera, mask = ball_scene()
    verts, faces = meshes.verts_packed(), meshes.faces_packed()
    parts = (verts, faces), (-verts, faces), (verts[:5], faces[:0]), (verts, faces)
    masks = torch.cat([mask, mask, mask, mask & False])
    found = refine_meshes(as_meshes(*parts), normal_map, camera, masks).verts_list()
    assert_close(found[0], refine_meshes(meshes, normal_map, camera, mask).verts_packed())
    assert_close(found[1:], [part[0] for part in parts[1:]])
    assert not len(refine_meshes(Meshes([], []), normal_map, camera))


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_units_do_not_matter(unit):
    meshes, normal_map, camera, mask = ball_scene()
    extrinsics = camera.world_to_camera.clone()
    extrinsics[:, :3, 3] *= unit
    scaled = as_meshes((meshes.verts_packed() * unit, meshes.faces_packed()))
    found = refine_meshes(scaled, normal_map, Camera(camera.K, (80, 96), extrinsics), mask)
    expected = refine_meshes(meshes, normal_map, camera, mask).verts_packed()
    assert (found.verts_packed() / unit - expected).norm(dim=1).mean() < 2e-3


def test_the_default_type_does_not_matter():
    scene = ball_scene()
    torch.set_default_dtype(torch.float64)
    try:
        assert (radii(refine_meshes(*scene)) - 0.7).abs().mean() < 0.025
    finally:
        torch.set_default_dtype(torch.float32)


def test_bad_arguments_are_named():
    meshes, normal_map, camera, mask = ball_scene()
    for arguments, message in (
        ((None, camera, None), "must not both be None"),
        ((normal_map[0], camera, mask), "normal_map must have shape"),
        ((normal_map, camera, mask[0]), "masks must have shape"),
        ((normal_map * math.nan, camera, mask), "normal_map must be finite"),
        ((normal_map.repeat(2, 1, 1, 1), camera, mask.repeat(3, 1, 1)), "masks has 3"),
    ):
        with pytest.raises(ValueError, match=message):
            refine_meshes(meshes, *arguments)
