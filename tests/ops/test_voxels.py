import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch3d.ops import cubify
from pytorch3d.structures import Meshes, join_meshes_as_batch, join_meshes_as_scene
from pytorch3d.transforms import random_rotation
from pytorch3d.utils import ico_sphere, torus
from scipy import ndimage

from geomrecon import fit_to_cube, voxelize, voxels_to_meshes
from geomrecon.metrics import voxel_iou
from tests.stray_geometry import STRAY_KINDS, add_stray_geometry

seeds = st.integers(0, 2**31)
shapes = st.tuples(*[st.integers(1, 12)] * 3)
# Two faces a side, in the order -x, +x, -y, +y, -z, +z.
QUADS = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]


def box(low, high):
    verts = torch.tensor(list(itertools.product(*zip(low, high, strict=True)))).float()
    faces = torch.tensor([face for a, b, c, d in QUADS for face in ((a, b, c), (a, c, d))])
    return Meshes([verts], [faces])


def ball(radius, level=3):
    return ico_sphere(level, torch.get_default_device()).scale_verts(radius)


def with_faces(mesh, faces):
    return Meshes(mesh.verts_list(), [faces])


def without(mesh, unwanted):
    """Drop the faces whose centres satisfy `unwanted`."""
    faces = mesh.faces_packed()
    return with_faces(mesh, faces[~unwanted(*mesh.verts_packed()[faces].mean(1).T)])


def turned(mesh, rotation):
    return Meshes([mesh.verts_packed() @ rotation.T], mesh.faces_list())


def block(size, z, y, x):
    grid = torch.zeros(1, size, size, size)
    grid[0, slice(*z), slice(*y), slice(*x)] = 1
    return grid


def cells_at(grid, points):
    x, y, z = ((torch.as_tensor(points) + 0.5) * torch.tensor(grid.shape[:0:-1])).long().T
    return grid[0, z, y, x]


def count_parts(grid):
    return ndimage.label(grid[0].cpu())[1]


@pytest.mark.parametrize("shape", [(10, 10, 10), (20, 10, 30), (50, 70, 10)])
def test_a_box_on_cell_walls_gives_exactly_its_cells(body, shape):
    mesh = box((-0.3, -0.5, 0.1), (0.2, 0.4, 0.5))
    depth, height, width = (side // 10 for side in shape)
    expected = torch.zeros(1, *shape)
    expected[0, 6 * depth :, : 9 * height, 2 * width : 7 * width] = 1
    assert torch.equal(voxelize(mesh, shape), expected)
    expected[0, 6 * depth + 1 : -1, 1 : 9 * height - 1, 2 * width + 1 : 7 * width - 1] = 0
    assert torch.equal(voxelize(mesh, shape, fill=False), expected)


def test_a_ball_gives_the_cells_that_it_reaches(body):
    edges = torch.linspace(-0.5, 0.5, 33)
    nearest = torch.minimum(edges[:-1].abs(), edges[1:].abs())
    distance = torch.cartesian_prod(nearest, nearest, nearest).norm(dim=1)
    grid = voxelize(ball(0.4, 4), 32).flatten()
    assert grid[distance < 0.399].all() and not grid[distance > 0.4].any()
    assert grid.mean() / (4 / 3 * math.pi * 0.4**3) < 1.2


@given(seeds, shapes, st.sampled_from([0.1, 0.5, 0.9]))
def test_voxels_come_back_from_their_meshes(body, seed, shape, density):
    torch.manual_seed(seed)
    grid = (torch.rand(2, *shape) < density).float()
    assert torch.equal(voxelize(voxels_to_meshes(grid), shape), grid)


@given(seeds, shapes)
def test_the_surface_holds_every_point_of_every_face(body, seed, shape):
    torch.manual_seed(seed)
    corners = torch.rand(4, 3, 3) - 0.5
    corners[0, 2] = corners[0, 1]  # a face with no area is a wire
    grid = voxelize(Meshes([corners.view(-1, 3)], [torch.arange(12).view(4, 3)]), shape, fill=False)
    weights = torch.nn.functional.normalize(torch.rand(500, 3) ** 3, p=1)
    points = (weights @ corners).view(-1, 3)
    clear_of_walls = (((points + 0.5) * torch.tensor(shape[::-1])).frac() - 0.5).abs() < 0.49
    assert cells_at(grid, points[clear_of_walls.all(1)]).all()


@given(seeds, st.tuples(*[st.integers(1, 24)] * 3), st.booleans(), st.booleans())
def test_the_bodies_agree(monkeypatch, seed, shape, fill, clip):
    torch.manual_seed(seed)
    corners = (torch.randint(0, 9, (3, 2, 3)) / 8 - 0.5).tolist()
    parts = [box(*pair) for pair in corners] + [turned(ball(0.3, 1), random_rotation())]
    mesh = without(join_meshes_as_scene(parts), lambda x, y, z: torch.rand(len(x)) < 0.05)
    mesh = mesh.scale_verts(1.7 if clip else 1.0)
    tuned = voxelize(mesh, shape, fill=fill, clip=clip)
    with monkeypatch.context() as patch:
        patch.setenv("GEOMRECON_PORTABLE", "1")
        assert torch.equal(voxelize(mesh, shape, fill=fill, clip=clip), tuned)


@pytest.mark.parametrize("mesh", [lambda: ball(0.4), lambda: box([-0.25] * 3, [0.25] * 3)])
def test_winding_doubled_faces_and_inner_walls_change_nothing(body, mesh):
    mesh = mesh()
    faces = mesh.faces_packed()
    inner = box([-0.125] * 3, [0.125] * 3)
    variants = [
        with_faces(mesh, faces.flip(1)),
        with_faces(mesh, torch.where(torch.rand(len(faces), 1) < 0.5, faces, faces.flip(1))),
        with_faces(mesh, torch.cat([faces, faces])),
        with_faces(mesh, torch.cat([faces, faces.flip(1)])),
        join_meshes_as_scene([mesh, inner]),
        join_meshes_as_scene([mesh, with_faces(inner, inner.faces_packed()[:2])]),
    ]
    assert (voxelize(join_meshes_as_batch(variants), 16) == voxelize(mesh, 16)).all()


@pytest.mark.parametrize("resolution", [16, 32, 64])
@pytest.mark.parametrize(
    "hole",
    [
        lambda x, y, z: z > 0.39,
        lambda x, y, z: x + y + z > 0.67,
        lambda x, y, z: torch.stack([x, y, z]).abs().amax(0) > 0.398,
        lambda x, y, z: torch.rand(len(x)) < 0.02,
    ],
    ids=["top", "diagonal", "six", "scattered"],
)
def test_small_holes_leave_a_solid_filled(body, resolution, hole):
    whole, holed = ball(0.4, 4), without(ball(0.4, 4), hole)
    assert len(holed.faces_packed()) < len(whole.faces_packed())
    expected, found = voxelize(whole, resolution), voxelize(holed, resolution)
    assert (found <= expected).all() and found.sum() > 0.98 * expected.sum()


def test_a_box_with_a_hole_four_cells_wide_is_whole(body):
    grid = block(32, (8, 24), (8, 24), (8, 24))
    holed = without(
        voxels_to_meshes(grid), lambda x, y, z: (z > 0) & (x.abs().max(y.abs()) < 1 / 16)
    )
    assert torch.equal(voxelize(holed, 32), grid)


def test_a_hole_that_leads_into_an_open_shelf_fills_the_solid_alone(body):
    grid = block(32, (2, 30), (2, 30), (2, 30)) - block(32, (10, 30), (10, 22), (10, 22))
    hole = torch.tensor([6 / 32, 0, 4 / 32])
    holed = without(
        voxels_to_meshes(grid), lambda *at: (torch.stack(at, 1) - hole).norm(dim=1) < 0.06
    )
    assert torch.equal(voxelize(holed, 32), grid)


def test_a_hole_that_leads_into_a_hollow_behind_a_lip_fills_the_solid_alone(body):
    grid = block(32, (2, 30), (2, 30), (2, 30)) - block(32, (6, 26), (6, 26), (6, 26))
    grid[0, 26:, 10:22, 10:22] = 0
    hole = torch.tensor([10 / 32, 0, 0])
    holed = without(
        voxels_to_meshes(grid), lambda *at: (torch.stack(at, 1) - hole).norm(dim=1) < 0.1
    )
    assert torch.equal(voxelize(holed, 32), grid)


def test_a_bore_stays_open_though_its_wall_shares_no_vertex_with_the_plate(body):
    grid = block(32, (12, 20), (2, 30), (2, 30)) - block(32, (12, 20), (14, 18), (14, 18))
    plate = voxels_to_meshes(grid).scale_verts(0.99)
    parts = [
        without(plate, lambda x, y, z, inner=inner: (x.abs().max(y.abs()) < 0.063) == inner)
        for inner in (False, True)
    ]
    assert torch.equal(voxelize(join_meshes_as_scene(parts), 64), voxelize(plate, 64))


@pytest.mark.parametrize("seed", range(3))
def test_open_spaces_stay_empty_and_legs_stay_whole(body, seed):
    torch.manual_seed(seed)
    rotation = random_rotation() if seed else torch.eye(3)
    legs = [
        box((x, -0.25, z), (x + 1e-3, 0.2, z + 1e-3)) for x in (-0.25, 0.25) for z in (-0.25, 0)
    ]
    table = join_meshes_as_scene([box((-0.27, 0.2, -0.27), (0.27, 0.24, 0.02)), *legs])
    shelf = without(box([-0.27] * 3, [0.27] * 3), lambda x, y, z: z > 0.26)
    cup = without(ball(0.4), lambda x, y, z: y > 0.25)
    ring = torus(0.08, 0.3, 12, 24, torch.get_default_device())
    inside = torch.tensor([[0.0, 0.0, -0.1]]) @ rotation.T
    for mesh in (table, shelf, cup, ring):
        grid = voxelize(turned(mesh, rotation), 32)
        assert not cells_at(grid, inside).any() and count_parts(grid) == 1
    feet = torch.tensor([[x + 5e-4, -0.24, z + 5e-4] for x in (-0.25, 0.25) for z in (-0.25, 0)])
    assert cells_at(voxelize(turned(table, rotation), 32), feet @ rotation.T).all()


def test_a_thick_walled_bottle_is_not_a_holed_solid(body):
    grid = block(16, (2, 14), (2, 14), (2, 14)) - block(16, (4, 12), (4, 12), (4, 12))
    grid[0, 12:, 8, 8] = 0
    assert voxelize(voxels_to_meshes(grid).scale_verts(0.97), 64)[0, 32, 32, 32] == 0


@pytest.mark.parametrize("level", [-0.5, 0.0, 0.1, 0.25, 0.5, 0.505])
def test_a_sheet_is_one_cell_thick_wherever_it_lies(body, level):
    grid = voxelize(box((-0.5, level, -0.5), (0.5, level, 0.5)), 8)
    assert (grid.sum(2) == 1).all()
    assert abs((grid[0, 0, :, 0].argmax() + 0.5) / 8 - 0.5 - level) < 0.07


def test_a_wire_along_the_edges_of_cells_survives(body):
    assert voxelize(box((0, -0.5, 0), (1e-6, 0.5, 1e-6)), 8).sum((1, 3)).tolist() == [[1] * 8]


def test_a_mesh_outside_the_cube_is_refused_or_clipped(body):
    with pytest.raises(ValueError, match=r"mesh 1 must lie in the cube.*fit_to_cube"):
        voxelize(join_meshes_as_batch([ball(0.4), ball(0.6)]), 8)
    middle = voxelize(ball(0.35), 32)[:, 8:24, 8:24, 8:24]
    assert torch.equal(voxelize(ball(0.7), 16, clip=True), middle)
    assert voxelize(box([-1e6] * 3, [1e6] * 3), 4, clip=True).all()
    assert not voxelize(box([2] * 3, [3e38] * 3), 4, clip=True).any()


def test_empty_meshes_and_batches(body):
    nothing = Meshes([torch.zeros(0, 3)], [torch.zeros(0, 3).long()])
    grids = voxelize(join_meshes_as_batch([nothing, ball(0.3)]), (2, 3, 4))
    assert grids.flatten(1).any(1).tolist() == [False, True]
    assert voxels_to_meshes(grids).num_faces_per_mesh()[0] == 0
    assert voxelize(Meshes([], []), 4).shape == (0, 4, 4, 4)
    assert len(voxels_to_meshes(grids[:0])) == len(fit_to_cube(Meshes([], []))[1]) == 0
    assert fit_to_cube(nothing)[1].scale.tolist() == [[1, 1, 1]]


def test_types_follow_the_input():
    mesh = ball(0.3, 0)
    grid = voxelize(Meshes([mesh.verts_packed().double().requires_grad_()], mesh.faces_list()), 4)
    assert grid.dtype == voxels_to_meshes(grid).verts_list()[0].dtype == torch.float64
    assert voxels_to_meshes(grid.bool()).verts_packed().dtype == torch.float32


def test_a_resolution_may_be_a_tensor():
    assert voxelize(ball(0.3, 0), torch.tensor([2, 3, 4])).shape == (1, 2, 3, 4)


@pytest.mark.parametrize("resolution", [0, 513, (4, 4), 2.5, "big"])
def test_refuses_a_bad_resolution(resolution):
    with pytest.raises((TypeError, ValueError), match="resolution must be"):
        voxelize(ball(0.3, 0), resolution)


def test_refuses_bad_meshes():
    mesh = ball(0.3, 0)
    with pytest.raises(ValueError, match="must index its 12 vertices"):
        voxelize(with_faces(mesh, mesh.faces_packed() + 1), 4)
    for value in (math.nan, math.inf):
        with pytest.raises(ValueError, match="must be finite"):
            voxelize(mesh.offset_verts(torch.tensor([0, value, 0])), 4, clip=True)


@given(seeds, st.tuples(*[st.integers(2, 7)] * 3))
def test_meshes_of_voxels_are_closed_outward_and_like_cubify(body, seed, shape):
    torch.manual_seed(seed)
    voxels = torch.rand(2, *shape)
    ours, theirs = voxels_to_meshes(voxels, 0.3), cubify(voxels, 0.3, align="corner")
    for item, (verts, faces) in enumerate(zip(ours.verts_list(), ours.faces_list(), strict=True)):
        volume = torch.linalg.det(verts[faces]).sum() / 6
        torch.testing.assert_close(volume, (voxels[item] > 0.3).float().mean())
        edges = torch.stack([faces, faces.roll(1, 1)], 2).view(-1, 2)
        assert sorted(edges.tolist()) == sorted(edges.flip(1).tolist())
        assert len(faces) == len(theirs.faces_list()[item])
        torch.testing.assert_close(verts.unique(dim=0), theirs.verts_list()[item].unique(dim=0) / 2)


@pytest.mark.parametrize(("stretch", "sides"), [(False, [1, 0.25, 0]), (True, [1, 1, 0])])
def test_fit_to_cube_gives_the_way_back(stretch, sides):
    meshes = join_meshes_as_batch([box((10, 0, 7), (50, 10, 7)), ball(3.0, 1)])
    fitted, pose = fit_to_cube(meshes, stretch=stretch)
    half = torch.tensor(sides) / 2
    torch.testing.assert_close(fitted.get_bounding_boxes()[0], torch.stack([-half, half], 1))
    torch.testing.assert_close(pose.transform_meshes(fitted).verts_packed(), meshes.verts_packed())


def test_a_distant_face_is_no_lid_for_a_clipped_cup(body):
    cells = torch.ones(1, 6, 6, 6)
    cells[0, 1:5, 1:, 1:5] = 0
    cup = voxels_to_meshes(cells)
    verts, faces = cup.verts_packed() * torch.tensor([0.81, 1.3, 0.81]), cup.faces_packed()
    slab = torch.tensor([[-9.0, 5, -9], [9, 5, -9], [0, 5, 9]])
    both = torch.cat([verts, slab]), torch.cat([faces, torch.tensor([[0, 1, 2]]) + len(verts)])
    alone, covered = voxelize(Meshes([verts, both[0]], [faces, both[1]]), 16, clip=True)
    assert torch.equal(alone, covered) and not alone[8, 8, 8]


def test_a_loose_vertex_does_not_shrink_a_fitted_mesh(body):
    cube = voxels_to_meshes(torch.ones(1, 1, 1, 1))
    verts = torch.cat([cube.verts_packed() + 100, torch.zeros(1, 3)])
    assert voxelize(fit_to_cube(Meshes([verts], cube.faces_list()))[0], 4).all()


@pytest.mark.parametrize("kind", STRAY_KINDS)
@pytest.mark.parametrize("clip", [False, True])
def test_fit_to_cube_and_voxelize_ignore_stray_geometry(kind, clip):
    verts, faces = add_stray_geometry(box((1, 0, 0), (3, 1, 1)).get_mesh_verts_faces(0), kind)
    fitted, pose = fit_to_cube(Meshes([verts], [faces]))
    assert pose.scale.tolist() == [[2, 2, 2]] and pose.translation.tolist() == [[2, 0.5, 0.5]]
    expected = torch.zeros(1, 8, 8, 8)
    expected[:, 2:6, 2:6] = 1
    assert torch.equal(voxelize(fitted, 8, clip=clip), expected)


@pytest.mark.parametrize(
    ("value", "threshold", "dtype", "is_occupied"),
    [
        (0.5, 0.5, torch.float32, False),
        (0.3, 0.3, torch.float32, False),
        (0.3, 0.3, torch.float16, True),  # stored as 0.30005
        (1, 0.5, torch.uint8, True),
    ],
)
def test_voxels_to_meshes_thresholds_as_voxel_iou_does(value, threshold, dtype, is_occupied):
    voxels = torch.full((1, 2, 2, 2), value, dtype=dtype)
    assert voxels_to_meshes(voxels, threshold).isempty() != is_occupied
    assert voxel_iou(voxels, torch.ones_like(voxels), threshold) == is_occupied


def test_voxels_to_meshes_requires_threshold_for_logits():
    logits = torch.tensor([[[[-3.0, 0.2, -1.0]]]])
    with pytest.raises(ValueError, match=r"voxels\[0\] ranges from -3 to 0.2"):
        voxels_to_meshes(logits)
    assert len(voxels_to_meshes(logits, 0).faces_packed()) == 12
