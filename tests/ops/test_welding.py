import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch3d.renderer import TexturesUV, TexturesVertex
from pytorch3d.structures import Meshes
from torch.testing import assert_close

from geomrecon import Camera, SurfaceSnapping, rasterize, snap_meshes
from geomrecon._kernels.weld import find_coincident_vertices
from geomrecon.geometry.meshes import pack
from geomrecon.ops import weld_vertices
from tests.references import direct_snap
from tests.shapes import as_meshes, bumpy_sphere, noisy_normals, unshare_vertices


@pytest.mark.parametrize("noise", [0, 1e-6])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_weld_vertices_restores_shared_vertices(body, noise, unit):
    verts, faces = bumpy_sphere(2)
    soup_verts, soup_faces = unshare_vertices(verts, faces, noise)
    welded = weld_vertices(as_meshes(((soup_verts + 7) * unit, soup_faces)))
    assert len(welded.verts_list()[0]) == len(verts)
    actual = welded.verts_list()[0][welded.faces_list()[0]] / unit - 7
    assert_close(actual, verts[faces], atol=3e-6, rtol=0)


@given(st.lists(st.lists(st.tuples(*[st.integers(0, 2)] * 3), max_size=30), max_size=4))
def test_weld_vertices_matches_brute_force(body, point_lists):
    parts = [
        (torch.tensor(points).view(-1, 3).float(), torch.arange(len(points) // 3 * 3).view(-1, 3))
        for points in point_lists
    ]
    welded = pack(weld_vertices(as_meshes(*parts))).split()
    for points, (verts, faces) in zip(point_lists, welded, strict=True):
        used, unreferenced = points[: len(points) // 3 * 3], points[len(points) // 3 * 3 :]
        distinct = list(dict.fromkeys(used))
        if len(distinct) == 1:  # A mesh without extent has no tolerance.
            assert len(verts) == len(points)
            continue
        assert verts.tolist() == [list(point) for point in distinct + unreferenced]
        assert faces.flatten().tolist() == [distinct.index(point) for point in used]


def test_find_coincident_vertices_agrees_across_backends(monkeypatch):
    packed = pack(as_meshes(*(unshare_vertices(*bumpy_sphere(n), 1.5e-5) for n in (2, 0, 1))))
    expected = find_coincident_vertices(*packed)
    assert len(packed.verts) / 6 < len(expected[0].unique()) < len(packed.verts)
    monkeypatch.setenv("GEOMRECON_PORTABLE", "1")
    assert_close(find_coincident_vertices(*packed), expected)
    torch.library.opcheck(find_coincident_vertices, tuple(packed))


def test_weld_vertices_keeps_detail_in_large_scene(body):
    verts, faces = bumpy_sphere(3)
    ground = 2000 * torch.eye(3, dtype=verts.dtype)
    scene = torch.cat([ground, verts / 20]), torch.cat([torch.tensor([[0, 1, 2]]), faces + 3])
    assert torch.equal(weld_vertices(as_meshes(scene)).faces_list()[0], scene[1])


def test_weld_vertices_isolates_nan_and_rejects_bad_index(body):
    verts, faces = unshare_vertices(*bumpy_sphere(0))
    invalid = verts.index_fill(0, torch.tensor([4]), math.nan)
    welded = weld_vertices(as_meshes((invalid, faces), (verts, faces)))
    assert [len(item) for item in welded.verts_list()] == [60, 12]
    for function in (weld_vertices, lambda meshes: snap_meshes(meshes, verts[:20])):
        with pytest.raises(ValueError, match="face 19 of mesh 0"):
            function(as_meshes((verts[:-1], faces)))


def test_weld_vertices_keeps_textures():
    verts, faces = unshare_vertices(*bumpy_sphere(1, dtype=torch.float32))
    welded = weld_vertices(Meshes([verts], [faces], TexturesVertex([verts.abs()])))
    assert_close(welded.textures.verts_features_packed(), welded.verts_packed().abs())
    textures = TexturesUV([torch.rand(4, 4, 3)], [faces], [torch.rand(len(verts), 2)])
    actual = weld_vertices(Meshes([verts], [faces], textures)).textures
    assert torch.equal(actual.faces_verts_textures_packed(), textures.faces_verts_textures_packed())


def test_weld_vertices_keeps_8_bit_colors():
    verts, faces = unshare_vertices(*bumpy_sphere(0, dtype=torch.float32))
    colors = torch.full_like(verts, 200, dtype=torch.uint8)
    welded = weld_vertices(Meshes([verts], [faces], TexturesVertex([colors])))
    assert_close(welded.textures.verts_features_packed(), colors[:12])


def test_snap_meshes_solves_soup_as_shared_mesh(body):
    (verts, faces), normals = bumpy_sphere(1), noisy_normals(80)
    soup = as_meshes(unshare_vertices(verts, faces), bumpy_sphere(0))
    normals = torch.cat([normals, noisy_normals(20)])
    snapped = snap_meshes(soup, normals, 3.0)
    assert torch.equal(snapped.faces_list()[0], soup.faces_list()[0])
    expected = direct_snap(verts, faces, normals[:80], 3.0)[faces.flatten()]
    assert_close(snapped.verts_list()[0], expected)
    separate = snap_meshes(soup, normals, 3.0, weld=False).verts_list()[0]
    assert_close(separate, direct_snap(*unshare_vertices(verts, faces), normals[:80], 3.0))


def test_snap_meshes_has_exact_gradients_on_soup():
    verts, faces = unshare_vertices(*bumpy_sphere(0))

    def snap(verts, normals):
        return snap_meshes(as_meshes((verts, faces)), normals).verts_list()[0]

    inputs = verts.requires_grad_(), noisy_normals(20).requires_grad_()
    assert torch.autograd.gradcheck(snap, inputs)


def test_surface_snapping_keeps_soup_connected(body):
    camera = Camera.from_fov(40, (48, 48)).look_at((0, 0, 4))
    normal_map = rasterize(as_meshes(bumpy_sphere(3, 0)), camera).normals
    verts, faces = bumpy_sphere(1)
    expected = SurfaceSnapping()(as_meshes((verts, faces)), normal_map, camera).verts_list()[0]
    actual = SurfaceSnapping()(as_meshes(unshare_vertices(verts, faces)), normal_map, camera)
    assert not torch.allclose(expected, verts, atol=1e-3)
    assert_close(actual.verts_list()[0], expected[faces.flatten()])
