"""`refine_meshes` on meshes as files store them, and on images in the wrong convention."""

import pytest
import torch
import trimesh
from pytorch3d.utils import torus
from torch.testing import assert_close

from geomrecon import Camera, convert_normals, fit_to_cube, rasterize, refine_meshes
from geomrecon.data.procedural import procedural_mesh
from geomrecon.fitting.surface import Surface
from geomrecon.fitting.topology import clean_mesh
from geomrecon.geometry.subdivision import find_parent_faces
from tests.shapes import as_meshes, bumpy_sphere, unshare_vertices


def build_scene():
    """A swollen bumpy sphere, and the normal map, camera and mask of the smooth one."""
    camera = Camera.from_fov(40, (96, 128)).look_at((0.3, 0.2, 4))
    raster = rasterize(as_meshes(bumpy_sphere(4, 0)), camera)
    verts, faces = bumpy_sphere(2, 0.01)
    return 1.1 * verts, faces, (raster.normals, camera, raster.mask)


def flip_random_faces(faces):
    return torch.where(torch.rand(len(faces), 1) < 0.5, faces.flip(1), faces)


def add_collapsed_faces(verts, faces):
    opposite = int((verts - verts[0]).norm(dim=1).argmax())
    return verts, torch.cat([faces, torch.tensor([[0, 0, opposite], [3, 3, 3]])])


DEFECTS = {
    "unshared": unshare_vertices,
    "inward": lambda verts, faces: (verts, faces.flip(1)),
    "mixed_winding": lambda verts, faces: (verts, flip_random_faces(faces)),
    "doubled": lambda verts, faces: (verts, torch.cat([faces, faces.flip(1), faces[:9]])),
    "collapsed": add_collapsed_faces,
    "unreferenced": lambda verts, faces: (torch.cat([verts, 50 * verts[:3]]), faces),
    "all": lambda verts, faces: unshare_vertices(verts, flip_random_faces(faces.repeat(2, 1))),
}


@pytest.mark.parametrize("defect", DEFECTS)
def test_refine_meshes_ignores_storage_defect(body, defect):
    verts, faces, view = build_scene()
    expected = refine_meshes(as_meshes((verts, faces)), *view)
    stored = DEFECTS[defect](verts, faces)
    actual = refine_meshes(as_meshes(stored), *view)
    parent_index, _ = find_parent_faces(stored[1], actual.faces_packed())
    assert len(parent_index) > len(stored[1])
    corners = actual.verts_packed()[actual.faces_packed()[parent_index < len(faces)].unique()]
    distances = torch.cdist(corners, expected.verts_packed()).amin(1)
    assert distances.mean() < 5e-3 and distances.max() < 0.03  # A pixel is 0.03 wide.
    surface = trimesh.Trimesh(
        actual.verts_packed().cpu(), actual.faces_packed()[parent_index < len(faces)].cpu()
    )
    assert surface.is_watertight


def test_refine_meshes_leaves_unreferenced_vertices():
    verts, faces, view = build_scene()
    stored = DEFECTS["unreferenced"](verts, faces)
    refined = refine_meshes(as_meshes(stored), *view).verts_packed()
    assert torch.equal(refined[len(verts) : len(verts) + 3], stored[0][-3:])


def test_clean_mesh_orients_each_part_outward():
    ring, (verts, faces) = torus(1, 3, 8, 12), bumpy_sphere(2)
    all_faces = torch.cat([faces, ring.faces_packed() + len(verts)])
    all_faces = flip_random_faces(all_faces)[torch.randperm(len(all_faces))]
    clean = clean_mesh(torch.cat([verts + 9, ring.verts_packed()]), all_faces)
    parts = trimesh.Trimesh(clean.verts, clean.faces, process=False).split(repair=False)
    assert [part.is_volume for part in parts] == [True, True]


def test_surface_move_prevents_fold_without_stopping_neighbors(body):
    verts, faces = bumpy_sphere(4, 0)
    shifts = torch.full_like(verts, 0.5)  # Many edges long.
    first, second, third = faces[0]
    shifts[first] += 1.5 * ((verts[second] + verts[third]) / 2 - verts[first])
    surface = Surface(verts, faces)
    normals = surface.areas
    surface.move(shifts + 0.03 * torch.randn_like(shifts))
    assert ((surface.areas * normals).sum(1) > 0).all()
    assert (surface.verts - verts - 0.5).abs().max() < 0.15


@pytest.mark.parametrize("kind", ["chair", "table", "bed"])
def test_refine_meshes_keeps_fitting_mesh(kind):
    mesh = fit_to_cube(procedural_mesh(kind, 7))[0]
    camera = Camera.from_fov(35, (128, 128)).look_at((1.2, 1, 2))
    verts = mesh.verts_packed()
    for offset, tolerance in ((0.0, 1e-5), (0.005, 0.05)):
        raster = rasterize(mesh.offset_verts(torch.full((3,), offset)), camera)
        refined = refine_meshes(mesh, raster.normals, camera, raster.mask)
        assert_close(refined.verts_packed()[: len(verts)], verts, atol=tolerance, rtol=0)


@pytest.mark.parametrize("frame", ["opengl", "dsine", "pytorch3d"])
@pytest.mark.parametrize("has_mask", [True, False])
def test_refine_meshes_names_frame_of_unconverted_map(frame, has_mask):
    verts, faces, (normal_map, camera, mask) = build_scene()
    view = convert_normals(normal_map, "opencv", frame), camera, mask if has_mask else None
    with pytest.raises(ValueError, match=f"frame .*'{frame}'"):
        refine_meshes(as_meshes((verts, faces)), *view)
    assert len(refine_meshes(as_meshes((verts, faces)), *view, check_frame=False)) == 1


@pytest.mark.parametrize("white", [1, 255])
def test_refine_meshes_rejects_colors(white):
    verts, faces, (normal_map, camera, _) = build_scene()
    with pytest.raises(ValueError, match=f"from 0 to {white}"):
        refine_meshes(as_meshes((verts, faces)), (normal_map + 1) * white / 2, camera)


def test_refine_meshes_rejects_only_transposed_aspect_ratio():
    verts, faces, (normal_map, camera, mask) = build_scene()
    mesh = as_meshes((verts, faces))
    with pytest.raises(ValueError, match=r"masks has \(height, width\) \(64, 48\)"):
        refine_meshes(mesh, None, camera, mask.mT[:, ::2, ::2])
    with pytest.raises(ValueError, match=r"normal_map has .* transposed"):
        refine_meshes(mesh, normal_map.mT, camera)
    square = torch.nn.functional.interpolate(mask[None].float(), (200, 200))[0]
    radii = refine_meshes(mesh, None, camera, square).verts_packed().norm(dim=1)
    assert (radii - 1).abs().mean() < 0.03
